"""Commands and signals while hosts are busy, and while the back end is sick."""

import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.array_fixtures import SMALL_COMMANDS
from harness.oracle import SECTOR, Oracle
from harness.system import MIB, wait_until
from harness.workload import Workload

MIB_SECTORS = MIB // SECTOR


def load_on(node, lun, oracle, seed=0):
    return Workload(lambda: node.login(lun), oracle, seed=seed, threads=2, mix=SMALL_COMMANDS)


def test_a_busy_vdisk_is_changed_in_every_way_and_its_host_sees_no_error(make_node):
    node = make_node(cache_mib=8, mdisk_mib=64)
    lun = node.provision("v", mib=1)
    oracle = Oracle(MIB_SECTORS)
    with load_on(node, lun, oracle) as load:
        node.add_mdisk_file(64)
        node.wait_for_mdisks(3)
        for command in [
            "chvdisk -cache none v",
            "addmdisk -mdisk mdisk2 pool0",
            "chvdisk -cache readwrite -weight 3 v",
            "chmdisk -merge off -queuedepth 1 -actuators 2 mdisk0",
            "mkhostcluster -name c -host host0",
            "rmmdisk -mdisk mdisk2 pool0",
            "expandvdisksize -size 17 v",
        ]:
            load.wait_for(30)
            node.svcctl(command)
        oracle.grow(17 * MIB_SECTORS)
        load.wait_for(100)
    node.restart()
    with node.login(lun) as session:
        oracle.verify(session)


def test_a_busy_vdisks_only_extent_goes_to_the_next_with_nothing_of_it_left(make_node):
    node = make_node(cache_mib=8, mdisks=1, mdisk_mib=32)
    for number in range(1, 7):
        lun = node.provision("v", mib=2, options="-cache none" if number % 3 == 0 else "")
        oracle = Oracle(2 * MIB_SECTORS, vdisk=number)
        with load_on(node, lun, oracle, seed=number) as load:
            load.wait_for(100)
            load.expect_errors()
            node.svcctl("rmvdiskhostmap -host host0 v")
        node.svcctl("mkvdiskhostmap -host host0 v")
        with node.login(lun) as session:
            oracle.verify(session)
        with load_on(node, lun, oracle, seed=-number) as load:
            load.wait_for(100)
            load.expect_errors()
            node.svcctl("rmvdisk -force v")


def test_an_image_that_is_handed_back_under_load_has_every_acknowledged_write(make_node):
    node = make_node(cache_mib=8, mdisks=1, mdisk_mib=4)
    node.svcctl("mkmdiskgrp -name pool0 -ext 16")
    as_image = "-vtype image -mdisk mdisk0"
    oracle = Oracle(4 * MIB_SECTORS)
    with load_on(node, node.provision("image", mib=4, options=as_image), oracle) as load:
        load.wait_for(200)
        load.expect_errors()
        node.svcctl("rmvdisk -force image")
    node.kill()
    node.lose_memory()
    node.start()
    with node.login(node.provision("again", mib=4, options=as_image)) as session:
        oracle.verify(session)


def dirty_behind_a_stalled_cable(rig):
    lun = rig.add_lun(64)
    rig.node.start()
    host_lun = rig.vdisk_on(lun)
    with rig.node.login(host_lun) as session:
        session.read(0, 8)  # Brings the vdisk's map in.
        rig.cables[0].stall()
        session.write(0, b"d" * 4096)


def assert_the_write_is_back(rig):
    rig.mend_all()
    rig.node.start()
    wait_until(lambda: rig.node.vdisk()["status"] == "online", "the vdisk")
    with rig.node.login() as session:
        assert session.read(0, 8) == b"d" * 4096


def test_a_command_that_waits_for_a_sick_array_holds_up_no_other(make_rig):
    rig = make_rig(cables=1)
    dirty_behind_a_stalled_cable(rig)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(rig.node.svcctl, "chvdisk -cache none vdisk0")
        for command in ["mkvdisk -mdiskgrp pool1 -size 1 -name v", "mkvdiskhostmap -host 0 v", "rmvdisk -force v"]:
            rig.node.svcctl(command)
        assert rig.node.vdisk()["fast_write_state"] == "not_empty"
        assert not waiting.done()
        rig.mend_all()
        waiting.result()
    assert rig.node.vdisk()["fast_write_state"] == "empty"


@pytest.mark.parametrize("how", [signal.SIGPWR, signal.SIGTERM])
def test_a_second_signal_cuts_short_a_drain_that_is_stuck(make_rig, how):
    rig = make_rig(cables=1)
    dirty_behind_a_stalled_cable(rig)
    rig.node.send(signal.SIGTERM)
    rig.node.wait_for_log("draining")
    rig.node.stop(how)
    assert list(rig.node.memory_dir.iterdir()) == []
    assert_the_write_is_back(rig)


def test_a_cache_that_cannot_be_saved_stays_in_memory(make_rig):
    rig = make_rig(cables=1)
    dirty_behind_a_stalled_cable(rig)
    resource.prlimit(rig.node.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    rig.node.send(signal.SIGPWR)
    assert rig.node.wait_for_exit() == 1
    assert "cannot save the cache" in rig.node.log()
    assert_the_write_is_back(rig)
