"""Power cuts that reach the back end too: the mdisks are null_blk disks, whose write caches are volatile.

null_blk caches only the first writes to each of its pages, so each test takes new disks.
"""

import pytest

from harness.volume import Volume
from harness.workload import Mix

DISKS = ("volatile0", "volatile1")
SETTINGS = "/sys/kernel/config/nullb"
OFTEN_STABLE = Mix(read=10, fua=15, flush=4, sizes=(1, 8, 8, 64))


def power_cycle(guest):
    guest.sh(f"udevadm settle; for power in {SETTINGS}/*/power; do echo 0 >$power; echo 1 >$power; done")


@pytest.fixture
def disks(guest):
    guest.sh(
        "modprobe null_blk nr_devices=0; mountpoint -q /sys/kernel/config || mount -t configfs c /sys/kernel/config"
    )
    for disk in DISKS:
        guest.sh(
            f"mkdir {SETTINGS}/{disk}; cd {SETTINGS}/{disk}; "
            "echo 64 >size; echo 1 >memory_backed; echo 2 >cache_size; echo 1 >power"
        )
    yield [f"/dev/{disk}" for disk in DISKS]
    guest.sh(f"udevadm settle; rmdir {SETTINGS}/*/")


def test_these_disks_keep_only_what_was_flushed(guest, disks):
    write = f"dd of={disks[0]} bs=512 iflag=fullblock oflag=direct count=1"
    guest.sh(f"{write} conv=fsync < <(yes flushed); {write} seek=8 < <(yes cached)")
    words = f"head -c 8k {disks[0]} | tr -d '\\0' | grep -x -e flushed -e cached | uniq"
    assert guest.sh(words).split() == ["flushed", "cached"]
    power_cycle(guest)
    assert guest.sh(words) == "flushed"


@pytest.mark.parametrize("cache", ["readwrite", "none"])
def test_flushed_and_fua_writes_survive(guest, disks, cache):
    with guest.node(mdisks=0, paths=disks, cache_mib=8, transports=["iscsi"]) as node:
        node.start()
        volume = guest.create(Volume, node, mib=18, options=f"-cache {cache}")
        for seed in range(2):
            volume.crash_under_load(seed, most_commands=250, mix=OFTEN_STABLE)
            volume.lose_memory()
            power_cycle(guest)
            node.start()
            volume.verify()


def test_a_clean_stop_leaves_nothing_in_the_back_end_s_caches(guest, disks):
    with guest.node(mdisks=0, paths=disks, cache_mib=8, transports=["iscsi"]) as node:
        node.start()
        volume = guest.create(Volume, node, mib=3)
        volume.fill()
        node.stop()
        power_cycle(guest)
        node.start()
        volume.verify()
