"""The Debian package, installed by dpkg and run by systemd, with the checkout hidden. Each test needs the last."""

import re
import shlex

import pytest

from harness import iscsi, manual
from harness.guest import ADDRESS
from harness.system import BIN, ROOT, output_of, run, wait_until

CONFIG = "/etc/svcnode/svcnode.toml"
# The guest has the machine's libraries, but not dpkg's list of them.
INSTALL = "dpkg --force-depends --install /job/svcnode_*.deb"


class Machine:
    """A systemd of its own in the guest. What is outside it plays the host."""

    def __init__(self, guest):
        self.guest = guest
        output_of(run(["cpack", "-G", "DEB", "--config", BIN.parent / "CPackConfig.cmake", "-B", guest.job], 600))
        [self.package] = guest.job.glob("svcnode_*.deb")
        command = shlex.join(["bash", str(ROOT / "tools/in-guest/systemd.sh"), str(BIN), str(ROOT)])
        self.parent = guest.sh(f"setsid unshare --pid --mount-proc --kill-child {command} &>/job/systemd.log & echo $!")
        self.init = guest.sh(f"within 60 pgrep -x systemd -P {self.parent} || ! cat /job/systemd.log")
        wait_until(lambda: self.try_sh("systemctl is-active sysinit.target").returncode == 0, "systemd")

    def try_sh(self, script):
        script = f'sudo() {{ "$@"; }}\ncd /job\n{script}'
        return self.guest.try_sh(f"nsenter -t {self.init} -m -p bash -eo pipefail -c {shlex.quote(script)}")

    def sh(self, script):
        done = self.try_sh(script)
        if done.returncode != 0:
            print(self.try_sh("tail -n 60 systemd.log services.log").stdout)
        return output_of(done).strip()

    def pid(self):
        return self.sh("systemctl show --value -p MainPID svcnode")

    def close(self):
        self.guest.sh(f"log_out_everywhere; kill -9 {self.init}; within 120 test ! -e /proc/{self.init}/ns/mnt")


@pytest.fixture(scope="module")
def machine(guest):
    machine = Machine(guest)
    assert "systemctl enable --now svcnode" in machine.sh(INSTALL)
    yield machine
    machine.close()


def write(guest, disk, word):
    guest.sh(f"printf {word} | dd of={disk} bs=4k conv=sync oflag=direct status=none")


def read(guest, disk):
    return guest.sh(f"dd if={disk} bs=4k count=1 iflag=direct status=none | tr -d '\\0'")


def test_the_package_names_what_it_needs_and_holds_what_the_manual_says(machine):
    depends = output_of(run(["dpkg-deb", "--field", machine.package, "Depends"])).strip()
    assert {"libfabric1", "ibverbs-providers", "liburing2", "libsystemd0"} <= set(re.split("[ ,]", depends))
    output_of(run(["dpkg-checkbuilddeps", "-I", "-d", depends, "-c", "", "/dev/null"]))
    table = "".join(re.findall(r"^\| (`/.*?) \|", (ROOT / "docs/install.md").read_text(), re.MULTILINE))
    machine.sh(f"ls {' '.join(re.findall(r'`(/(?:usr|etc)/.*?)`', table))}")
    assert machine.sh(f"stat -c '%U %G %a' {CONFIG}; ls {shlex.quote(str(ROOT))}") == "root svcnode 640"


def test_the_quick_start_gives_a_host_its_disk(machine, guest):
    for where, commands in manual.steps(ROOT / "docs/quickstart.md"):
        if where == "db1":
            guest.sh(f"cd /job\n{commands.replace('sudo ', '')}")
        else:
            machine.sh(commands.replace(manual.HOST_IQN, iscsi.HOST_IQN))
    write(guest, guest.disk("iscsi_tcp"), "first")
    assert "Read-only file system" in machine.try_sh("svcctl backupconfig -file /tmp/backup").stderr
    facts = machine.sh(f"cd /proc/{machine.pid()}; stat -c %U .; cat status limits")
    assert "\nCapEff:\t0000000000221000\n" in facts  # CAP_SYS_ADMIN, CAP_SYS_RAWIO and CAP_NET_ADMIN.
    assert re.match(r"svcnode\n.*\nSeccomp:\t2\n.*\nMax locked memory +unlimited", facts, re.DOTALL)


def test_a_crash_is_restarted_and_finds_its_cache(machine, guest):
    disk, before = guest.disk("iscsi_tcp"), machine.pid()
    write(guest, disk, "second")
    machine.sh(f"kill -9 {before}")
    wait_until(lambda: machine.pid() not in (before, "0"), "a new process")
    assert read(guest, disk) == "second"
    assert machine.sh("systemctl start svcnode; svcctl lseventlog -message no") == ""  # A lost cache is an alert.


def test_the_service_reaches_rdma_and_scsi_disks(machine, guest):
    guest.sh("iscsi_logout; modprobe scsi_debug dev_size_mb=48 delay=0")
    array = guest.disk("scsi_debug")
    guest.sh("udevadm settle")
    machine.sh(f"""
        sed -i 's|"/srv|"{array}", &|; $a listen.srp = "{ADDRESS}"' {CONFIG}
        systemctl restart svcnode
        until svcctl lsmdisk mdisk2; do svcctl detectmdisk; done
        svcctl mkvdisk -name lun -mdiskgrp pool0 -vtype image -mdisk mdisk2 -cache none
        svcctl addhostport -srpid {guest.sh("srp_initiator_id")} db1
        svcctl mkvdiskhostmap -host db1 lun""")
    view = dict(line.split("!", 1) for line in machine.sh("svcctl lsnode -delim ! node1").splitlines())
    guest.sh(f"srp_login {ADDRESS}:5555 {view['srp_id_ext']} {view['srp_ioc_guid']}")
    write(guest, guest.disk("ib_srp", 1), "third")
    assert (read(guest, guest.disk("ib_srp", 0)), read(guest, array)) == ("second", "third")
    assert guest.sh(f"cd /sys/block/{array[5:]}/device; cat timeout scsi_disk/*/max_retries") == "10\n0"


def test_a_stop_that_cannot_drain_in_time_saves_the_cache(machine, guest):
    array, before = guest.disk("scsi_debug"), machine.pid()
    machine.sh("""
        svcctl chvdisk -cache readwrite lun
        mkdir /run/systemd/system/svcnode.service.d
        printf '[Service]\\nTimeoutStopSec=1\\n' >/run/systemd/system/svcnode.service.d/hurry.conf
        systemctl daemon-reload""")
    disk = guest.disk("ib_srp", 1)
    guest.sh(f"udevadm settle; echo offline >/sys/block/{array[5:]}/device/state")
    write(guest, disk, "fourth")
    machine.sh(f"""
        systemctl stop svcnode
        while test -e /proc/{before}; do sleep 0.2; done
        test -s /var/lib/svcnode/cache.dump
        rm -r /run/systemd/system/svcnode.service.d
        systemctl daemon-reload""")
    guest.sh(f"srp_logout; echo running >/sys/block/{array[5:]}/device/state")
    machine.sh("systemctl start svcnode")
    wait_until(lambda: read(guest, array) == "fourth", "the destage")


def test_an_upgrade_disturbs_nothing_and_a_purge_keeps_the_data(machine):
    before = machine.pid()
    assert "serves on" in machine.sh(INSTALL)
    assert machine.pid() == before
    machine.sh(f"grep -q listen.srp {CONFIG}")
    assert "keeping /var/lib/svcnode" in machine.sh("dpkg --purge svcnode")
    machine.sh(
        f"test ! -e /proc/{before} -a ! -e {CONFIG} -a ! -e /usr/bin/svcnode; test -s /var/lib/svcnode/config.db"
    )
    assert machine.sh("find /dev/shm /etc/systemd/system -name 'svcnode*.cache' -o -name svcnode.service") == ""
