"""FlashCopy on a single node: a target is its source as it was at the start, whatever happens to either."""

import struct
import threading
from contextlib import closing

from harness.copy_fixtures import FAST, SLOW, Vdisk
from harness.oracle import SECTOR
from harness.system import MIB, wait_until

THIN = "-rsize 0% -autoexpand"


def fields(view, *names):
    return tuple(view[name] for name in names)


def used_bytes(vdisk):
    return int(vdisk.site.show(f"lsvdisk -bytes {vdisk.name}")[1]["used_capacity"])


def test_a_snapshot_keeps_its_instant_through_overwrites_a_kill_and_a_power_cut(site):
    source = site.make("source", mib=8)
    with source.load():
        snapshot = source.snapshot("snap")
    assert fields(site.show("lsfcmap snap"), "status", "copy_rate", "source_vdisk_name") == ("copying", "0", "source")
    assert fields(source.view(), "FC_name", "fc_map_count") == ("snap", "1")
    for lose_memory in False, True:
        with source.load() as load:
            load.wait_for(100)
            load.expect_errors()
            site.crash(lose_memory)
        site.node.start()
        snapshot.verify()
        source.verify()
    with source.load(), snapshot.load() as load:
        load.wait_for(200)
    source.fill()
    site.verify_without_cache(snapshot, source)


def test_a_snapshot_has_the_writes_that_were_only_in_the_cache_at_once_stably(site):
    source = site.make("source", fill=False)
    with closing(source.connect()) as disk:
        source.oracle.fill(disk)
    snapshot = source.snapshot("snap")
    site.crash(lose_memory=True)
    site.node.start()
    snapshot.verify()


def test_a_clone_stands_alone_once_it_is_copied(site):
    source, clone = site.make("source"), site.make("clone", pool="pool1")
    clone.verify()  # The cache now holds what the start must make it forget.
    made = site.run(f"mkfcmap -source source -target clone -copyrate {SLOW}")
    assert made == "FlashCopy Mapping, id [0], successfully created\n"
    assert fields(site.show("lsfcmap 0"), "name", "status", "start_time") == ("fcmap0", "idle_or_copied", "")
    with source.load():
        site.run("prestartfcmap -wait fcmap0")
        assert site.show("lsfcmap 0")["status"] == "prepared"
        site.start("startfcmap fcmap0", (source, clone))
        clone.verify()
        with clone.load():
            site.run(f"chfcmap -copyrate {FAST} -autodelete on -wait fcmap0")
    assert site.show("lsfcmap") == []
    site.run("rmvdisk -force source")
    site.verify_without_cache(clone)


def test_many_snapshots_store_old_data_once_and_any_can_be_removed(site):
    free = site.free_bytes("pool0")
    source, snapshots = site.make("source"), []
    for number in range(5):
        snapshots.append(source.snapshot(f"snap{number}"))
        source.write(number / 4, 0.25)
    source.fill()
    assert sum(map(used_bytes, snapshots)) <= 5.25 * MIB
    assert [row["fc_name"] for row in site.show("lsfcmapdependentmaps snap2")] == ["snap0", "snap1"]
    assert len(site.show("lsvdiskfcmappings source")) == 5

    snapshots[3].fill()
    for number in 4, 2, 0:
        site.run(f"rmsnapshot -force -wait snap{number}")
        del snapshots[number]
        site.verify_without_cache(*snapshots)
    for name in "snap1", "snap3":
        site.run(f"rmsnapshot -force -wait {name}")
    source.verify()
    site.run("rmvdisk -force -wait source")
    assert site.free_bytes("pool0") == free


def test_a_cascade_keeps_each_instant(site):
    chain = [site.make("v0")]
    for number in 1, 2, 3:
        with chain[-1].load():
            chain.append(chain[-1].snapshot(f"v{number}"))
    with chain[0].load(), chain[1].load(), chain[2].load() as load:
        load.wait_for(100)
    site.verify_without_cache(*chain)


def test_an_incremental_refresh_copies_only_what_changed_on_either_side(site):
    source, target = site.make("source", mib=8), site.make("target", mib=8, fill=False)
    site.run(f"mkfcmap -name map -source source -target target -incremental -copyrate {FAST}")
    site.start("startfcmap -prep -wait map", (source, target))
    assert fields(site.show("lsfcmap map"), "status", "progress", "difference") == ("idle_or_copied", "100", "0")
    source.write(1, 1)
    target.write(5, 1)
    site.crash(lose_memory=True)
    site.node.start()
    wait_until(lambda: site.show("lsfcmap map")["difference"] == "25", "a quarter to differ")

    site.run("chfcmap -copyrate 0 map")
    site.start("startfcmap -prep map", (source, target))
    wait_until(lambda: site.show("lsfcmapprogress map")[0]["progress"] == "75", "only a quarter to be left")
    site.run(f"chfcmap -copyrate {FAST} -wait map")
    source.fill()
    site.verify_without_cache(target, source)


def test_a_restore_is_usable_at_once_and_spares_the_other_snapshots(site):
    source = site.make("source")
    monday = source.snapshot("monday")
    source.write(0, 2)
    tuesday = source.snapshot("tuesday")
    source.write(1, 2)
    site.run("mkfcmap -name back -source monday -target source -copyrate 0")
    site.refuses({"startfcmap -prep back": "-restore"})
    site.start("startfcmap -prep -restore back", (monday, source))
    assert fields(site.show("lsfcmap back"), "restoring", "partner_FC_name") == ("yes", "monday")
    source.verify()
    site.refuses({"stopfcmap back": "-force", "rmsnapshot -force monday": "needs monday"})
    with source.load():
        site.run(f"chfcmap -copyrate {FAST} -wait back")
    site.run("rmfcmap back")
    site.verify_without_cache(source, monday, tuesday)


def test_a_group_starts_at_one_instant(site):
    site.run("mkfcconsistgrp -name group")
    assert site.show("lsfcconsistgrp group")["status"] == "empty"
    sources = [site.make(f"source{number}", fill=False) for number in range(3)]
    targets = [site.make(f"target{number}", options=THIN, fill=False) for number in range(3)]
    for source, target in zip(sources, targets, strict=True):
        site.run(f"mkfcmap -source {source.name} -target {target.name} -copyrate 0 -consistgrp group")
    rounds, stop = [0], threading.Event()

    def count_on_each_in_turn():
        disks = [source.connect() for source in sources]
        while not stop.is_set():
            for disk in disks:
                disk.write(0, struct.pack("<Q", rounds[0] + 1).ljust(SECTOR))
            rounds[0] += 1
        for disk in disks:
            disk.close()

    def count_on(target):
        with closing(target.connect()) as disk:
            return struct.unpack_from("<Q", disk.read(0, 1))[0]

    writer = threading.Thread(target=count_on_each_in_turn)
    writer.start()
    try:
        for _ in range(5):
            before = wait_until(lambda: rounds[0], "a round")
            site.run("startfcconsistgrp -prep group")
            after = rounds[0]
            assert site.show("lsfcconsistgrp group")["status"] == "copying"
            counts = list(map(count_on, targets))
            assert before <= counts[2] <= counts[1] <= counts[0] <= min(counts[2], after) + 1
            site.run("stopfcconsistgrp -wait group")
            assert site.show("lsfcconsistgrp group")["status"] == "stopped"
    finally:
        stop.set()
        writer.join()

    site.run("startfcconsistgrp -prep group")
    site.run("rmfcconsistgrp -force group")
    assert [fields(row, "status", "group_name") for row in site.show("lsfcmap")] == [("copying", "")] * 3


def test_if_one_target_is_offline_the_start_fails_and_no_target_changes(cabled_site):
    site, (_, cable) = cabled_site
    source, near, far = site.make("source"), site.make("near"), site.make("far", pool="pool1")
    site.run("mkfcconsistgrp -name group")
    for target in near, far:
        site.run(f"mkfcmap -source source -target {target.name} -copyrate 0 -consistgrp group")
    cable.cut()
    wait_until(lambda: far.view()["status"] == "offline", "the target to go offline")
    assert "did not start" in site.node.refusal("startfcconsistgrp -prep group")
    assert fields(site.show("lsfcconsistgrp group"), "status", "start_time") == ("idle_or_copied", "")
    cable.mend()
    source.fill()
    site.verify_without_cache(near, far)
    site.start("startfcconsistgrp -prep group", (source, near), (source, far))
    far.verify()

    site.run("rmvdisk -force source")
    near.require_offline()


def test_a_snapshot_that_runs_out_of_space_stops_and_its_source_goes_on(site):
    source = site.make("source", mib=24)
    site.run(f"mkvdisk -name ballast -mdiskgrp pool1 -unit b -size {site.free_bytes('pool1') - 16 * MIB}")
    snapshot = source.snapshot("snap", "-pool pool1")
    source.fill()
    site.wait_for_map("snap", "stopped")
    snapshot.require_offline()
    assert "snap" in [event["object_name"] for event in site.show("lseventlog")]
    site.verify_without_cache(source)
    snapshot.require_offline()

    site.run("rmvdisk -wait ballast")
    site.start("startfcmap -prep snap", (source, snapshot))
    source.write(0, 20)
    snapshot.verify()


def test_a_damaged_map_block_is_mended_from_its_twin_and_never_used(site):
    source = site.make("source")
    snapshot = source.snapshot("snap", "-pool pool1")
    source.write(1, 2)

    def damage(twins):
        site.node.stop()
        with site.node.mdisk_files[1].open("r+b") as file:
            maps, pages = file.read(32 * MIB), {}
            for start in range(0, len(maps), 4096):
                stamp = maps[start + 16 : start + 24]
                if any(stamp) and stamp == maps[start + 4088 : start + 4096]:
                    pages.setdefault(maps[start + 16 : start + 32], []).append(start)
            assert len(pages) >= 2, "the thin map and the bitmap"
            for start in (start for starts in pages.values() for start in starts[twins]):
                file.seek(start + 56)
                file.write(bytes(byte ^ 0xFF for byte in maps[start + 56 : start + 120]))
        site.node.start()

    for twin in slice(0, 1), slice(1, 2):
        damage(twin)
        snapshot.verify()
    damage(slice(0, 2))
    with site.node.login(snapshot.lun) as session:
        for lba in 0, 2 * MIB // SECTOR:
            session.command(bytes(6))  # Takes the attention of the restart.
            assert session.command(struct.pack(">BxQI2x", 0x88, lba, 1), data_in=SECTOR).sense[0] in (2, 3, 4)
    source.fill()
    source.verify()


def test_bad_input_is_refused_with_the_reason(site):
    a, b = site.make("a"), site.make("b", fill=False)
    for name, mib in ("c", 4), ("large", 8):
        site.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size {mib} -unit mb")
    site.run("mkfcconsistgrp -name group")
    site.run("mkfcconsistgrp -name empty")
    site.run("mkfcmap -name ab -source a -target b -copyrate 0")
    site.run("mkfcmap -name bc -source b -target c -copyrate 0 -consistgrp group")
    site.refuses(
        {
            "mkfcmap -source a -target large": "CMMVC5924E",
            "mkfcmap -source a -target a": "CMMVC6303E",
            "mkfcmap -source a -target b": "already",
            "mkfcmap -source a -target missing": "missing",
            "mkfcmap -source a -target c -name ab": "CMMVC6035E",
            "mkfcmap -source a -target c -copyrate 151": "150",
            "mkfcmap -source a -target c -grainsize 128": "64",
            "startfcmap ab": "-prep",
            "startfcmap -prep bc": "startfcconsistgrp",
            "startfcconsistgrp -prep empty": "no mapping",
            "rmfcconsistgrp group": "-force",
            "mksnapshot -name b a": "CMMVC6035E",
            "rmsnapshot a": "not a snapshot",
        }
    )
    site.start("startfcmap -prep ab", (a, b))
    site.run("startfcconsistgrp -prep group")
    a.snapshot("snap")
    site.refuses(
        {
            "startfcmap -prep ab": "CMMVC5903E",
            "rmfcmap ab": "stop",
            "chfcmap -consistgrp group ab": "CMMVC5903E",
            "rmvdisk -removehostmappings a": "ab",
            "rmvdisk c": "bc",
            "shrinkvdisksize -size 1 -unit mb a": "ab",
            "expandvdisksize -size 1 -unit mb b": "FlashCopy",
            "rmsnapshot snap": "-force",
        }
    )
    c = Vdisk(site, "c", a.oracle)
    c.verify()


def test_a_cycle_is_refused(site):
    for name in "abc":
        site.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size 4 -unit mb")
    site.run("mkfcconsistgrp -name group")
    site.run("mkfcmap -source a -target b -consistgrp group")
    site.run("mkfcmap -source b -target c")
    site.refuses(
        {"mkfcmap -source c -target a": "cycle", "mkfcmap -source b -target a -consistgrp group": "one instant"}
    )
