"""Volume mirroring: either array may go, and a stale copy is never read."""

import struct
import time

import pytest

from harness.copy_fixtures import FAST, destroy
from harness.oracle import SECTOR
from harness.relay import WRITES
from harness.system import MIB, wait_until

MIRROR_MIB = 32


def make_mirror(site):
    vdisk = site.make("v", mib=MIRROR_MIB, options="-cache none")
    site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {FAST} -wait v")
    return vdisk


def wait_for_copies(vdisk, *states):
    wait_until(lambda: vdisk.copies("status", "sync") == list(states), f"the copies to be {states}")


def test_hosts_do_not_notice_a_lost_array_and_only_what_changed_is_copied_back(cabled_site):
    site, (cable, other) = cabled_site
    vdisk = make_mirror(site)
    cable.cut()
    vdisk.write(3, 1)
    wait_for_copies(vdisk, ("offline", "no"), ("online", "yes"))
    assert vdisk.view()["status"] == "degraded"
    written = cable.bytes_moved(WRITES)
    cable.mend()
    wait_for_copies(vdisk, ("online", "yes"), ("online", "yes"))
    assert MIB <= cable.bytes_moved(WRITES) - written < MIRROR_MIB * MIB / 4
    with vdisk.load() as load:
        other.cut()
        wait_for_copies(vdisk, ("online", "yes"), ("offline", "no"))
        vdisk.verify()
        other.mend()
        wait_for_copies(vdisk, ("online", "yes"), ("online", "yes"))
        cable.cut()
        load.wait_for(50)
    vdisk.verify()


@pytest.mark.parametrize("cabled_site", ["40s"], indirect=True)
def test_io_goes_on_long_before_a_lost_array_is_given_up_but_waits_for_the_last_one(cabled_site):
    site, (cable, other) = cabled_site
    vdisk = make_mirror(site)
    with vdisk.load() as load:
        cable.cut()
        wait_for_copies(vdisk, ("online", "no"), ("online", "yes"))
        load.wait_for(50)
        other.cut()
        time.sleep(5)  # Longer than a request with another copy would wait.
        cable.mend()
        other.mend()
        wait_for_copies(vdisk, ("online", "yes"), ("online", "yes"))
        load.wait_for(50)
    site.run("rmvdiskcopy -copy 1 v")
    vdisk.verify()


def test_a_stale_copy_is_never_read_even_if_it_is_the_only_one_after_a_power_cut(cabled_site):
    site, (stale, current) = cabled_site
    vdisk = make_mirror(site)
    stale.cut()
    vdisk.write(0, 2)
    site.crash(lose_memory=True)
    current.cut()
    stale.mend()
    site.node.start()
    wait_until(lambda: site.show("lsmdiskgrp pool0")["status"] == "online", "the stale copy's array")
    with site.node.login(vdisk.lun) as session:
        for _ in range(3):  # The first may only take an attention.
            assert session.command(struct.pack(">BxQI2x", 0x88, 0, 1), data_in=SECTOR).status != 0
    assert "sync" in site.node.refusal("rmvdiskcopy -copy 1 v")
    assert "sync" in site.node.refusal("splitvdiskcopy -copy 0 v")

    site.run("chvdisk -syncrate 0 v")
    current.mend()
    vdisk.verify()
    assert vdisk.copies("sync", "primary") == [("no", "yes"), ("yes", "no")]
    site.run(f"chvdisk -syncrate {FAST} v")
    wait_for_copies(vdisk, ("online", "yes"), ("online", "yes"))
    site.run("rmvolumecopy -pool pool1 v")
    vdisk.verify()


def test_the_copies_agree_after_a_kill_under_writes_and_one_is_split_off(site):
    vdisk = site.make("v", mib=8)
    assert site.run("addvdiskcopy -mdiskgrp pool1 -syncrate 0 v") == "Vdisk [0] copy [1] successfully created\n"
    assert [row["progress"] for row in site.show("lsvdisksyncprogress -copy 1 v")] == ["0"]
    assert (vdisk.view()["type"], vdisk.view()["copy_count"]) == ("many", "2")
    with vdisk.load() as load:
        site.run(f"chvdisk -syncrate {FAST} v")
        site.wait_for_work()
        load.wait_for(100)
        load.expect_errors()
        site.crash(lose_memory=True)
    site.node.start()
    vdisk.verify()  # The oracle now knows what became of the unanswered writes.
    site.wait_for_work()
    site.run("chvdisk -primary 1 v")
    assert vdisk.copies("primary") == [("no",), ("yes",)]
    site.verify_without_cache(vdisk)

    with vdisk.load():
        heir = vdisk.offspring("heir", "splitvdiskcopy -copy 0 -name heir v")
    assert (vdisk.copies("copy_id", "mdisk_grp_name"), heir.view()["mdisk_grp_name"]) == ([("1", "pool1")], "pool0")
    assert heir.view()["vdisk_UID"] != vdisk.view()["vdisk_UID"]
    with heir.load():
        vdisk.fill()
    site.verify_without_cache(vdisk, heir)


def test_a_vdisk_is_converted_to_thin_and_back_under_writes(site):
    vdisk = site.make("v", mib=48, fill=False)
    vdisk.write(20, 4)
    site.run("addvdiskcopy -mdiskgrp pool1 -rsize 0% -autoexpand -autodelete -wait v")
    assert vdisk.copies("se_copy", "mdisk_grp_name") == [("yes", "pool1")]
    assert site.show("lsvdiskcopy -bytes -copy 1 v")["used_capacity"] == str(4 * MIB)
    destroy(site.node.mdisk_files[0])
    with vdisk.load():
        site.run(f"addvdiskcopy -mdiskgrp pool1 -autodelete -syncrate {FAST} -wait v")
    assert vdisk.copies("se_copy") == [("no",)]
    site.run("rmmdiskgrp pool0")
    site.verify_without_cache(vdisk)


def test_bad_input_is_refused_with_the_reason(site):
    site.make("v")
    site.refuses(
        {
            "rmvdiskcopy -copy 0 v": "only copy",
            "splitvdiskcopy -copy 0 v": "only copy",
            "rmvdiskcopy -copy 1 v": "CMMVC6353E",
            "rmvolumecopy -pool pool1 v": "pool1",
            "rmvolumecopy v": "-pool",
        }
    )
    site.run("addvdiskcopy -mdiskgrp pool1 -syncrate 0 v")
    site.refuses(
        {
            "addvdiskcopy -mdiskgrp pool1 v": "two copies",
            "rmvdiskcopy -copy 0 v": "sync",
            "splitvdiskcopy -copy 1 v": "sync",
            "splitvdiskcopy -copy 1 -name v v": "CMMVC6035E",
            "migratevdisk -vdisk v -mdiskgrp pool1": "-copy",
        }
    )
    free = site.free_bytes("pool1")
    site.run("rmvdiskcopy -copy 1 v")
    assert site.free_bytes("pool1") == free + 16 * MIB
