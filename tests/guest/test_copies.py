"""Snapshots and thin vdisks under Linux's ext4."""

import pytest

from harness.system import MIB, wait_until


@pytest.fixture
def logs_out(guest):
    yield
    guest.sh("touch /tmp/stop; within 60 umount -a -t ext4; srp_logout")


def test_a_snapshot_of_a_busy_ext4_mounts_with_all_that_was_synced(guest, guest_node, logs_out):
    lun = guest_node.provision("busy", mib=32)
    guest.srp_login(guest_node)
    # Each file is logged once it is synced.
    guest.sh(f"""
        disk={guest.disk("ib_srp", lun)}; mkfs.ext4 -q -b 4096 $disk; mount $disk /fs
        head -c 64K /dev/urandom >/tmp/content; rm -f /tmp/stop; : >/tmp/synced
        for ((n = 1; ; n++)); do
            [[ ! -e /tmp/stop ]] || break
            dd if=/tmp/content of=/fs/$n conv=fsync status=none; echo $n >>/tmp/synced
        done &>/tmp/writer.log </dev/null &
        within 120 grep -qx 5 /tmp/synced""")
    before = int(guest.sh("tail -1 /tmp/synced"))
    guest_node.svcctl("mksnapshot -name snap busy")
    after = int(guest.sh("tail -1 /tmp/synced"))
    guest.sh(f"""
        within 120 grep -qx {after + 4} /tmp/synced; touch /tmp/stop
        dd if=/dev/urandom of=/fs/1 bs=64K count=1 conv=notrunc,fsync status=none; within 60 umount /fs""")

    guest_node.svcctl("mkvdiskhostmap -host host0 -scsi 9 snap")
    guest.sh("srp_logout")
    guest.srp_login(guest_node)
    snapshot = guest.disk("ib_srp", 9)
    assert "needs_recovery" in guest.sh(f"dumpe2fs -h {snapshot}")
    guest.sh(f"""
        mount {snapshot} /fs
        for ((n = 1; n <= {before}; n++)); do cmp /tmp/content /fs/$n; done
        [[ ! -e /fs/{after + 2} ]]
        umount /fs; e2fsck -fn {snapshot}; e2fsck -fn {guest.disk("ib_srp", lun)}""")


def test_fstrim_gives_the_pool_its_space_back(guest, guest_node, logs_out):
    def free_bytes():
        return int(guest_node.json("lsmdiskgrp -bytes")[0]["free_capacity"])

    def used_bytes():
        return int(guest_node.json("lssevdiskcopy -bytes thin")[0]["used_capacity"])

    lun = guest_node.provision("thin", mib=1024, options="-rsize 0% -autoexpand")
    guest.srp_login(guest_node)
    disk = guest.disk("ib_srp", lun)
    guest.sh(f"""
        mkfs.ext4 -q -b 4096 -O ^has_journal -N 64 {disk}; mount {disk} /fs
        head -c 1M /dev/urandom >/tmp/kept; cp /tmp/kept /fs/kept; sync -f /fs""")
    at_first, used_at_first = free_bytes(), used_bytes()
    guest.sh("head -c 40M <(yes doomed) | dd of=/fs/doomed bs=4M iflag=fullblock oflag=direct conv=fsync status=none")
    assert free_bytes() <= at_first - 32 * MIB

    # ext4 trims no blocks that a preallocation still holds.
    guest.sh(f"rm /fs/doomed; umount /fs; mount {disk} /fs; fstrim /fs; umount /fs")
    assert used_bytes() <= used_at_first + MIB
    wait_until(lambda: free_bytes() >= at_first, "the pool to get its extents back")
    guest.sh(f"e2fsck -fn {disk}; mount {disk} /fs; cmp /tmp/kept /fs/kept")
