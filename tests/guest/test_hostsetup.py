"""The script of `hostsetup`, run by a real Linux host."""

import shlex

DRIVERS = ["ib_srp", "iscsi_iser", "iscsi_tcp"]
HIGH_LUN = 600  # Beyond what ib_iser scans by default.


def test_the_script_attaches_every_transport_with_chap_and_can_be_run_again(guest, guest_node):
    guest_node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0")
    guest_node.svcctl("mkvdisk -name v -mdiskgrp pool0 -size 8")
    guest_node.svcctl(f"mkvdiskhostmap -host host0 -scsi {HIGH_LUN} v")
    secret = "the host's $ecret"
    guest_node.svcctl("chhost host0 -targetchapsecret the-nodes-secret -chapsecret", secret)
    (guest.job / "attach.sh").write_text(guest_node.svcctl("hostsetup host0"))
    attach = f"CHAP_SECRET={shlex.quote(secret)} TARGET_CHAP_SECRET=the-nodes-secret sh /job/attach.sh"

    guest.sh(attach)
    disks = [guest.disk(driver, HIGH_LUN) for driver in DRIVERS]
    wwids = {guest.sh(f"cat /sys/block/{disk.removeprefix('/dev/')}/device/wwid") for disk in disks}
    assert wwids == {"naa." + guest_node.vdisk("v")["vdisk_UID"].lower()}

    guest.sh(attach)
    assert [guest.sh(f"disks_of {driver} {HIGH_LUN}") for driver in DRIVERS] == disks

    # What systemd and open-iscsi run at boot.
    guest.sh("srp_logout; iscsiadm -m session --logout")
    guest.sh("$(sed -n 's/^ExecStart=//p' /etc/systemd/system/svcnode-srp-*.service)")
    guest.sh("iscsiadm -m node --loginall=automatic")
    assert len({guest.disk(driver, HIGH_LUN) for driver in DRIVERS}) == len(DRIVERS)
