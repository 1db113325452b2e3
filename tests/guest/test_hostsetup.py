"""The script that `hostsetup` prints is all that a Linux host needs, on every transport and for high LUNs."""

import pytest

LUNS = (0, 255, 256, 300, 2047)
SECRET = "it's a $ecret 123"
PATHS = {"ib_srp": 2, "iscsi_iser": 1, "iscsi_tcp": 1}


@pytest.fixture(scope="module")
def node(guest):
    with guest.node(transports=["srp", "srp", "iser", "iscsi"]) as node:
        node.start()
        node.provision("lun0", mib=16, host_options=guest.host_options())
        for lun in LUNS[1:]:
            node.svcctl(f"mkvdisk -name lun{lun} -mdiskgrp pool0 -size 16 -unit mb")
            node.svcctl(f"mkvdiskhostmap -host host0 -scsi {lun} lun{lun}")
        node.svcctl("chhost host0 -targetchapsecret the-nodes-secret -chapsecret", SECRET)
        (guest.job / "attach.sh").write_text(node.svcctl("hostsetup host0"))
        (guest.job / "secret").write_text(SECRET)
        guest.sh("modprobe -r ib_srp ib_iser")
        attach(guest)
        yield node
        guest.sh("log_out_everywhere")


def attach(guest):
    guest.sh("CHAP_SECRET=$(</job/secret) TARGET_CHAP_SECRET=the-nodes-secret sh /job/attach.sh")


def disks(guest, driver, lun="'*'"):
    count = PATHS[driver] * (1 if lun in LUNS else len(LUNS))
    counted = f"counted() {{ [[ $(disks_of {driver} {lun} | wc -l) == {count} ]]; }}"
    return guest.sh(f"{counted}; within 120 counted; disks_of {driver} {lun}").split()


def test_the_script_holds_no_secret(node):
    assert "ecret 123" not in node.svcctl("hostsetup host0")


@pytest.mark.parametrize("driver", PATHS)
def test_each_lun_is_its_own_vdisk_on_every_port(guest, node, driver):
    for lun in LUNS:
        wwid = "naa." + node.vdisk(f"lun{lun}")["vdisk_UID"].lower()
        files = [f"/sys/block/{disk.removeprefix('/dev/')}/device/wwid" for disk in disks(guest, driver, lun)]
        assert guest.sh(f"cat {' '.join(files)}").split() == [wwid] * PATHS[driver]


@pytest.mark.parametrize("lun", [300, 2047])
def test_what_one_transport_writes_to_a_high_lun_the_others_read(guest, node, lun):
    writer, *readers = (disk for driver in PATHS for disk in disks(guest, driver, lun))
    guest.sh(f"head -c 1M /dev/urandom >/tmp/data; dd if=/tmp/data of={writer} bs=1M oflag=direct")
    for disk in readers:
        guest.sh(f"dd if={disk} bs=1M count=1 iflag=direct | cmp - /tmp/data")


def test_running_it_again_changes_nothing(guest, node):
    before = {driver: disks(guest, driver) for driver in PATHS}
    attach(guest)
    assert {driver: disks(guest, driver) for driver in PATHS} == before


def test_what_it_left_for_the_next_boot_logs_in_again_without_a_removed_secret(guest, node):
    node.svcctl("chhost -notargetchapsecret host0")
    (guest.job / "attach.sh").write_text(node.svcctl("hostsetup host0"))
    attach(guest)
    guest.sh("udevadm settle; srp_logout; iscsiadm -m session --logout")
    guest.sh("$(sed -n 's/^ExecStart=//p' /etc/systemd/system/svcnode-srp-*.service)")
    guest.sh("iscsiadm -m node --loginall=automatic")
    for driver in PATHS:
        assert len(disks(guest, driver)) == PATHS[driver] * len(LUNS)
