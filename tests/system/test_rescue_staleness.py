"""Nothing outdated passes for current: a copy of the configuration, a database, marks, or an empty cache."""

import shutil
import signal

import pytest

from harness.copy_fixtures import FAST, Site
from harness.oracle import SECTOR
from harness.relay import MEDIUM_ERROR, READS, WRITES
from harness.rescue import (
    AREA,
    AREA_BYTES,
    BEAT_AT,
    CHANGES_AT,
    OVERFLOWED_AT,
    PAGE,
    RUN_AT,
    SNAPSHOT_AT,
    TICK_AT,
    Copy,
    findings,
    make_blank,
    recover,
    wait_for_copies,
)
from harness.system import wait_until

HOUR_OF_TICKS = 3600 * 10**6


@pytest.fixture
def rig(make_rig):
    """With one LUN, behind one cable."""
    rig = make_rig(cables=1)
    rig.add_lun()
    return rig


def start_site(rig, pools=1):
    rig.node.start()
    rig.node.wait_for_mdisks(len(rig.array.files))
    site = Site(rig.node, [rig.mdisk(lun)["name"] for lun in rig.array.files][:pools])
    wait_for_copies(site.node, pools)
    return site


def put_back_outdated_state(site, saved):
    site.node.stop()
    shutil.copytree(site.node.state_dir, saved)
    site.node.start()
    site.make("missed")
    site.node.stop()
    make_blank(site.node)
    shutil.move(saved, site.node.state_dir)


def require_superseded(node):
    node.spawn()
    assert node.wait_for_exit() == 1
    assert "newer configuration" in node.log().splitlines()[-1]


def test_a_displaced_copy_learns_of_its_successors(make_rig):
    rig = make_rig(no_path_timeout="300ms")
    old_cable, new_cable = rig.cables
    old = rig.add_lun(cables=[old_cable])
    larger = [rig.add_lun(mib=32 << 10, cables=[new_cable]) for _ in range(3)]
    site = start_site(rig)
    node, copy, name = site.node, Copy(rig.array.files[old]), rig.mdisk(old)["name"]
    before = copy.number(CHANGES_AT)
    old_cable.cut()
    wait_until(lambda: site.show(f"lsmdisk {name}")["status"] == "offline", "the old mdisk to go offline")
    site.run(f"addmdisk -mdisk {':'.join(rig.mdisk(lun)['name'] for lun in larger)} pool0")
    wait_for_copies(node, 3)
    old_cable.mend()
    wait_until(lambda: copy.number(CHANGES_AT) > before, "the displaced copy to be written once more")
    assert name not in [row["mdisk_name"] for row in site.show("lsconfigcopy")]
    node.stop()
    make_blank(node)
    new_cable.cut()
    node.start()
    node.wait_for_mdisks(1)
    assert ["is missing" in doubt for doubt in findings(node.json("recoversystem"), "doubt")] == [True] * 3


@pytest.mark.parametrize("how", ["named", "put into state_dir"])
def test_a_dump_is_taken_up_and_a_stale_one_is_refused(rig, tmp_path, how):
    site = start_site(rig)
    node, (cable,) = site.node, rig.cables
    vdisk = site.make("v")
    node.stop(signal.SIGPWR)
    stale = shutil.copy(node.state_dir / "cache.dump", tmp_path / "stale")
    node.start()
    wait_for_copies(node, 1)
    cable.stall()
    with vdisk.connect() as disk:
        vdisk.oracle.write(disk, 0, 256)
        sector = disk.read(255, 1)
    node.stop(signal.SIGPWR)
    vdisk.oracle.node_crashed()
    cable.cut()
    cable.mend()
    assert not rig.array.holds(sector)
    dump = shutil.move(node.state_dir, tmp_path / "aside") / "cache.dump"

    node.start()
    node.wait_for_mdisks(1)
    assert "-dump" in node.json("recoversystem")["cache"]
    assert "stale" in node.refusal("recoversystem -execute -dump", stale)
    assert "not a saved cache" in node.refusal("recoversystem -dump", node.config_file)
    if how != "named":
        shutil.move(dump, node.state_dir)
    assert recover(node, f"-dump {dump}" if how == "named" else "")["cache"].startswith("kept")
    assert "1002" not in [row["event_id"] for row in site.show("lseventlog")]
    site.verify_without_cache(vdisk)
    assert dump.exists() or list(node.state_dir.glob("cache.dump.aside-*"))


def test_an_outdated_database_cannot_catch_up_by_counting(site, tmp_path):
    node, backend = site.node, site.node.config["backend"]
    put_back_outdated_state(site, tmp_path / "saved")
    paths, backend["paths"] = backend["paths"], []
    node.start()
    for number in range(20):
        site.run(f"mkhost -iscsiname iqn.2026-12.example:{number}")
    node.stop()
    backend["paths"] = paths
    require_superseded(node)
    backend["paths"] = []
    require_superseded(node)


def test_an_unreadable_head_costs_neither_the_slot_in_use_nor_the_check(rig, tmp_path):
    site = start_site(rig)
    node, (cable,), copy = site.node, rig.cables, Copy(rig.array.files[1])
    snapshot = copy.number(SNAPSHOT_AT)
    cable.answer(MEDIUM_ERROR, opcodes=READS, lbas=range(AREA // SECTOR, (AREA + PAGE) // SECTOR))
    wait_until(lambda: cable.counts()["answered"] > 0, "the head to be read")
    beat = copy.number(BEAT_AT)
    wait_until(lambda: copy.number(BEAT_AT) > beat, "the head to be written")
    assert copy.number(SNAPSHOT_AT) == snapshot
    for _ in range(2):
        in_use, snapshot = copy.frames()[0], copy.number(SNAPSHOT_AT)
        node.restart()
        wait_for_copies(node, 1)
        assert copy.number(SNAPSHOT_AT, in_use) == snapshot != copy.number(SNAPSHOT_AT)
    put_back_outdated_state(site, tmp_path / "saved")
    require_superseded(node)


def test_a_ups_is_not_relied_on_while_the_copies_say_that_the_node_has_stopped(rig):
    rig.node.config["cache"]["ups"] = True
    site = start_site(rig)
    node, (cable,) = site.node, rig.cables
    vdisk = site.make("v")
    node.stop()
    cable.answer(MEDIUM_ERROR, opcodes=WRITES, lbas=range(AREA // SECTOR, (AREA + AREA_BYTES) // SECTOR))
    node.start()
    with vdisk.connect() as disk:
        vdisk.oracle.write(disk, 0, 8)
        vdisk.oracle.flush(disk)
        assert rig.array.holds(disk.read(0, 1))
        cable.stop_answering()
        wait_for_copies(node, 1)
        cable.stall()
        vdisk.oracle.write(disk, 8, 8)
        vdisk.oracle.flush(disk)
        assert not rig.array.holds(disk.read(8, 1))


def test_newer_marks_win_although_the_clock_was_set_back(make_rig):
    rig = make_rig(no_path_timeout="300ms")
    stale, current = (Copy(rig.array.files[rig.add_lun(cables=[cable])]) for cable in rig.cables)
    site = start_site(rig, pools=2)
    mirror = site.make("mirror", options="-cache none")
    site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {FAST} -wait mirror")
    site.run("chvdisk -syncrate 0 mirror")
    wait_for_copies(site.node, 2)
    rig.cables[0].cut()
    mirror.write(0, 2)
    site.node.stop()
    make_blank(site.node)
    stale.set_number(CHANGES_AT, current.number(CHANGES_AT), stale.frames()[-1])
    stale.set_number(TICK_AT, current.number(TICK_AT) + HOUR_OF_TICKS, stale.frames()[-1])
    rig.cables[0].mend()
    site.node.start()
    site.node.wait_for_mdisks(2)
    recover(site.node)
    mirror.verify()


def test_an_overflow_is_a_doubt_although_the_clock_was_set_back(make_site):
    site = make_site(pools=1)
    site.node.stop()
    make_blank(site.node)
    copy = Copy(site.node.mdisk_files[0])
    copy.set_number(OVERFLOWED_AT, 1)
    copy.set_number(RUN_AT, copy.number(RUN_AT) ^ 1)
    copy.set_number(TICK_AT, copy.number(TICK_AT) - HOUR_OF_TICKS)
    site.node.start()
    assert "outgrown" in site.node.refusal("recoversystem -execute")


def test_a_copy_that_cannot_be_erased_is_warned_of(rig):
    site = start_site(rig)
    write_same_and_unmap = 0x41, 0x93, 0x42
    rig.cables[0].answer(MEDIUM_ERROR, opcodes=WRITES + write_same_and_unmap)
    site.run("rmmdiskgrp -force pool0")
    site.node.wait_for_log("could not be erased .* has secrets")
