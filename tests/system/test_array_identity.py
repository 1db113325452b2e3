"""The node knows which disk is which, finds new ones under load, and hands an imported one back unharmed."""

import hashlib
import os
import shutil

import pytest

from harness.array_fixtures import is_blank, verified_load
from harness.arrays import Array
from harness.system import BIN, KIB, MIB, output_of, run, wait_until


@pytest.fixture
def twin():
    """Another server, whose LUN 1 has the same WWID and size as the rig's."""
    with Array() as array:
        array.add_lun()
        yield array


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_paths_with_one_wwid_are_one_mdisk(make_rig):
    rig = make_rig(cables=3)
    first, second = rig.add_lun(64), rig.add_lun(96, cables=rig.cables[1:])
    rig.node.start()
    mdisks = [rig.mdisk(first), rig.mdisk(second)]
    assert len(rig.node.json("lsmdisk")) == 2
    assert [(each["path_count"], int(each["capacity"]) // MIB) for each in mdisks] == [("3", 64), ("2", 96)]
    assert "60000000000000000e00000000010001" in mdisks[0]["UID"].lower()
    assert is_blank(rig.array.files[first]), "an unmanaged mdisk was written"


@pytest.mark.parametrize("mode", ["vdisk_on", "import_image"])
def test_two_disks_that_claim_one_wwid_never_become_one_mdisk(twin, make_rig, mode):
    rig = make_rig(cables=1)
    lun = rig.add_lun()
    rig.paths.append(rig.relay.cable(twin).url(lun))
    rig.node.start()
    host_lun = getattr(rig, mode)(lun, "-cache none")
    for mdisk in rig.node.json("lsmdisk"):
        rig.node.svcctl("chmdisk -balancer round-robin", mdisk["name"])
    with verified_load(rig, host_lun) as load:
        load.wait_for(200)
    assert sorted(is_blank(array.files[lun]) for array in (rig.array, twin)) == [False, True]
    rig.node.svcctl("detectmdisk")
    assert sorted(mdisk["mode"] == "unmanaged" for mdisk in rig.node.json("lsmdisk")) == [False, True]


@pytest.mark.parametrize("contents", ["blank", "a copy, label and all"])
def test_a_cable_moved_to_a_twin_is_not_used(twin, make_rig, contents):
    rig = make_rig()
    lun = rig.add_lun()
    rig.node.start()
    host_lun, moved = rig.vdisk_on(lun, "-cache none"), rig.cables[0]
    rig.node.svcctl("chmdisk -balancer round-robin", rig.mdisk(lun)["name"])
    if contents != "blank":
        shutil.copyfile(rig.array.files[lun], twin.files[lun])
    before = sha256(twin.files[lun].read_bytes())
    with verified_load(rig, host_lun) as load:
        moved.cut()
        rig.wait_for_paths(lun, [moved], active=False)
        asked = moved.commands([0x12])
        moved.plug_into(twin)
        moved.mend()
        wait_until(lambda: moved.commands([0x12]) > asked, "the node to ask the twin who it is")
        load.wait_for(500)
        assert rig.path_state(lun, moved) != "active"
        moved.cut()
        moved.plug_into(rig.array)
        moved.mend()
        rig.wait_for_paths(lun)
    assert sha256(twin.files[lun].read_bytes()) == before


def test_detectmdisk_finds_a_new_lun_under_load_without_waiting_on_a_silent_path(make_rig):
    rig = make_rig(io_timeout="100s")
    good, silent = rig.cables
    lun = rig.add_lun(cables=[good])
    rig.add_lun(cables=[silent])
    rig.paths += [cable.url(3) for cable in rig.cables]
    rig.node.start()
    assert len(rig.node.json("lsmdisk")) == 2
    with verified_load(rig, rig.vdisk_on(lun)):
        silent.stall()
        new = rig.array.add_lun(48)
        # Waiting on the silent path would take the whole of io_timeout.
        wait_until(lambda: run_detectmdisk(rig, seconds=30) and rig.path_views(new), "the new LUN")
        assert rig.mdisk(new)["capacity"] == str(48 * MIB)
        silent.mend()
        wait_until(lambda: run_detectmdisk(rig, seconds=30) and rig.mdisk(new)["path_count"] == "2", "its other path")
        assert len(rig.node.json("lsmdisk")) == 3


def run_detectmdisk(rig, seconds):
    return output_of(run([BIN / "svcctl", "--socket", rig.node.socket, "detectmdisk"], seconds)) is not None


def test_an_array_is_reached_only_with_its_chap_secret_which_is_never_shown(make_rig):
    rig = make_rig()
    lun = rig.add_lun()
    rig.array.require_chap("node", "the-right-secret")
    for index, secret in enumerate(["the-right-secret", "the-wrong-secret"]):
        rig.paths[index] = rig.paths[index].replace("//", f"//node%{secret}@")
    rig.node.start()
    assert list(rig.path_views(lun)) == rig.cables[:1]
    assert "-secret" not in rig.node.log() + rig.node.svcctl("lsmdiskpath") + rig.node.svcctl("lseventlog")


def test_our_own_vdisks_are_never_taken_as_mdisks(node):
    lun = node.provision()
    node.config["backend"]["paths"].append(node.url(lun))
    node.restart()
    node.svcctl("detectmdisk")
    ourselves = wait_until(lambda: node.json("lshostcandidate"), "the node to knock at its own door")[0]
    node.svcctl("mkhost -name ourselves -iscsiname", ourselves["name"])
    node.svcctl("mkvdiskhostmap -force -host ourselves -scsi", lun, "vdisk0")
    wait_until(lambda: node.svcctl("detectmdisk") is not None and "own vdisk" in node.log(), "the refusal in the log")
    assert len(node.json("lsmdisk")) == 2


@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_an_imported_ext4_image_is_handed_back_with_the_same_checksum(make_rig, tmp_path, sector_bytes):
    rig = make_rig()
    lun = rig.add_lun(29, sector_bytes)  # Not a whole number of extents.
    file = rig.array.files[lun]
    (tmp_path / "letter").write_bytes(os.urandom(3 * MIB))
    output_of(run(["/sbin/mkfs.ext4", "-q", "-b", 4096, "-d", tmp_path, file]))
    original = file.read_bytes()
    rig.node.start()
    mdisk = rig.mdisk(lun)["name"]
    assert "ext4" in rig.node.refusal("mkmdiskgrp -name wrong -ext 16 -mdisk", mdisk)

    host_lun = rig.import_image(lun)
    assert (rig.mdisk(lun)["mode"], rig.node.vdisk()["capacity"]) == ("image", str(29 * MIB))
    rig.node.restart()
    with rig.node.login(host_lun) as host:
        host.block_size = 29 * MIB // host.block_count()
        step = 512 * KIB // host.block_size
        seen = b"".join(host.read(lba, step) for lba in range(0, host.block_count(), step))
        assert sha256(seen) == sha256(original)
        # The superblock is spoiled on the array, and put right only in the cache: handing back must drain it.
        host.write(0, os.urandom(64 * KIB), fua=True)
        assert file.read_bytes() != original
        host.write(0, original[: 64 * KIB])

    rig.node.svcctl("rmvdiskhostmap -host host0 vdisk0")
    rig.node.svcctl("rmvdisk vdisk0")
    assert rig.mdisk(lun)["mode"] == "unmanaged"
    assert sha256(file.read_bytes()) == sha256(original)
    output_of(run(["/sbin/e2fsck", "-fn", file]))
    assert not rig.array.registered_keys(lun)
    with rig.array.login(lun) as owner:
        owner.write(0, original[: 4 * KIB])
