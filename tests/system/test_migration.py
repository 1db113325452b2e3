"""Vdisks and extents move under verified writes, and what they leave is no longer needed."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.copy_fixtures import FAST, SLOW, Vdisk, destroy
from harness.oracle import SECTOR
from harness.system import MIB, wait_until


def migration(site):
    (row,) = site.show("lsmigrate")
    return row


def pause_under_way(site, name):
    """From the slowest rate, at which the migration cannot end while a loaded machine gets round to it."""
    wait_until(lambda: int(migration(site)["progress"]) > 0, "the migration to get going")
    site.run(f"pausemigrate {name}")
    assert migration(site)["status"] == "paused"


def finish(site, name):
    site.run(f"chmigrate -rate {FAST} {name}")
    site.run(f"resumemigrate -wait {name}")
    assert site.show("lsmigrate") == []


def wait_for_mode(site, mdisk, mode):
    wait_until(lambda: site.show(f"lsmdisk {mdisk}")["mode"] == mode, f"{mdisk} to be {mode}")


def test_a_vdisk_migrates_under_writes_and_a_kill_and_its_old_mdisk_is_destroyed(site):
    vdisk = site.make("v", mib=8)
    with vdisk.load() as load:
        assert site.run(f"migratevdisk -vdisk v -mdiskgrp pool1 -rate {SLOW}") == ""
        pause_under_way(site, "v")
        site.run("resumemigrate v")
        load.wait_for(50)
        load.expect_errors()
        site.crash()
    site.node.start()
    wait_until(lambda: migration(site)["status"] == "running", "the migration to go on")
    row = migration(site)
    assert (row["migrate_type"], row["migrate_target_mdisk_grp"]) == ("MDisk_Group_Migration", "1")
    site.run("migratevdisk -vdisk v -mdiskgrp pool1")  # Ansible repeats it until the pool has changed.
    assert vdisk.copies("copy_id", "mdisk_grp_name") == [("0", "pool0")]
    with vdisk.load():
        finish(site, "v")
    assert vdisk.view()["mdisk_grp_name"] == "pool1"
    site.run("rmmdiskgrp pool0")
    destroy(site.node.mdisk_files[0])
    site.verify_without_cache(vdisk)


def test_a_pause_outlasts_a_restart_and_a_cancel_gives_the_space_back(site):
    vdisk, free = site.make("v", mib=8), site.free_bytes("pool1")
    site.run(f"migratevdisk -vdisk v -mdiskgrp pool1 -rate {SLOW}")
    pause_under_way(site, "v")
    site.run(f"chmigrate -rate {FAST} v")
    site.node.restart()
    vdisk.verify()
    assert migration(site)["status"] == "paused"
    with ThreadPoolExecutor() as pool, vdisk.load():
        follower = pool.submit(site.node.refusal, f"chmigrate -rate {SLOW} -wait v")
        wait_until(lambda: migration(site)["rate"] == str(SLOW), "the follower's command")
        site.run("cancelmigrate v")
    assert "cancelled" in follower.result()
    assert (site.show("lsmigrate"), vdisk.extents(), site.free_bytes("pool1")) == ([], {"mdisk0": 1}, free)
    site.verify_without_cache(vdisk)
    site.run("migratevdisk -vdisk v -mdiskgrp pool1 -wait")
    assert vdisk.extents() == {"mdisk1": 1}


def test_extents_move_and_an_mdisk_is_drained_of_every_kind_of_vdisk(make_site):
    site = make_site(pools=1)
    thick, thin = site.make("thick", mib=40), site.make("thin", mib=8, options="-rsize 0% -autoexpand")
    snapshot = thin.snapshot("snap")
    thin.write(2, 4)
    site.run("addmdisk -mdisk mdisk1:mdisk2 pool0")
    with thick.load():
        site.run("migrateexts -source mdisk0 -target mdisk2 -exts 2 -vdisk thick -wait")
    assert thick.extents() == {"mdisk0": 1, "mdisk2": 2}

    site.refuses({"rmmdisk -mdisk mdisk0 pool0": "-force"})
    with thick.load() as thick_load, thin.load() as thin_load:
        site.run(f"rmmdisk -mdisk mdisk0 -force -rate {SLOW} pool0")
        assert {row["vdisk_name"] for row in site.show("lsmigrate")} == {"thick", "thin", "snap"}
        site.run("mkvdisk -name late -mdiskgrp pool0 -size 64 -unit mb")
        thick_load.expect_errors()
        thin_load.expect_errors()
        site.crash(lose_memory=True)
    site.node.start()
    with thick.load(), thin.load():
        site.run(f"rmmdisk -mdisk mdisk0 -force -rate {FAST} -wait pool0")
    assert site.show("lsmdisk mdisk0")["mode"] == "unmanaged"
    destroy(site.node.mdisk_files[0])
    site.verify_without_cache(thick, thin, snapshot)


def test_an_image_becomes_striped_and_an_image_again(make_site):
    site = make_site(pools=1, mdisks=1)
    files = [site.node.add_mdisk_file(8) for _ in range(2)]
    files[1].write_bytes(os.urandom(8 * MIB))  # Space that was never written must arrive as zeros.
    site.node.wait_for_mdisks(3)
    site.run("mkvdisk -name v -mdiskgrp pool0 -vtype image -mdisk mdisk1")
    vdisk = Vdisk(site, "v")
    vdisk.write(0, 6)
    with vdisk.load(unmap=0):
        site.run(f"migratevdisk -vdisk v -mdiskgrp pool0 -rate {FAST} -wait")
    assert vdisk.view()["type"] == "striped"
    wait_for_mode(site, "mdisk1", "unmanaged")
    destroy(files[0])

    site.run("migratetoimage -vdisk v -mdisk mdisk2 -mdiskgrp pool0 -rate 1")
    assert "not its only copy" in site.node.refusal("rmvdisk -force v")
    with vdisk.load(unmap=0):
        site.run(f"chmigrate -rate {FAST} -wait v")
    assert (vdisk.view()["type"], vdisk.extents()) == ("image", {"mdisk2": 1})
    vdisk.verify()
    with closing(vdisk.connect()) as disk:
        contents = b"".join(disk.read(lba, MIB // SECTOR) for lba in range(0, vdisk.oracle.sectors, MIB // SECTOR))
    site.run("rmvdisk -force v")
    assert files[1].read_bytes() == contents


def test_bad_input_is_refused_with_the_reason(site):
    site.node.add_mdisk_file(8)
    site.node.wait_for_mdisks(4)
    site.make("v", mib=32, fill=False)
    site.run(f"mkvdisk -name ballast -mdiskgrp pool1 -unit b -size {site.free_bytes('pool1') - 16 * MIB}")
    site.refuses(
        {
            "migratevdisk -vdisk v -mdiskgrp pool0": "CMMVC6430E",
            "migratevdisk -vdisk v -mdiskgrp pool1": "CMMVC5860E",
            "migratevdisk -vdisk v -mdiskgrp pool1 -copy 1": "CMMVC6353E",
            "migrateexts -vdisk v -source mdisk0 -target mdisk0 -exts 1": "same",
            "migrateexts -vdisk v -source mdisk0 -target mdisk1 -exts 1": "migratevdisk",
            "migrateexts -vdisk v -source mdisk0 -target mdisk2 -exts 1": "managed",
            "migratetoimage -vdisk v -mdisk mdisk3 -mdiskgrp pool0": "8.00MB",
            "migratetoimage -vdisk v -mdisk mdisk1 -mdiskgrp pool0": "mdisk1",
            "rmmdisk -mdisk mdisk0 -force pool0": "CMMVC5860E",
            "pausemigrate v": "not migrating",
            "cancelmigrate v": "not migrating",
        }
    )
    site.run("addmdisk -mdisk mdisk2 pool0")
    site.refuses({"migrateexts -vdisk v -source mdisk0 -target mdisk2 -exts 3": "2 extents"})
    site.run("migrateexts -vdisk v -source mdisk0 -target mdisk2 -rate 0")
    site.refuses({"rmmdisk -mdisk mdisk2 -force pool0": "moving onto"})
    site.run("cancelmigrate v")
    site.run("rmvdisk -wait ballast")
    site.run("migratevdisk -vdisk v -mdiskgrp pool1 -rate 0")
    site.refuses(
        {
            "addvdiskcopy -mdiskgrp pool1 v": "migrat",
            "shrinkvdisksize -size 1 -unit mb v": "migrat",
            "rmmdiskgrp pool1": "vdisk",
        }
    )
