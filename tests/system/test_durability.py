"""No acknowledged write is lost and no stale data is served: a real node, with libiscsi as the host."""

import mmap
import signal
import time

import pytest

from harness.arrays import Array
from harness.iscsi import ScsiError
from harness.oracle import SECTOR, WrongDataError, stamp
from harness.relay import Relay
from harness.system import MIB
from harness.volume import Volume
from harness.workload import Mix

CACHE_MIB = 16
NEVER_STABLE = Mix(fua=0, flush=0)
POWER_ON = (6, 0x29)


@pytest.fixture
def node(make_node):
    return make_node(mdisks=3, mdisk_mib=128, cache_mib=CACHE_MIB)


def assert_offline(volume):
    assert volume.node.vdisk(volume.name)["status"] == "offline"
    with volume.login() as session:
        for command in (lambda: session.read(0, 8), lambda: session.write(0, bytes(4096))):
            with pytest.raises(ScsiError):
                command()


# Crashes.


@pytest.mark.parametrize("cache", ["readwrite", "none"])
def test_kill_9_under_load_loses_no_acknowledged_write(node, cache):
    volume = Volume(node, options=f"-cache {cache}")
    for seed in range(8 if cache == "readwrite" else 3):
        volume.crash_under_load(seed, mix=NEVER_STABLE if seed % 2 else Mix())
        node.start()
        if seed % 3 != 1:  # Otherwise, the next load meets the recovered pages still dirty.
            volume.verify()
    node.restart()
    volume.verify()


def test_kill_9_keeps_the_writes_of_several_vdisks_apart(node):
    volumes = [Volume(node, f"vdisk{number}", mib=24) for number in range(3)]
    for seed in range(3):
        with volumes[0].load(seed, threads=2) as first, volumes[1].load(seed, threads=2) as second:
            for load in first, second:
                load.wait_for(100)
                load.expect_errors()
            volumes[2].crash_under_load(seed, threads=2)
        node.start()
        for volume in volumes:
            volume.oracle.node_crashed()
            volume.verify()


def test_kill_9_during_recovery_loses_nothing(node):
    volume = Volume(node, mib=32)
    volume.crash_under_load(0, mix=NEVER_STABLE)
    began = time.monotonic()
    node.start()
    start_seconds = time.monotonic() - began
    volume.crash_under_load(1, mix=NEVER_STABLE)
    for step in range(1, 13):
        node.spawn()
        time.sleep(start_seconds * step / 10)  # Any moment must do; these spread over the start.
        node.kill()
    node.start()
    volume.verify()


def test_kill_9_during_the_drain_loses_nothing(node):
    volume = Volume(node, mib=32)
    for seed, pause in enumerate([0, 0.002, 0.005, 0.02]):
        with volume.load(seed, mix=NEVER_STABLE) as load:
            load.wait_for(200)
        node.send(signal.SIGTERM)
        time.sleep(pause)
        node.send(signal.SIGKILL)
        assert node.wait_for_exit() in (0, -signal.SIGKILL)
        node.start()
        volume.verify()


# Power cuts, without a UPS.


@pytest.mark.parametrize("promise", ["flush", "fua", "cache none"])
def test_what_was_promised_stable_survives_the_loss_of_memory(node, promise):
    volume = Volume(node, mib=32, options="-cache none" if promise == "cache none" else "")
    mix = Mix(write=0, fua=60, unmap=0, flush=0) if promise == "fua" else NEVER_STABLE
    for seed in range(3):
        with volume.load(seed, mix=mix) as load:
            load.wait_for(300)
        if promise == "flush":
            with volume.login() as session:
                session.flush()
        node.kill()
        node.lose_memory()  # The oracle is not told, so it excuses nothing.
        node.start()
        volume.verify()


def test_a_power_cut_under_load_loses_only_what_was_not_flushed(node):
    volume = Volume(node)
    for seed in range(5):
        volume.crash_under_load(seed)
        volume.lose_memory()
        node.start()
        volume.verify()


def test_a_flush_after_a_crash_covers_the_recovered_writes(node):
    volume = Volume(node, mib=32)
    with volume.load(mix=NEVER_STABLE) as load:
        load.wait_for(300)
    node.kill()
    node.start()
    with volume.login() as session:
        session.flush()
    node.kill()
    node.lose_memory()
    node.start()
    volume.verify()


def test_lost_memory_is_announced_to_the_administrator_and_the_host(node):
    volume = Volume(node, mib=32)
    volume.crash_under_load(0, mix=NEVER_STABLE)
    volume.lose_memory()
    node.start()
    assert "lost" in node.svcctl("lseventlog").lower()
    with volume.login() as session:
        session.test_unit_ready()
        assert session.attentions[0][:2] == POWER_ON


def test_with_a_ups_lost_memory_keeps_the_vdisk_offline_until_recovervdisk(make_node):
    node = make_node(cache_mib=CACHE_MIB, ups=True)
    volume = Volume(node, mib=32)
    volume.crash_under_load(0, mix=NEVER_STABLE)
    volume.lose_memory()
    node.start()
    assert_offline(volume)
    node.svcctl("recovervdisk vdisk0")
    volume.verify()


# Stopping.


@pytest.mark.parametrize("busy", [False, True], ids=["idle hosts", "busy hosts"])
def test_sigterm_drains_and_frees_the_shared_memory(node, busy):
    volume = Volume(node, mib=32)
    with volume.load(mix=NEVER_STABLE) as load:
        load.wait_for(400)
        if busy:
            load.expect_errors()
            assert list(node.memory_dir.iterdir())
            node.stop()
    if not busy:
        node.stop()
    volume.oracle.node_crashed()
    assert list(node.memory_dir.iterdir()) == []
    assert size_of(node.state_dir) < 2 * MIB, "the data belongs on the back end, not in a dump"
    node.start()
    assert node.vdisk()["fast_write_state"] == "empty"
    volume.verify()


def size_of(directory):
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


def test_sigpwr_under_load_saves_every_acknowledged_write(make_node):
    node = make_node(cache_mib=CACHE_MIB, ups=True)
    volume = Volume(node, mib=32)
    for seed in range(2):
        with volume.load(seed) as load:
            load.wait_for(300)
            load.expect_errors()
            node.stop(signal.SIGPWR)
        volume.oracle.node_crashed()
        node.lose_memory()
        node.start()
        volume.verify()


# Space.


def test_new_and_regrown_space_reads_as_zeros(make_node):
    node = make_node(mdisks=2, mdisk_mib=80, cache_mib=CACHE_MIB)
    earlier = Volume(node, "earlier", mib=16)
    pool = node.json("lsmdiskgrp -bytes pool0")
    earlier.grow((int(pool["free_capacity"]) // MIB) - int(pool["extent_size"]))  # One may go to maps.
    earlier.fill()
    node.svcctl("rmvdisk -force earlier")

    volume = Volume(node, mib=17)
    volume.verify()
    with volume.load(mix=Mix(sizes=(1, 3, 9))) as load:  # Each small write must pad its grain.
        load.wait_for(100)
    with volume.login() as session:
        volume.oracle.write(session, volume.oracle.sectors - 1, 1)
    volume.grow(30)
    volume.verify()
    volume.crash_under_load(1, mix=Mix(sizes=(1, 3, 9)))
    volume.lose_memory()
    node.start()
    volume.verify()


def test_dirty_pages_of_a_removed_vdisk_never_reach_its_successor(node):
    for seed in range(3):
        earlier = Volume(node, mib=32)
        with earlier.load(seed, mix=NEVER_STABLE) as load:
            load.wait_for(200)
        node.svcctl("rmvdisk -force vdisk0")
        successor = Volume(node, mib=32)
        node.kill()
        node.start()
        successor.verify()
        node.svcctl("rmvdisk -force vdisk0")


def test_growing_under_load_disturbs_nothing(node):
    volume = Volume(node, mib=5)
    with volume.load() as load:
        for mib in 1, 11, 16, 3:
            load.wait_for(100)
            volume.grow(mib)
        load.wait_for(100)
    node.restart()
    volume.verify()


# A back end that is absent.


@pytest.mark.parametrize("returns", ["with detectmdisk", "at the next start"])
def test_an_absent_mdisk_leaves_its_vdisks_offline_and_they_return_with_it(node, returns):
    volume = Volume(node, mib=48)
    volume.fill()
    volume.crash_under_load(0, mix=NEVER_STABLE)  # So dirty pages wait for the mdisk too.
    file = node.mdisk_files[1]
    hidden = file.rename(file.with_suffix(".absent"))
    node.start()
    assert [mdisk["status"] for mdisk in node.json("lsmdisk")] == ["online", "offline", "online"]
    assert_offline(volume)

    if returns == "with detectmdisk":
        hidden.rename(file.with_name("renamed.img"))
        node.svcctl("detectmdisk")
    else:
        node.stop()
        node.lose_memory()
        hidden.rename(file)
        node.start()
    volume.wait_until_online()
    volume.verify()


@pytest.fixture
def cable():
    with Array() as array, Relay() as relay:
        array.add_lun(128)
        yield relay.cable(array)


@pytest.fixture
def stranded(cable, make_node):
    """A volume whose second MiB is dirty, with no way to its back end. Underneath lies older data."""
    node = make_node(start=False, mdisks=0, paths=[cable.url()], cache_mib=64)
    node.config["backend"] |= {"io_timeout": "100s", "no_path_timeout": "1s"}
    node.start()
    volume = Volume(node, mib=16)
    volume.fill()
    with volume.login() as session:
        volume.oracle.flush(session)
        cable.stall()
        for lba in range(2048, 4096, 64):
            volume.oracle.write(session, lba, 64)
    cable.cut()
    yield volume
    cable.mend()


def test_sigterm_dumps_what_the_back_end_cannot_take_and_the_next_start_restores_it(stranded, cable):
    node = stranded.node
    node.stop()
    assert list(node.memory_dir.iterdir()) == []
    cable.mend()
    node.start()
    stranded.wait_until_online()
    stranded.verify()

    # Were the dump restored a second time, it would bring the old data back.
    with stranded.login() as session:
        stranded.oracle.write(session, 2048, 2048, fua=True)
    node.kill()
    stranded.lose_memory()
    node.start()
    stranded.verify()


def test_the_oracle_notices_dirty_pages_that_are_lost(stranded, cable):
    stranded.node.kill()
    stranded.node.lose_memory()
    cable.mend()
    stranded.node.start()
    stranded.wait_until_online()
    with pytest.raises(WrongDataError):
        stranded.verify()


def damage(directory, oracle, lba):
    """Flips a bit in every copy of a sector."""
    identity = stamp(oracle.vdisk, lba, 1)[:24]
    found = 0
    for path in directory.iterdir():
        if path.is_file() and path.stat().st_size:
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                at = content.find(identity, 0)
                while at >= 0:
                    content[at + 100] ^= 1
                    found += 1
                    at = content.find(identity, at + SECTOR)
    assert found


@pytest.mark.parametrize("where", ["memory", "dump"])
def test_a_damaged_dirty_page_keeps_the_vdisk_offline_until_recovervdisk(stranded, cable, where):
    node = stranded.node
    node.kill() if where == "memory" else node.stop()
    damage(node.memory_dir if where == "memory" else node.state_dir, stranded.oracle, 3000)
    cable.mend()
    for _ in range(2):  # A restart is no way round it.
        node.start()
        assert_offline(stranded)
        assert node.vdisk()["fast_write_state"] == "corrupt"
        node.stop()
    node.start()
    node.svcctl("recovervdisk vdisk0")
    stranded.wait_until_online()
    stranded.oracle.power_lost()  # Older data may show, but never the damaged sector.
    stranded.verify()
