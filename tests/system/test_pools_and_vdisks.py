"""Mdisks, pools and vdisks through their lives, and through restarts of the node."""

import hashlib
import resource
import signal

import pytest

from harness.iscsi import HOST_IQN, ScsiError
from harness.system import MIB, output_of, run, wait_until

LISTINGS = ["lsnode", "lsmdisk", "lsmdiskgrp", "lsvdiskextent", "lshost", "lshostvdiskmap", "lshostcluster"]
CAPACITY_CHANGED = (6, 0x2A, 0x09)


def configuration(node):
    return {name: node.json(f"{name} -bytes") for name in LISTINGS}


def free_mib(node):
    return int(node.json("lsmdiskgrp -bytes pool0")["free_capacity"]) // MIB


def checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def alerts(node):
    return [row["description"] for row in node.json("lseventlog -message no -fixed no")]


def import_image(node, mdisk="mdisk0"):
    node.svcctl("mkmdiskgrp -name images -ext 16")
    node.svcctl("mkvdisk -name image -mdiskgrp images -vtype image -mdisk", mdisk)
    node.svcctl("mkhost -name host0 -iscsiname", HOST_IQN)
    node.svcctl("mkvdiskhostmap -host host0 image")


def test_the_configuration_outlasts_a_kill(node):
    node.provision("a", options="-cache none -blocksize 4096 -weight 7")
    node.provision("b")
    node.svcctl("expandvdisksize -size 20 a")
    node.svcctl("chmdisk -name fast -balancer round-robin -merge off -queuedepth 8 -actuators 2 -inject 3 mdisk1")
    node.svcctl("chmdiskgrp -name renamed pool0")
    node.svcctl("mkhostcluster -host host0")
    before = configuration(node), node.vdisk("a")
    node.kill()
    node.start()
    assert (configuration(node), node.vdisk("a")) == before
    assert [before[1][field] for field in ["cache", "block_size", "weight"]] == ["none", "4096", "7"]
    tuning = node.json("lsmdisk fast")
    fields = ["balancer", "merge", "queue_depth", "actuators", "inject"]
    assert [tuning[field] for field in fields] == ["round-robin", "off", "8", "2", "3"]


def test_a_command_that_cannot_be_stored_changes_nothing(make_node):
    node = make_node(mdisks=3)
    node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0")
    lun = node.provision("v")
    # Labels must lie below the limit on size, and the end of the database's log at it.
    while (log_bytes := (node.state_dir / "config.db-wal").stat().st_size) < MIB:
        node.svcctl("chvdisk -weight 2 v")
        node.svcctl("chvdisk -weight 1 v")
    before = configuration(node)
    unlimited = resource.prlimit(node.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (log_bytes, unlimited[1]))
    for command in ["mkvdisk -mdiskgrp pool0 -size 1", "expandvdisksize -size 16 v", "rmvdisk -force v"]:
        assert "config.db" in node.refusal(command)
    for command in ["mkmdiskgrp -ext 16 -mdisk 1:2 -force", "rmhost -force host0", "chvdisk -cache none v"]:
        assert "config.db" in node.refusal(command)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, unlimited)
    assert configuration(node) == before
    with node.login(lun) as session:
        session.write(0, b"x" * 512)
    node.restart()
    assert configuration(node) == before
    node.svcctl("addmdisk -mdisk mdisk1:mdisk2 pool0")


def test_a_vdisk_is_striped_and_grows_under_its_host(node):
    with node.login(node.provision("v", mib=64)) as session:
        assert [row["number_extents"] for row in node.json("lsvdiskextent v")] == ["2", "2"]
        session.write(64 * 2048 - 1, b"e" * 512)
        node.svcctl("expandvdisksize -size 1049088 -unit b v")
        assert session.read(64 * 2048 - 1, 2) == b"e" * 512 + bytes(512)
        assert CAPACITY_CHANGED in session.attentions
        assert session.block_count() == 65 * 2048 + 1


def test_a_removed_vdisks_space_is_reused_and_shows_nothing_of_it(make_node):
    node = make_node(mdisks=1, mdisk_mib=64)
    with node.login(node.provision("old", mib=48)) as session:
        assert free_mib(node) == 0
        session.write(0, b"o" * MIB, fua=True)
        session.write(2048, b"d" * MIB)
    node.svcctl("rmvdisk -force old")
    assert free_mib(node) == 48
    lun = node.provision("new", mib=48)
    node.kill()
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 2048) + session.read(2048, 2048) == bytes(2 * MIB)


def test_turning_the_cache_off_drains_it(node):
    lun = node.provision("v")
    with node.login(lun) as session:
        session.write(0, b"c" * 4096)
        node.svcctl("chvdisk -cache none v")
        assert node.vdisk("v")["fast_write_state"] == "empty"
        session.write(8, b"n" * 4096)
    node.kill()
    node.lose_memory()
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 16) == b"c" * 4096 + b"n" * 4096


def test_a_file_system_or_another_systems_label_needs_force(make_node):
    first = make_node(mdisks=2, mdisk_mib=32)
    output_of(run(["/sbin/mkfs.ext4", "-q", first.mdisk_files[1]]))
    before = [checksum(file) for file in first.mdisk_files]
    assert "ext4" in first.refusal("mkmdiskgrp -ext 16 -mdisk mdisk0:mdisk1")
    assert [checksum(file) for file in first.mdisk_files] == before
    assert first.json("lsmdiskgrp") == []
    first.svcctl("mkmdiskgrp -ext 16 -mdisk mdisk0:mdisk1 -force")
    first.svcctl("rmmdisk -mdisk mdisk1 mdiskgrp0")
    first.stop()

    second = make_node(mdisks=0, paths=[str(file) for file in first.mdisk_files])
    assert "another system" in second.refusal("mkmdiskgrp -ext 16 -mdisk mdisk0")
    second.svcctl("mkmdiskgrp -ext 16 -mdisk mdisk1")


def test_only_an_mdisk_without_data_leaves_its_pool(node):
    node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0")
    node.provision("v")
    node.svcctl("addmdisk -mdisk mdisk1 pool0")
    assert "have to move" in node.refusal("rmmdisk -mdisk mdisk1:mdisk0 -force pool0")
    assert "named twice" in node.refusal("rmmdisk -mdisk mdisk1:1 pool0")
    node.svcctl("rmmdisk -mdisk mdisk1 pool0")
    assert [row["mode"] for row in node.json("lsmdisk")] == ["managed", "unmanaged"]
    assert "too little" in node.refusal("mkmdiskgrp -ext 256 -mdisk mdisk1")


def test_detectmdisk_finds_new_disks_and_keeps_the_names_of_old_ones(node):
    node.provision()
    node.add_mdisk_file(32).rename(node.directory / "a first in order.img")
    node.wait_for_mdisks(3)
    node.restart()
    assert [row["capacity"] for row in node.json("lsmdisk")] == ["256.0MB", "256.0MB", "32.0MB"]
    assert node.json("lsmdiskpath mdisk2")[0]["state"] == "active"
    (node.directory / "a first in order.img").unlink()
    node.restart()
    node.svcctl("detectmdisk")
    assert [row["name"] for row in node.json("lsmdisk")] == ["mdisk0", "mdisk1"]


def test_an_absent_mdisk_leaves_its_vdisks_offline_until_it_returns(node):
    lun = node.provision("v")
    with node.login(lun) as session:
        session.write(0, b"k" * 4096)
    node.kill()
    node.config["backend"].update(probe_interval="50ms", no_path_timeout="100ms")
    hidden = [file.rename(file.with_suffix(".away")) for file in node.mdisk_files]
    node.start()
    node.svcctl("detectmdisk")
    assert (node.vdisk("v")["status"], node.json("lsmdiskgrp pool0")["status"]) == ("offline", "offline")
    assert alerts(node)

    node.stop()  # The cache cannot be drained, so it is saved.
    assert list(node.memory_dir.iterdir()) == []
    node.start()
    with node.login(lun) as session:
        with pytest.raises(ScsiError):
            session.test_unit_ready()
        for file in hidden:
            file.rename(file.with_suffix(".img"))
        wait_until(lambda: node.vdisk("v")["status"] == "online", "the vdisk to return")
        assert session.read(0, 8) == b"k" * 4096
    wait_until(lambda: not alerts(node), "the alerts to clear")


def test_a_copy_of_an_mdisk_is_used_only_once_it_is_accepted(make_node):
    node = make_node(mdisks=1, mdisk_mib=32)
    (file,) = node.mdisk_files
    with node.login(node.provision("v", mib=1)) as session:
        session.write(0, b"m" * 512)
    node.stop()
    original = file.rename(file.with_suffix(".original"))
    node.start()
    assert "no disk has its label" in node.refusal("chmdisk -acceptcopy mdisk0")
    node.stop()
    output_of(run(["cp", original, file]))
    node.start()
    assert "-acceptcopy" in node.json("lsmdisk mdisk0")["offline_reason"]
    node.svcctl("chmdisk -acceptcopy mdisk0")
    node.restart()
    with node.login() as session:
        assert session.read(0, 1) == b"m" * 512


def test_an_image_is_served_and_handed_back_byte_for_byte(make_node):
    node = make_node(mdisks=1, mdisk_mib=32)
    (file,) = node.mdisk_files
    output_of(run(["/sbin/mkfs.ext4", "-q", file]))
    expected = bytearray(file.read_bytes())
    import_image(node)
    assert "image mode" in node.refusal("expandvdisksize -size 1 image")
    assert "rmvdisk" in node.refusal("rmmdiskgrp -force images")
    node.restart()
    with node.login() as session:
        assert session.block_count() * 512 == len(expected)
        assert session.read(0, 2048) == expected[:MIB]
        expected[-512:] = b"z" * 512
        session.write(len(expected) // 512 - 1, b"z" * 512)
        node.svcctl("rmvdisk -force image")
    assert file.read_bytes() == expected
    assert node.json("lsmdisk mdisk0")["mode"] == "unmanaged"


def test_an_image_with_writes_that_cannot_land_is_kept_unless_discarded(make_node):
    node = make_node(mdisks=1, mdisk_mib=32)
    import_image(node)
    with node.login() as session:
        session.write(0, b"w" * 512)
    node.kill()
    node.mdisk_files[0].unlink()
    node.config["backend"].update(no_path_timeout="100ms")
    node.start()
    assert node.vdisk("image")["fast_write_state"] == "not_empty"
    assert "-discardimage" in node.refusal("rmvdisk -force image")
    assert len(node.json("lsvdiskhostmap image")) == 1
    node.svcctl("rmvdisk -force -discardimage image")


def test_an_image_that_lost_writes_is_not_handed_back_as_whole(make_node):
    node = make_node(ups=True, mdisks=1, mdisk_mib=4)
    import_image(node)
    node.kill()
    node.lose_memory()
    node.start()
    assert "recovervdisk" in node.refusal("rmvdisk -force image")
    node.svcctl("recovervdisk image")
    node.svcctl("rmvdisk -force image")


@pytest.mark.parametrize("ups", [False, True])
def test_losing_the_caches_memory_is_never_silent(make_node, ups):
    node = make_node(ups=ups)
    lun = node.provision("v")
    node.provision("uncached", options="-cache none")
    node.kill()
    node.lose_memory()
    node.config["cache"]["ups"] = not ups  # Today's setting does not change yesterday's promise.
    node.start()
    assert any("memory was lost" in alert for alert in alerts(node))
    node.restart()
    (loss,) = node.json("lseventlog -fixed no -count 1 -filtervalue event_id=1002")
    node.svcctl("cheventlog -fix", loss["sequence_number"])
    node.kill()
    node.start()
    assert node.vdisk("uncached")["status"] == "online"
    view = node.vdisk("v")
    assert (view["status"], view["fast_write_state"]) == (("offline", "corrupt") if ups else ("online", "empty"))
    node.svcctl("recovervdisk v")
    assert alerts(node) == []
    with node.login(lun) as session:
        session.read(0, 1)


def test_sigpwr_saves_the_cache_and_a_new_memory_dir_does_not_lose_it(make_node):
    node = make_node(ups=True)
    lun = node.provision("v")
    with node.login(lun) as session:
        session.write(0, b"p" * 4096)
        node.stop(signal.SIGPWR)
    node.lose_memory()
    node.start()
    with node.login(lun) as session:
        session.write(8, b"q" * 4096)
    node.kill()
    (node.memory_dir / "moved").mkdir()
    node.config["cache"]["memory_dir"] = str(node.memory_dir / "moved")
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 16) == b"p" * 4096 + b"q" * 4096
