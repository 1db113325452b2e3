"""What an array says decides what the node does: busy answers, medium errors, sector sizes and limits."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import relay
from harness.array_fixtures import VDISK_SECTORS, verified_load, verify_on_array
from harness.iscsi import ScsiError
from harness.oracle import Oracle
from harness.relay import MEDIUM_ERROR, READS, WRITES
from harness.system import KIB, MIB, wait_until

BAD_SECTOR = 1003
MEDIUM_ERROR_KEY = 3
TRICKLE_PER_SECOND = 16  # Writes that the cache sends however little it has gathered.


def connections(rig):
    return [cable.counts()["connections"] for cable in rig.cables]


def answered(rig):
    return sum(cable.counts()["answered"] for cable in rig.cables)


@pytest.mark.parametrize("cache", ["none", "readwrite"])
def test_busy_answers_and_attentions_reach_no_host_and_fail_no_path(make_rig, cache):
    rig = make_rig()
    lun = rig.add_lun()
    rig.node.start()
    answers = relay.BUSY, relay.TASK_SET_FULL, relay.MODE_ATTENTION, relay.RESET_ATTENTION, relay.LUNS_CHANGED_ATTENTION
    with verified_load(rig, rig.vdisk_on(lun, f"-cache {cache}")) as load:
        for answer in answers:
            logins, goal = connections(rig), answered(rig) + 24
            for cable in rig.cables:
                cable.answer(answer, 8)  # A burst, and then a drizzle.
                cable.answer(answer, every=7)
            wait_until(lambda goal=goal: load.wait_for(1) or answered(rig) >= goal, f"{answer} to be given")
            rig.mend_all()
            if answer.sense[0] == 0:
                assert connections(rig) == logins
        rig.wait_for_paths(lun)
        assert not [event for event in rig.node.json("lseventlog") if "failed" in event["description"]]


@pytest.mark.parametrize("cache", ["none", "readwrite"])
def test_a_medium_error_reaches_only_its_reader_and_fails_no_path(make_rig, cache):
    rig = make_rig()
    lun = rig.add_lun(16)
    rig.node.start()
    host_lun = rig.import_image(lun, f"-cache {cache}")
    rig.node.svcctl("chmdisk -queuedepth 1", rig.mdisk(lun)["name"])
    logins = connections(rig)
    for cable in rig.cables:
        cable.answer(MEDIUM_ERROR, opcodes=READS, lbas=range(BAD_SECTOR, BAD_SECTOR + 1))
        cable.set_delay(10)  # With the short queue, this has the bad read merged with its neighbours.

    def sense_key_of_read(lba):
        with rig.node.login(host_lun) as host:
            try:
                return host.read(lba, 8) == bytes(4 * KIB) or "wrong data"
            except ScsiError as error:
                return error.sense[0]

    lbas = range(960, 1040, 8)
    with ThreadPoolExecutor(len(lbas)) as pool:
        for _ in range(3):
            outcomes = dict(zip(lbas, pool.map(sense_key_of_read, lbas), strict=True))
            assert outcomes == dict.fromkeys(lbas, True) | {1000: MEDIUM_ERROR_KEY}
    assert [view["state"] for view in rig.path_views(lun).values()] == ["active", "active"]
    assert (connections(rig), rig.mdisk(lun)["status"]) == (logins, "online")


def test_data_that_the_medium_refuses_stays_in_the_cache(make_rig):
    rig = make_rig()
    lun = rig.add_lun(16)
    rig.node.start()
    host_lun, oracle = rig.import_image(lun), Oracle(VDISK_SECTORS)
    for cable in rig.cables:
        cable.answer(MEDIUM_ERROR, opcodes=WRITES, lbas=range(BAD_SECTOR, BAD_SECTOR + 1))
    with rig.node.login(host_lun) as host:
        oracle.write(host, 1000, 8)
        with pytest.raises(ScsiError) as failed:
            oracle.flush(host)
        assert failed.value.sense[0] == MEDIUM_ERROR_KEY
        oracle.read(host, 1000, 8)
        oracle.write(host, 5000, 8, fua=True)
    assert (rig.node.vdisk()["fast_write_state"], rig.mdisk(lun)["status"]) == ("not_empty", "online")
    rig.mend_all()
    verify_on_array(rig, host_lun, oracle)


@pytest.mark.parametrize("cache", ["none", "readwrite"])
def test_a_vdisk_of_512_byte_sectors_on_a_lun_of_4096_byte_sectors(make_rig, cache):
    rig = make_rig()
    lun = rig.add_lun(sector_bytes=4096)
    rig.node.start()
    assert (rig.mdisk(lun)["block_size"], rig.mdisk(lun)["capacity"]) == ("4096", str(128 * MIB))
    with verified_load(rig, rig.vdisk_on(lun, f"-cache {cache}")) as load:
        load.wait_for(500)
        rig.cables[0].cut()
        load.wait_for(200)


@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_the_arrays_transfer_and_unmap_limits_are_kept(make_rig, sector_bytes):
    rig = make_rig()
    lun = rig.add_lun(sector_bytes=sector_bytes)
    rig.relay.set_limits(rig.array, transfer_sectors=20 * KIB // sector_bytes, unmap_sectors=128 * KIB // sector_bytes)
    rig.node.start()
    host_lun, oracle = rig.vdisk_on(lun), Oracle(VDISK_SECTORS)
    with rig.node.login(host_lun) as host:
        oracle.fill(host)
        oracle.flush(host)
        full = rig.array.files[lun].stat().st_blocks
        oracle.unmap(host, 0, VDISK_SECTORS // 2)
    wait_until(lambda: full - rig.array.files[lun].stat().st_blocks >= 4 * MIB // 512, "the array to get space back")
    verify_on_array(rig, host_lun, oracle)
    assert answered(rig) == 0


def test_actuators_come_from_the_array_unless_they_are_set(make_rig):
    rig = make_rig()
    split, plain = rig.add_lun(16), rig.add_lun(16)
    rig.relay.model_disk(rig.array, split, actuators=2, seek_ms=0.1, megabytes_per_second=500)
    rig.node.start()
    assert [rig.mdisk(lun)["actuators"] for lun in (split, plain)] == ["2", "1"]
    with verified_load(rig, rig.import_image(split, "-cache none")) as load:
        load.wait_for(200)
        rig.node.svcctl("chmdisk -actuators 3", rig.mdisk(split)["name"])
        load.wait_for(200)
    assert rig.mdisk(split)["actuators"] == "3"


def test_sequential_small_writes_reach_the_array_as_large_ones(make_rig):
    rig = make_rig()
    lun = rig.add_lun()
    rig.node.start()
    host_lun, oracle = rig.vdisk_on(lun), Oracle(VDISK_SECTORS)
    before, began = sum(cable.commands(WRITES) for cable in rig.cables), time.monotonic()
    with rig.node.login(host_lun) as host:
        for lba in range(0, 2048 * 8, 8):
            oracle.write(host, lba, 8)
        oracle.flush(host)
    trickled = TRICKLE_PER_SECOND * (time.monotonic() - began)
    assert sum(cable.commands(WRITES) for cable in rig.cables) - before <= 2048 / 16 + trickled
    verify_on_array(rig, host_lun, oracle)
