"""One vdisk over SRP and iSER at once, under Linux's dm-multipath and ext4."""

from pathlib import Path

import pytest

from harness.system import wait_until

# Files are written, synced and verified until /run/stop appears; /run/rounds gets a line for each round.
LOAD = """
round=0
until [[ -e /run/stop ]]; do
    fio --name=load --directory=/fs --nrfiles=4 --size=4m --rw=randwrite --bsrange=4k-256k --direct=1 \\
        --ioengine=libaio --iodepth=8 --fsync=32 --randseed=$round --verify=crc32c --verify_fatal=1 \\
        --verify_state_save=0 --unlink=$((round % 2)) --minimal
    cp -r /usr/share/common-licenses /fs/tree$round
    sync -f /fs
    echo $((++round)) >>/run/rounds
done
"""


class Host:
    """The guest, with a map over both paths."""

    def __init__(self, guest, node):
        self.guest, self.node = guest, node
        self.wwid = "3" + node.vdisk()["vdisk_UID"].lower()
        self.device = f"/dev/mapper/{self.wwid}"

    def log_in(self, driver):
        if driver == "ib_srp":
            self.guest.srp_login(self.node)
            self.guest.sh("reconnect_srp_promptly")
        else:
            self.guest.sh(f"iscsi_login iser {self.node.portal('iser')}")

    def log_out(self, driver):
        logout = "srp_logout" if driver == "ib_srp" else "iscsi_logout"
        self.guest.sh(f"await_writes {self.guest.disk(driver)} 2; {logout}")

    def active_paths(self):
        rows = map(str.split, self.guest.sh("multipathd show paths raw format '%m %t %d'").splitlines())
        return {f"/dev/{row[2]}" for row in rows if row[:2] == [self.wwid, "active"]}

    def wait_for_paths(self, *drivers):
        disks = {self.guest.disk(driver) for driver in drivers}
        wait_until(lambda: self.active_paths() == disks, f"exactly {disks} to be active")

    def sectors_written(self, driver):
        return int(self.guest.sh(f"cat /sys/block/{Path(self.guest.disk(driver)).name}/stat").split()[6])


DRIVERS = ("ib_srp", "iscsi_iser")


@pytest.fixture(scope="module")
def host(guest, guest_node):
    guest_node.provision(mib=192)
    host = Host(guest, guest_node)
    guest.sh("start_multipath")
    for driver in DRIVERS:
        host.log_in(driver)
    host.wait_for_paths(*DRIVERS)
    return host


@pytest.fixture(scope="module")
def loaded(host):
    guest = host.guest
    (guest.job / "load.sh").write_text(LOAD)
    guest.sh(f"mkfs.ext4 -q {host.device}; mount -o errors=remount-ro {host.device} /fs; : >/run/rounds")
    guest.sh("(set +e; bash -e /job/load.sh; echo $? >/run/status) &>/run/load.log &")
    yield host
    guest.sh("touch /run/stop; within 280 test -e /run/status; rm /run/stop /run/status")


def test_two_transports_make_one_device(host):
    assert host.guest.sh("multipathd show maps raw format '%w %N'").split() == [host.wwid, "2"]
    assert "hwhandler='1 alua'" in host.guest.sh("multipath -ll")


def test_both_paths_carry_the_load(loaded):
    before = {driver: loaded.sectors_written(driver) for driver in DRIVERS}
    wait_until(lambda: all(loaded.sectors_written(driver) > before[driver] for driver in DRIVERS), "writes on both")


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_load_outlives_a_logout_and_a_new_login(loaded, driver):
    loaded.log_out(driver)
    loaded.wait_for_paths(*(other for other in DRIVERS if other != driver))
    loaded.guest.wait_for_load()
    loaded.log_in(driver)
    loaded.wait_for_paths(*DRIVERS)


@pytest.mark.parametrize(
    ("driver", "scope"), [("ib_srp", "device"), ("iscsi_iser", "device"), ("ib_srp", "host"), ("iscsi_iser", "target")]
)
def test_the_load_outlives_a_reset(loaded, driver, scope):
    disk = loaded.guest.disk(driver)
    # Linux retries the commands that a reset ended, on either path, only once they time out.
    loaded.guest.sh("echo 5 | tee /sys/block/sd*/device/timeout")
    loaded.guest.sh(f"await_writes {disk} 2; sg_reset --no-esc --{scope} {disk}")
    loaded.guest.wait_for_load()
    loaded.guest.sh("echo 30 | tee /sys/block/sd*/device/timeout")
    loaded.wait_for_paths(*DRIVERS)


def test_the_load_outlives_kill_9_of_the_node(loaded):
    loaded.guest.sh(f"await_writes $(realpath {loaded.device}) 2")
    loaded.node.kill()
    loaded.node.start()
    loaded.guest.wait_for_load()
    loaded.wait_for_paths(*DRIVERS)


def test_the_file_system_is_clean_afterwards(loaded):
    loaded.guest.wait_for_load()
    guest = loaded.guest
    assert guest.sh("touch /run/stop; within 280 grep . /run/status") == "0", guest.sh("cat /run/load.log")
    guest.sh(f"umount /fs; e2fsck -f -n {loaded.device}; mount -o ro {loaded.device} /fs")
    guest.sh('for tree in /fs/tree*; do diff -r --no-dereference /usr/share/common-licenses "$tree"; done')
    assert "EXT4-fs error" not in guest.kernel_log()
