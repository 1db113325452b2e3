"""Linux's own ib_iser and iscsi_tcp, driven by open-iscsi."""

import json
import re
from pathlib import Path

import pytest

from harness.iscsi import HOST_IQN
from harness.system import KIB, MIB

CONFIGURATION = Path("/etc/iscsi/iscsid.conf")
INVALIDATION = "remote invalidation for rkey"
# Block size and the bytes to cover with it. The first starts inside a page, and the last takes several pieces.
FIO_JOBS = {"512-7680": 256 * KIB, "8k-60k": MIB, "64k-1m": 3 * MIB, "4m-4m": 8 * MIB}
# By default, a ping that waits 5 s behind large writes ends the session.
PATIENT = {"node.conn[0].timeo.noop_out_timeout": 120}


class Host:
    """The guest's initiator, with at most one session."""

    def __init__(self, guest, node):
        self.guest, self.node = guest, node

    def configure(self, settings):
        self.guest.call(CONFIGURATION.write_text, "".join(f"{key} = {value}\n" for key, value in settings.items()))

    def log_in(self, transport, settings):
        """Discovers the node over `transport`, logs in, and returns the disk."""
        self.configure(PATIENT | settings)
        interface, driver = ("iser", "iscsi_iser") if transport == "iser" else ("default", "iscsi_tcp")
        found = self.guest.sh(f"iscsi_login {interface} {self.node.portal(transport)}")
        assert re.findall(r"^(\S+),\d+ iqn", found, re.MULTILINE) == [self.node.portal(transport)]
        disk = self.guest.disk(driver)
        queue = f"/sys/block/{Path(disk).name}/queue"
        self.guest.sh(f"udevadm settle; cat {queue}/max_hw_sectors_kb >{queue}/max_sectors_kb || true")
        return disk

    def agreed(self, name):
        return self.guest.sh(f"cat /sys/class/iscsi_connection/*/{name}")

    def verify(self, disk):
        """Writes and verifies at every size, all in the session that there is now."""
        ends = self.node.log().count("ended the session")
        jobs = "".join(f" --name={sizes} --bsrange={sizes} --size={size}" for sizes, size in FIO_JOBS.items())
        report = self.guest.sh(
            f"fio --filename={disk} --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --randrepeat=0 --thread"
            f" --verify=crc32c --verify_fatal=1 --verify_state_save=0 --stonewall --output-format=json {jobs}"
        )
        for job, size in zip(json.loads(report)["jobs"], FIO_JOBS.values(), strict=True):
            assert job["error"] == 0
            assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > size / 2
        assert self.node.log().count("ended the session") == ends

    def iser_trace(self, script):
        """What ib_iser says of each PDU while `script` runs."""
        level = "/sys/module/ib_iser/parameters/debug_level"
        return self.guest.sh(f"udevadm settle; dmesg -C; echo 3 >{level}; {script}; echo 0 >{level}; dmesg")


@pytest.fixture(scope="module")
def node(guest_node):
    guest_node.provision()
    return guest_node


@pytest.fixture
def host(guest, node):
    host = Host(guest, node)
    yield host
    guest.sh("iscsi_logout")
    host.configure({})
    node.svcctl("chhost -nochapsecret host0")


def reload_iser(guest, options):
    guest.sh(f"within 60 modprobe -r ib_iser; modprobe ib_iser {options}")


def mutual_chap(node, secret="the-host-secret", target_secret="the-target-secret"):
    node.svcctl("chhost -chapsecret the-host-secret -targetchapsecret the-target-secret host0")
    values = {"authmethod": "CHAP", "username": HOST_IQN, "password": secret}
    values |= {"username_in": node.target_name(), "password_in": target_secret}
    return {f"{at}.auth.{key}": values[key] for at in ("node.session", "discovery.sendtargets") for key in values}


def total(pattern, trace):
    return sum(map(int, re.findall(pattern, trace)))


@pytest.mark.parametrize(
    ("immediate_data", "initial_r2t", "immediate", "data_out"),
    [("Yes", "No", 8 * KIB, 56 * KIB), ("Yes", "Yes", 8 * KIB, 0), ("No", "Yes", 0, 0)],
    ids=["unsolicited", "immediate", "solicited"],
)
def test_iser_verifies_at_every_size(guest, host, immediate_data, initial_r2t, immediate, data_out):
    reload_iser(guest, "max_sectors=8192")
    settings = {"node.session.iscsi.ImmediateData": immediate_data, "node.session.iscsi.InitialR2T": initial_r2t}
    disk = host.log_in("iser", settings)
    assert int(guest.sh(f"cat /sys/block/{Path(disk).name}/queue/max_sectors_kb")) * KIB > MIB
    host.verify(disk)

    trace = host.iser_trace(f"sg_raw --readonly -s {128 * KIB} -i /dev/zero {disk} 2a 0 0 0 0 0 0 1 0 0")
    assert total(r"imm\.data sz: (\d+)", trace) == immediate
    assert total(r"dseg_len (\d+)", trace) == data_out
    assert re.findall(r"WRITE tags.* unsol:(\d+)", trace) == [str(immediate + data_out)]
    assert trace.count(INVALIDATION) == 1


@pytest.mark.parametrize("offered", [True, False])
def test_iser_invalidates_a_key_only_if_the_host_offers_that(guest, host, offered):
    reload_iser(guest, f"always_register={'Y' if offered else 'N'}")
    disk = host.log_in("iser", {})
    trace = host.iser_trace(f"dd if={disk} of=/dev/null iflag=direct bs=64k count=5")
    assert trace.count("READ tags") == 5
    assert trace.count(INVALIDATION) == (5 if offered else 0)


def test_iser_takes_mutual_chap_sense_resets_and_a_crash_of_the_node(guest, node, host):
    disk = host.log_in("iser", mutual_chap(node) | {"node.session.iscsi.DefaultTime2Wait": 0})
    guest.sh(f"head -c 300k /dev/urandom >/tmp/written; dd if=/tmp/written of={disk} oflag=direct bs=300k")
    assert "out of range" in guest.try_sh(f"sg_raw -r 512 {disk} 28 0 7f 0 0 0 0 0 1 0").stderr
    guest.sh(f"sg_reset --no-escalate --device {disk}; sg_reset --no-escalate --target {disk}")
    node.kill()
    node.start()
    guest.sh(f"dd if={disk} iflag=direct bs=300k count=1 | cmp - /tmp/written")


def test_tcp_verifies_with_both_digests_and_mutual_chap(node, host):
    digests = {f"node.conn[0].iscsi.{kind}Digest": "CRC32C" for kind in ("Header", "Data")}
    disk = host.log_in("iscsi", mutual_chap(node) | digests)
    assert (host.agreed("header_digest"), host.agreed("data_digest")) == ("1", "1")
    host.verify(disk)


@pytest.mark.parametrize(("transport", "interface"), [("iscsi", "default"), ("iser", "iser")])
def test_discovery_fails_if_either_side_has_the_wrong_secret(guest, node, host, transport, interface):
    for wrong in ("secret", "target_secret"):
        host.configure(mutual_chap(node, **{wrong: "some-other-secret"}) | {"discovery.sendtargets.reopen_max": 0})
        done = guest.try_sh(f"iscsi_discover {interface} {node.portal(transport)}")
        assert done.returncode != 0
        assert node.target_name() not in done.stdout
        assert "auth" in done.stderr.lower()
