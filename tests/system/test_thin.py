"""Thin vdisks take space as they are written and give it back; and vdisks of any kind change their size."""

import os
import struct
from functools import partial

import pytest

from harness.iscsi import ScsiError
from harness.pair_fixtures import NO_FAILOVER, SHORT_LEASE, PairVolume
from harness.system import KIB, MIB, wait_until
from harness.volume import Volume
from harness.workload import Mix

THIN = "-rsize 0% -autoexpand"
EXTENT = 16 * MIB
MIB_BLOCKS = MIB // 512
SPACE_ALLOCATION_FAILED = (7, 0x27, 0x07)
SPACE_ALLOCATION_IN_PROGRESS = (2, 0x04, 0x14)
CAPACITY_CHANGED = (6, 0x2A, 0x09)
THIN_WARNING, POOL_WARNING = "1020", "1021"


def copy(node, name="vdisk0"):
    return node.json("lsvdisk -bytes", name)[1]


def used(node, name="vdisk0"):
    return int(copy(node, name)["used_capacity"])


def pool_bytes(node, field="free_capacity"):
    return int(node.json("lsmdiskgrp -bytes pool0")[field])


def alerts(node):
    return {(row["event_id"], row["object_name"]) for row in node.json("lseventlog -message no -fixed no")}


def mibs_in(extents):
    """Of each extent's 64 grains, one holds the map."""
    return extents * 63 // 4


def pattern(mib):
    return struct.pack(">Q", mib + 1) * (MIB // 8)


def write_mibs(host, mibs):
    """Like any host, it tries again while space is on its way."""

    def is_written(mib):
        try:
            host.write(mib * MIB_BLOCKS, pattern(mib))
        except ScsiError as error:
            if error.sense != SPACE_ALLOCATION_IN_PROGRESS:
                raise
            return False
        return True

    for mib in mibs:
        wait_until(partial(is_written, mib), "space")


def assert_holds(host, mibs):
    assert [mib for mib in mibs if host.read(mib * MIB_BLOCKS, MIB_BLOCKS) != pattern(mib)] == []


def write_until_full(session, first_mib=0):
    """The MiB that was refused."""
    for mib in range(first_mib, session.block_count() // MIB_BLOCKS):
        try:
            write_mibs(session, [mib])
        except ScsiError as error:
            refusal = error.sense
            break
    else:
        pytest.fail("every write found space")
    assert refusal == SPACE_ALLOCATION_FAILED
    return mib


def mapped_ranges(session):
    """Pairs of the first block and the one after the last, by GET LBA STATUS."""
    ranges, lba, end = [], 0, session.block_count()
    while lba < end:
        status = session.execute(struct.pack(">BBQI2x", 0x9E, 0x12, lba, 24), data_in=24)
        first, blocks, deallocated = struct.unpack(">8xQIB3x", status)
        assert (first, blocks > 0) == (lba, True)
        if not deallocated:
            start = ranges.pop()[0] if ranges and ranges[-1][1] == lba else lba
            ranges.append((start, lba + blocks))
        lba += blocks
    return ranges


@pytest.mark.parametrize("grain_kib", [32, 256])
def test_only_grains_that_hold_data_take_space_or_count_as_mapped(node, grain_kib):
    grain = grain_kib * KIB // 512
    with node.login(node.provision(mib=1024, options=f"{THIN} -grainsize {grain_kib}")) as session:
        before = pool_bytes(node)
        for mib in range(20):
            session.write(mib * MIB_BLOCKS, bytes(MIB))
        session.flush()
        assert (mapped_ranges(session), used(node), pool_bytes(node)) == ([], 0, before)

        session.write(5 * grain + 1, b"a" * 512)
        session.write(4000 * grain - 1, b"b" * 1024)
        assert mapped_ranges(session) == [(5 * grain, 6 * grain), (3999 * grain, 4001 * grain)]
        assert used(node) == 3 * grain_kib * KIB
        assert session.read(5 * grain, 3) == bytes(512) + b"a" * 512 + bytes(512)

        session.unmap(3999 * grain, grain)
        assert mapped_ranges(session) == [(5 * grain, 6 * grain), (4000 * grain, 4001 * grain)]
        assert session.read(4000 * grain - 1, 2) == bytes(512) + b"b" * 512
    wait_until(lambda: used(node) == 2 * grain_kib * KIB, "the grain to be free")
    (listed,) = node.json("lssevdiskcopy -bytes")
    assert [listed[field] for field in ("grainsize", "autoexpand", "warning")] == [str(grain_kib), "on", "80"]
    assert pool_bytes(node, "used_capacity") == used(node)
    assert (
        pool_bytes(node, "real_capacity")
        == int(listed["real_capacity"])
        == pool_bytes(node, "capacity") - pool_bytes(node)
    )


def test_unmap_gives_extents_back_though_the_data_that_stays_was_written_last(node):
    with node.login(node.provision(mib=1024, options=THIN)) as session:
        write_mibs(session, range(100))
        session.flush()
        assert pool_bytes(node, "real_capacity") >= 100 * MIB
        session.unmap(0, 96 * MIB_BLOCKS)
        wait_until(lambda: pool_bytes(node, "real_capacity") <= 3 * EXTENT, "the extents to go back")
    free_mib = pool_bytes(node) // MIB
    assert free_mib * MIB >= pool_bytes(node, "capacity") - 3 * EXTENT
    with node.login(node.provision("heir", mib=free_mib)) as session:
        for mib in range(0, 128, 2):
            assert session.read(mib * MIB_BLOCKS, 8) == bytes(4096)
            session.write(mib * MIB_BLOCKS, b"h" * MIB, fua=True)
    node.restart()
    with node.login(0) as session:
        assert_holds(session, range(96, 100))
        assert mapped_ranges(session) == [(96 * MIB_BLOCKS, 100 * MIB_BLOCKS)]


@pytest.mark.parametrize("cores", [1, 2])
def test_in_a_full_pool_only_writes_that_need_space_fail_until_there_is_some(make_node, cores):
    node = make_node(start=False, mdisks=1, mdisk_mib=80)
    node.config["cores"] = sorted(os.sched_getaffinity(0))[:cores]
    node.start()
    node.provision("ballast", mib=16)
    lun = node.provision("thin", mib=1024, options=THIN)  # With two cores, it is on the second.
    with node.login(lun) as session:
        full = write_until_full(session)
        assert (full, pool_bytes(node), node.vdisk("thin")["status"]) == (mibs_in(3), 0, "online")
        assert session.read(full * MIB_BLOCKS, MIB_BLOCKS) == bytes(MIB)
        session.write(500 * MIB_BLOCKS, bytes(MIB))
        write_mibs(session, range(full))
    node.kill()
    node.start()
    with node.login(lun) as session:
        assert_holds(session, range(full))
        session.flush()
        assert write_until_full(session, full) == full

        session.unmap(0, 2 * MIB_BLOCKS)
        assert write_until_full(session, full) == 2 + full
        node.svcctl("rmvdisk -force ballast")
        assert write_until_full(session, 2 + full) == 2 + mibs_in(4)
        node.add_mdisk_file(32)
        node.svcctl("detectmdisk")
        node.svcctl("addmdisk -mdisk mdisk1 pool0")
        assert write_until_full(session, 2 + mibs_in(4)) == 2 + mibs_in(5)
        assert_holds(session, range(2, 2 + mibs_in(5)))


def test_without_autoexpand_a_copy_has_only_what_it_is_given(node):
    with node.login(node.provision(mib=1024, options="-rsize 15")) as session:
        assert write_until_full(session) == mibs_in(1)
        node.svcctl("expandvdisksize -rsize 15 vdisk0")
        assert write_until_full(session, mibs_in(1)) == mibs_in(2)
        node.svcctl("chvdisk -autoexpand on vdisk0")
        write_mibs(session, range(mibs_in(2), 50))
        assert_holds(session, range(50))


def test_warning_levels_raise_alerts_that_clear_themselves(node):
    with node.login(node.provision(mib=100, options=f"{THIN} -warning 10%")) as session:
        write_mibs(session, range(10))
        wait_until(lambda: alerts(node) == {(THIN_WARNING, "vdisk0")}, "the vdisk's warning")
        session.unmap(0, MIB_BLOCKS)
        wait_until(lambda: not alerts(node), "the warning to clear")
    node.svcctl("chmdiskgrp -warning 50% pool0")
    assert not alerts(node)
    node.svcctl("mkvdisk -name thick -mdiskgrp pool0 -size 240")
    assert alerts(node) == {(POOL_WARNING, "pool0")}
    node.svcctl("chvdisk -warning 5 -unit mb vdisk0")
    node.restart()
    wait_until(lambda: alerts(node) == {(POOL_WARNING, "pool0"), (THIN_WARNING, "vdisk0")}, "both warnings")
    node.svcctl("rmvdisk thick")
    assert alerts(node) == {(THIN_WARNING, "vdisk0")}


def test_a_vdisk_of_256_tib_fits_a_small_pool_and_takes_little_memory(node):
    def resident_mib():
        with open(f"/proc/{node.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) // KIB

    node.provision("small", mib=1)
    before = resident_mib()
    node.svcctl("mkvolume -name huge -pool pool0 -size 256 -unit tb -thin")
    node.svcctl("mkvdiskhostmap -host host0 -scsi 1 huge")
    places = [0, 1 << 20, 100 << 20, (256 << 20) - 1]
    with node.login(1) as session:
        assert session.block_count() == 1 << 39
        write_mibs(session, places)
        session.flush()
    assert resident_mib() - before < 32
    node.kill()
    node.lose_memory()
    node.start()
    with node.login(1) as session:
        assert_holds(session, places)
        assert session.read(1 << 38, 8) == bytes(4096)
    wait_until(lambda: used(node, "huge") == 4 * MIB, "its use to be known")


def test_writes_and_unmaps_outlast_kills_and_a_power_cut(make_node):
    node = make_node(cache_mib=8)
    volume = Volume(node, mib=96, options=f"{THIN} -grainsize 64")
    for seed in range(3):
        volume.crash_under_load(seed, mix=Mix(unmap=15, sizes=(8, 256, 2048)))
        if seed == 1:
            volume.lose_memory()
        node.start()
        volume.verify()
    node.svcctl("rmvdisk -force vdisk0")
    assert pool_bytes(node) == pool_bytes(node, "capacity")


def test_a_thin_vdisk_grows_through_failover_and_a_full_pool_refuses_on_either_node(make_cluster):
    cluster = make_cluster(lease=SHORT_LEASE, mdisks=1, mdisk_mib=96)
    first, second = cluster.nodes
    busy = PairVolume(cluster, first, "busy", options="-rsize 100%")
    lun = first.provision("thin", mib=1024, options=f"{THIN} -node node1")
    with busy.load(mix=Mix(unmap=20, sizes=(8, 256, 1024))):
        with cluster.path(second).login(lun) as session:
            write_mibs(session, range(20))
        assert used(second, "thin") == 20 * MIB
        cluster.kill(first)
        cluster.wait_for_owner("thin", second)
        with cluster.path(second).login(lun) as session:
            assert_holds(session, range(20))
            assert write_until_full(session, 20) == mibs_in(4)
        cluster.start(first)
    with cluster.path(second).login(lun) as session:
        assert write_until_full(session, mibs_in(4)) == mibs_in(4)
        session.unmap(0, 60 * MIB_BLOCKS)
        wait_until(lambda: pool_bytes(second) >= EXTENT, "the extents to go back")
        assert_holds(session, range(60, mibs_in(4)))
    busy.verify()


def test_without_etcd_a_pair_fills_the_room_that_it_has_and_asks_hosts_to_retry_beyond(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER, array=False)
    first = cluster.nodes[0]
    with first.login(first.provision(mib=1024, options="-rsize 20 -autoexpand -node node2")) as session:
        session.test_unit_ready()
        cluster.etcd.freeze()
        write_mibs(session, range(mibs_in(2)))
        with pytest.raises(ScsiError) as refusal:
            session.write(500 * MIB_BLOCKS, pattern(500))
        assert refusal.value.sense == SPACE_ALLOCATION_IN_PROGRESS
        assert_holds(session, range(mibs_in(2)))
        cluster.etcd.thaw()
        write_mibs(session, [500])
        assert_holds(session, [500])


@pytest.mark.parametrize("options", ["", THIN], ids=["thick", "thin"])
def test_a_shrunk_vdisk_frees_its_end_which_never_comes_back(node, options):
    with node.login(node.provision(mib=64, options=options)) as session:
        write_mibs(session, [0, 9, 10, 63])
        node.svcctl(f"shrinkvdisksize -size {54 * MIB + 512} -unit b vdisk0")
        assert session.block_count() == 10 * MIB_BLOCKS - 1
        assert CAPACITY_CHANGED in session.attentions
        assert options or pool_bytes(node) == pool_bytes(node, "capacity") - EXTENT
        node.svcctl(f"expandvdisksize -size {90 * MIB + 512} -unit b vdisk0")
    node.kill()
    node.start()
    with node.login(0) as session:
        assert session.read(9 * MIB_BLOCKS, MIB_BLOCKS) == pattern(9)[:-512] + bytes(512)
        assert [session.read(mib * MIB_BLOCKS, MIB_BLOCKS) for mib in (10, 63, 99)] == [bytes(MIB)] * 3
    assert copy(node)["warning"] == ("80" if options else "")


def test_listings_say_whose_extents_are_where(node):
    node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0")
    node.svcctl("mkmdiskgrp -name pool1 -ext 32 -mdisk mdisk1")
    node.svcctl("mkvolume -name both -pool pool0:pool1 -size 64")
    node.svcctl("mkvdisk -name thin -mdiskgrp pool0 -size 1 -unit gb -rsize 2.5% -warning 0% -easytier on")
    fields = ("mdisk_grp_name", "type", "copy_count", "se_copy_count")
    assert [[row[field] for field in fields] for row in node.json("lsvdisk")] == [
        ["many", "many", "2", "0"],
        ["pool0", "striped", "1", "1"],
    ]
    node.svcctl("chvdisk -primary 1 -syncrate 70 both")
    vdisk, *copies = node.json("lsvdisk both")
    assert (vdisk["sync_rate"], [each["primary"] for each in copies]) == ("70", ["no", "yes"])
    assert [row["number_extents"] for row in node.json("lsvdiskextent both")] == ["4", "2"]
    assert node.json("lsvdiskmember -copy 1 both") == [{"id": "1"}]
    assert [(row["id"], row["number_of_extents"]) for row in node.json("lsmdiskextent mdisk0")] == [
        ("0", "4"),
        ("1", "2"),
    ]
    assert [(row["id"], row["copy_id"]) for row in node.json("lsmdiskmember mdisk1")] == [("0", "1")]
    assert node.json("lsfreeextents mdisk0")["number_of_extents"] == "9"
    assert pool_bytes(node, "virtual_capacity") == 1088 * MIB
    assert "rmvolumecopy" in node.refusal("rmmdiskgrp -force pool1")
    node.svcctl("rmvolume both")
    node.svcctl("rmmdiskgrp pool1")


def test_bad_input_is_refused_with_its_reason_and_changes_nothing(node):
    node.provision("thick")
    node.provision("thin", mib=1024, options=THIN)
    make = "mkvdisk -mdiskgrp pool0 -size 1024"
    refusals = {
        f"{make} -rsize 101%": "5767E -rsize",
        f"{make} -rsize -1%": "5767E -rsize",
        f"{make} -rsize 2gb": "up to 1.00GB",
        f"{make} -rsize 90%": "5860E",
        f"{make} -rsize 2% -grainsize 48": "-grainsize",
        f"{make} -rsize 2% -warning nan%": "5767E -warning",
        f"{make} -autoexpand": "give -rsize",
        f"{make} -rsize 0 -copies 2": "a pool of its own",
        f"{make} -rsize 0 -syncrate 151": "0 to 150",
        "mkvdisk -mdiskgrp pool0:pool0 -size 1": "6430E",
        "mkvdisk -mdiskgrp pool0 -vtype image -mdisk 0 -rsize 2%": "one thick copy",
        "mkvolume -pool pool0 -size 257tb -thin": "at most 256 TiB",
        "mkvolume -pool pool0 -size 1 -buffersize 2%": "give -thin",
        "chvdisk -name other -warning 5% thick": "is thick",
        "chvdisk -cache none -autoexpand off -copy 1 thin": "6353E",
        "chmdiskgrp -warning 101% pool0": "0% to 100%",
        "expandvdisksize -rsize 1 thick": "is thick",
        "expandvdisksize -rsize 500 thin": "5860E",
        "expandvdisksize -size 1 -rsize 1 thin": "5713E",
        "shrinkvdisksize -size 64 thick": "has only 64.00MB",
        "shrinkvdisksize -size 100 -unit b thin": "512-byte blocks",
        "rmvolume thin": "-removehostmappings",
    }

    def everything():
        return [node.json(command) for command in ("lsvdisk thick", "lsvdisk thin", "lsvdisk", "lsmdiskgrp -bytes")]

    before = everything()
    answers = {command: node.refusal(command) for command in refusals}
    assert {command: answer for command, answer in answers.items() if refusals[command] not in answer} == {}
    assert everything() == before
