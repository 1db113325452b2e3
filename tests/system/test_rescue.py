"""A single node loses its state_dir, and a blank one rebuilds the system from the mdisks."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.copy_fixtures import FAST, Site, Vdisk
from harness.remote_fixtures import require_write_protected, wait_for_state
from harness.rescue import (
    AREA,
    TAG_BYTES,
    Copy,
    findings,
    flip,
    long_ports,
    make_blank,
    raise_version,
    recover,
    wait_for_copies,
)
from harness.system import BIN, output_of, run, wait_until

LISTINGS = "lsmdiskgrp", "lshost", "lshostvdiskmap", "lsfcmap", "lsthrottle", "lsuser"


def identity(node):
    vdisks = [(row["id"], row["name"], row["vdisk_UID"], row["capacity"]) for row in node.json("lsvdisk")]
    names = [[row.get("name") or row["throttle_name"] for row in node.json(listing)] for listing in LISTINGS]
    return node.target_name(), vdisks, names


def statuses(node):
    return {row["name"]: row["status"] for row in node.json("lsvdisk")}


def events(node):
    return [row["event_id"] for row in node.json("lseventlog")]


def stop_and_forget(site, copies=2):
    """After a clean stop, a recovery need not wait to see whether the system is alive."""
    wait_for_copies(site.node, copies)
    site.node.stop()
    make_blank(site.node)
    return [Copy(file) for file in site.node.mdisk_files]


def test_vdisks_of_every_kind_outlive_the_loss_of_everything(make_site):
    site = make_site()
    node = site.node
    node.add_mdisk_file(4)
    site.run("detectmdisk")
    site.run("mkvdisk -name image -mdiskgrp pool0 -vtype image -mdisk mdisk3")
    Vdisk(site, "image").fill()
    site.make("gone")
    site.run("rmvdisk -force gone")
    site.vdisks.pop()
    thick = site.make("thick")  # In the extent of the one that has gone.
    thin = site.make("thin", mib=24, options="-rsize 0% -autoexpand")
    assert sum(thin.extents().values()) > 1
    thick.snapshot("snap")
    thick.write(1, 2)
    site.make("migrant")
    site.run(f"migratevdisk -vdisk migrant -mdiskgrp pool1 -rate {FAST} -wait")
    moved = site.make("moved", pool="pool1")
    site.run("addmdisk -mdisk mdisk2 pool1")
    site.run("migrateexts -source mdisk1 -target mdisk2 -exts 1 -vdisk moved -wait")
    moved.fill()
    site.run("mkthrottle -type vdisk -iops 100000 -vdisk thick")
    node.svcctl("mkuser -name alice -usergrp Monitor -password", "correct horse battery")
    before = identity(node)
    with thick.load() as load, thin.load() as other:
        load.expect_errors()
        other.expect_errors()
        site.crash(lose_memory=True)
    make_blank(node)

    node.start()
    found = node.json("recoversystem")
    assert (found["vdisk_count"], found["offline_vdisk_count"], findings(found, "doubt")) == ("6", "0", [])
    assert found["cache"].startswith("lost")
    assert node.json("lsvdisk") == []
    recover(node)
    assert identity(node) == before
    assert {"1002", "1016"} <= set(events(node))
    site.make("new")
    site.verify_without_cache(*site.vdisks)


def test_a_stale_copy_stays_stale_and_a_dead_mdisk_blocks_no_change(cabled_site):
    site, (stale, current) = cabled_site
    node = site.node
    mirror = site.make("mirror", options="-cache none")
    site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {FAST} -wait mirror")
    site.run("chvdisk -syncrate 0 mirror")
    wait_for_copies(node, 2)
    stale.cut()
    mirror.write(0, 2)
    later = site.make("later", pool="pool1")
    node.stop()
    make_blank(node)

    # Alone, the array that was away has an old copy, which says that both copies of the mirror are good.
    stale.mend()
    current.cut()
    node.start()
    node.wait_for_mdisks(1)
    found = node.json("recoversystem")
    assert (found["vdisk_count"], found["offline_vdisk_count"]) == ("1", "1")
    assert "is missing" in findings(found, "doubt")[0]

    current.mend()
    node.wait_for_mdisks(2)
    assert findings(recover(node), "doubt") == []
    assert mirror.copies("sync", "primary") == [("no", "yes"), ("yes", "no")]
    mirror.verify()
    later.verify()


def test_a_stalled_array_holds_up_no_write_to_another(make_rig):
    rig = make_rig(io_timeout="100s", no_path_timeout="100s")
    for cable in rig.cables:
        rig.add_lun(cables=[cable])
    rig.node.start()
    rig.node.wait_for_mdisks(2)
    site = Site(rig.node, [rig.mdisk(lun)["name"] for lun in rig.array.files])
    wait_for_copies(site.node, 2)
    rig.cables[0].stall()
    site.make("v", pool="pool1").verify()
    assert [row["status"] for row in site.show("lsconfigcopy")].count("writing") >= 1
    rig.cables[0].mend()
    wait_for_copies(site.node, 2)


def test_no_write_reaches_an_mdisk_before_the_change_that_it_rests_on(make_rig):
    rig = make_rig(cables=1, io_timeout="100s", no_path_timeout="100s")
    rig.add_lun()
    rig.node.start()
    rig.node.wait_for_mdisks(1)
    site, (cable,) = Site(rig.node, ["mdisk0"]), rig.cables
    vdisk = site.make("v")
    wait_for_copies(site.node, 1)
    cable.stall()
    site.run("chvdisk -weight 7 v")
    before = int(site.show("lsmdisk mdisk0")["requests"])
    with vdisk.connect() as disk:
        vdisk.oracle.write(disk, 0, 8)
        sector = disk.read(0, 1)
        with ThreadPoolExecutor() as host:
            flush = host.submit(vdisk.oracle.flush, disk)
            for weight in range(8, 28):
                site.run(f"chvdisk -weight {weight} v")
            during = int(site.show("lsmdisk mdisk0")["requests"])
            cable.mend()
            flush.result()
    assert during == before
    assert rig.array.holds(sector)


def test_a_primary_that_had_become_the_secondary_comes_back_as_that(sites):
    master, aux = sites.replicate("r")
    sites.near.run("switchrcrelationship -primary aux r")
    wait_for_state(sites.far, "r", "consistent_synchronized")
    aux.write(0, 1)
    stop_and_forget(sites.near, copies=len(sites.near.show("lsmdiskgrp")))
    aux.write(2, 1)
    sites.near.node.start()
    recover(sites.near.node)
    require_write_protected(master)
    sites.wait_until_connected()
    assert wait_for_state(sites.near, "r", "consistent_synchronized")["primary"] == "aux"
    master.verify()


def test_what_an_image_may_have_made_stale_unrecorded_waits_for_recovervdisk(make_site):
    site = make_site(pools=1, mdisk_mib=128)
    for number, name in enumerate(["mirrored", "source"], start=3):
        site.node.add_mdisk_file(2)
        site.node.wait_for_mdisks(number + 1)
        site.run(f"mkvdisk -name {name} -mdiskgrp pool0 -vtype image -mdisk mdisk{number}")
    site.run(f"addvdiskcopy -mdiskgrp pool0 -syncrate {FAST} -wait mirrored")
    site.run("mksnapshot -name snap source")
    stop_and_forget(site, copies=1)
    site.node.start()
    recover(site.node)
    assert statuses(site.node) == {"mirrored": "offline", "source": "online", "snap": "offline"}


def test_surviving_cache_memory_is_taken_up(cabled_site):
    site, (cable, _) = cabled_site
    node = site.node
    vdisk = site.make("v")
    cable.stall()
    with vdisk.connect() as disk:
        vdisk.oracle.write(disk, 0, 256)
    site.crash()
    cable.cut()
    cable.mend()
    make_blank(node, lose_memory=False)
    node.start()
    node.wait_for_mdisks(2)
    assert recover(node)["cache"].startswith("kept")
    assert "1002" not in events(node)
    site.verify_without_cache(vdisk)


def test_a_lost_cache_with_a_ups_keeps_cached_vdisks_offline(make_site):
    site = make_site(ups=True)
    cached, uncached = site.make("cached"), site.make("uncached", options="-cache none")
    site.node.restart()
    site.crash(lose_memory=True)
    make_blank(site.node)
    site.node.start()
    assert [line.split(":")[0] for line in findings(recover(site.node), "offline_vdisk")] == ["cached"]
    cached.require_offline()
    uncached.verify()
    site.run("recovervdisk cached")
    cached.verify()


def test_the_log_wraps_through_both_slots_and_a_damaged_copy_is_passed_over(site):
    vdisk = site.make("v")
    site.run(f"mkhost -name big -iscsiname {long_ports()}")
    copy = Copy(site.node.mdisk_files[0])
    starts = []
    while len(starts) < 3:
        for _ in range(25):
            site.run(f"chhost -chapsecret {os.urandom(8).hex()} big")
        wait_for_copies(site.node, 2)
        if starts[-1:] != copy.frames()[:1]:
            starts.append(copy.frames()[0])
    site.run("chvdisk -name w -weight 149 v")
    vdisk.name = "w"
    first, second, _ = stop_and_forget(site)
    flip(first.file, first.frames()[0] + TAG_BYTES + 20)
    site.node.start()
    report = recover(site.node)
    assert (findings(report, "doubt"), report["cache"][:5]) == ([], "empty")
    assert str(first.file) in findings(report, "passed_over")[0]
    assert str(second.file) in report["source"]
    assert (vdisk.view()["weight"], "1002" in events(site.node)) == ("149", False)
    vdisk.verify()


def test_a_newer_copy_wins_over_an_older_one(site):
    site.make("old")
    wait_for_copies(site.node, 2)
    outdated = Copy(site.node.mdisk_files[0]).whole()
    site.run("rmvdisk -force old")
    new = site.make("new")
    stop_and_forget(site)[0].replace(outdated)
    site.node.start()
    recover(site.node)
    assert statuses(site.node) == {"new": "online"}
    new.verify()


@pytest.mark.parametrize("harm", ["the last entry", "the head", "the whole area"])
def test_a_copy_that_may_hide_news_keeps_every_vdisk_offline(site, harm):
    old = site.make("old")
    wait_for_copies(site.node, 2)
    outdated = Copy(site.node.mdisk_files[0]).whole()
    site.run("chvdisk -weight 7 old")
    first, second, _ = stop_and_forget(site)
    first.replace(outdated)
    if harm == "the whole area":
        second.replace()
    else:
        flip(second.file, second.frames()[-1] + TAG_BYTES + 20 if harm == "the last entry" else AREA + 40)
    site.node.start()
    assert str(second.file) in site.node.refusal("recoversystem -execute")
    recover(site.node, "-force")
    old.require_offline()
    assert "1003" in events(site.node)
    site.run("recovervdisk old")
    old.verify()


def test_a_newer_format_is_refused(site, tmp_path):
    site.run(f"backupconfig -file {tmp_path}/backup")
    first, *_ = stop_and_forget(site)
    site.node.start()
    raise_version(tmp_path / "backup", 0)
    assert "newer svcnode" in site.node.refusal(f"recoversystem -file {tmp_path}/backup")
    raise_version(first.file, AREA)
    assert "newer svcnode" in site.node.refusal("recoversystem -execute -force")


def test_a_backup_stands_in_for_lost_copies_and_never_overrides_newer_ones(site, tmp_path):
    node = site.node
    first = site.make("first")
    output_of(run(["env", "-C", tmp_path, BIN / "svcctl", "--socket", node.socket, "backupconfig", "-file", "old"]))
    second = site.make("second")
    assert str(node.state_dir / "config.backup") in site.run("backupconfig")
    new = shutil.copy(node.state_dir / "config.backup", tmp_path / "new")
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    assert "not a backup" in node.refusal("backupconfig -file", node.config_file)
    assert "cannot write" in node.refusal("backupconfig -file", tmp_path / "no/such/folder")
    copies = stop_and_forget(site)[:2]

    node.start()
    found = node.json(f"recoversystem -file {tmp_path}/old")
    assert (found["backup"], found["vdisk_count"], findings(found, "doubt")) == ("outdated, and not used", "2", [])
    assert "not a backup" in node.refusal("recoversystem -file", node.config_file)
    os.truncate(shutil.copy(new, tmp_path / "short"), new.stat().st_size - 1)
    assert "damaged" in node.refusal(f"recoversystem -file {tmp_path}/short")

    # The heads alone can tell a backup that is current from one that is not.
    for copy in copies:
        flip(copy.file, copy.frames()[0] + TAG_BYTES + 20)
    assert "-file" in node.refusal("recoversystem")
    assert "outdated" in node.refusal(f"recoversystem -execute -file {tmp_path}/old")
    found = node.json(f"recoversystem -file {new}")
    assert (found["backup"], findings(found, "doubt")) == ("used", [])

    for copy in copies:
        copy.replace()
    assert "outdated" in node.refusal(f"recoversystem -execute -file {new}")
    recover(node, f"-force -file {new}")
    for vdisk in first, second:
        vdisk.require_offline()
        site.run(f"recovervdisk {vdisk.name}")
        vdisk.verify()


def test_a_living_system_and_a_node_that_is_not_blank_are_refused(site, make_node):
    assert "empty state_dir" in site.node.refusal("recoversystem")
    other = make_node(mdisks=0, paths=[str(file) for file in site.node.mdisk_files])
    assert "alive" in other.refusal("recoversystem -execute -force")
    assert "label" in make_node().refusal("recoversystem")
    site.make("v").verify()


def test_the_old_state_dir_cannot_start_once_the_system_has_been_recovered(site, tmp_path):
    node = site.node
    vdisk = site.make("v")
    node.stop()
    shutil.move(node.state_dir, tmp_path / "old")
    node.start()
    recover(node)
    vdisk.fill()
    node.stop()
    shutil.move(node.state_dir, tmp_path / "new")
    shutil.move(tmp_path / "old", node.state_dir)
    node.spawn()
    assert node.wait_for_exit() == 1
    assert "newer configuration" in node.log().splitlines()[-1]
    make_blank(node)
    shutil.move(tmp_path / "new", node.state_dir)
    node.start()
    vdisk.verify()


def test_a_recovery_that_is_cut_short_goes_on_or_can_be_repeated(site):
    node = site.node
    vdisk = site.make("v")
    before = identity(node)
    stop_and_forget(site)
    node.start()
    site.run("recoversystem -execute")
    node.kill()  # Before, during or after its restart.
    node.start()
    assert identity(node) == before
    stop_and_forget(site)
    node.start()
    recover(node)
    assert identity(node) == before
    vdisk.verify()
    assert len(list(node.memory_dir.iterdir())) == 1


def test_one_of_several_systems_is_chosen(site, make_site):
    other = make_site(pools=1)
    wanted = site.show("lssystem")["id"]
    stop_and_forget(site)
    site.node.config["backend"]["paths"].append(str(other.node.mdisk_files[0]))
    site.node.start()
    assert wanted in site.node.refusal("recoversystem")
    assert recover(site.node, f"-system {wanted.lower()}")["mdisk_grp_count"] == "2"


def test_three_mdisks_hold_a_copy_and_one_that_leaves_keeps_no_secret(make_site):
    site = make_site(mdisks=4, pools=1)
    site.run("addmdisk -mdisk mdisk1:mdisk2 pool0")
    site.run("mkmdiskgrp -name pool1 -ext 16 -mdisk mdisk3")
    wait_for_copies(site.node, 3)
    assert {row["mdisk_name"] for row in site.show("lsconfigcopy")} == {"mdisk0", "mdisk1", "mdisk3"}
    site.run("chhost -chapsecret hunter2hunter2 host0")
    wait_for_copies(site.node, 3)
    leaver = Copy(site.node.mdisk_files[1])
    assert b"hunter2" in leaver.whole()
    site.run("rmmdisk -mdisk mdisk1 pool0")
    wait_until(lambda: not any(leaver.whole()), "the copy to be erased")
    wait_for_copies(site.node, 3)
