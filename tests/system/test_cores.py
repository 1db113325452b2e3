"""A node on several cores keeps every promise. Vdisks take the shards in turn, so `vdisk1` is on the second."""

import os
import signal

import pytest

from harness.iscsi import ScsiError
from harness.pair_fixtures import PairVolume, verify_on_array
from harness.volume import Volume
from harness.workload import Mix

TWO = sorted(os.sched_getaffinity(0))[:2]
NEVER_STABLE = Mix(fua=0, flush=0)
LUNS_CHANGED = (6, 0x3F, 0x0E)
LUN_NOT_SUPPORTED = (5, 0x25, 0)


@pytest.fixture
def node(make_node):
    assert len(TWO) == 2, "these tests need two cores"
    node = make_node(start=False, mdisks=2, mdisk_mib=128, cache_mib=16, ups=True)
    node.config["cores"] = TWO
    node.start()
    return node


@pytest.fixture
def volumes(node):
    return [Volume(node, f"vdisk{number}", mib=12) for number in range(2)]


def end_under_load(volumes, seed, end):
    with volumes[0].load(seed, threads=2) as first, volumes[1].load(seed, threads=2) as second:
        for load in first, second:
            load.wait_for(150)
            load.expect_errors()
        end()
    for volume in volumes:
        volume.oracle.node_crashed()


def start_and_verify(node, volumes):
    node.start()
    for volume in volumes:
        volume.verify()


def listed_luns(session):
    reply = session.execute(bytes([0xA0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]), data_in=256)
    return [reply[at + 1] for at in range(8, 8 + int.from_bytes(reply[:4], "big"), 8)]


def test_each_shard_is_pinned_to_its_core(node):
    assert node.shard_cores() == [{core} for core in TWO]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGPWR], ids=["kill", "dump"])
def test_a_dirty_cache_outlasts_a_change_of_cores(node, volumes, how):
    def end():
        if how == signal.SIGKILL:
            return node.kill()
        node.stop(how)
        return node.lose_memory()

    for seed, (cores, shards) in enumerate([(TWO, 2), (TWO[:1], 2)]):
        end_under_load(volumes, seed, end)
        node.config["cores"] = cores
        start_and_verify(node, volumes)
        assert len(node.shard_cores()) == shards
    node.restart()
    assert len(node.shard_cores()) == 1

    end_under_load(volumes, 2, end)
    node.config["cores"] = TWO
    start_and_verify(node, volumes)
    end_under_load(volumes, 3, node.stop)
    assert list(node.memory_dir.iterdir()) == []
    start_and_verify(node, volumes)


def test_a_vdisk_on_another_shard_is_managed_like_any_other(node, volumes):
    volume = volumes[1]
    with volume.load(threads=2) as load:
        load.wait_for(100)
        volume.grow(17)
        for mode in "none", "readwrite":
            node.svcctl("chvdisk -cache", mode, volume.name)
            load.wait_for(100)
    volume.verify()
    with volume.load(mix=NEVER_STABLE, threads=2) as load:
        load.wait_for(100)
    node.svcctl("rmvdisk -force", volume.name)
    successor = Volume(node, volume.name, mib=12)
    node.kill()
    start_and_verify(node, [successor])


def test_a_vdisk_on_another_shard_follows_its_mdisks(node, volumes):
    end_under_load(volumes, 0, node.kill)
    hidden = [file.rename(file.with_suffix(".absent")) for file in node.mdisk_files]
    node.start()
    assert [node.vdisk(volume.name)["status"] for volume in volumes] == ["offline"] * 2
    for file in hidden:
        file.rename(file.with_suffix(".img"))
    node.svcctl("detectmdisk")
    for volume in volumes:
        volume.wait_until_online()
        volume.verify()


def test_every_lun_tells_of_the_luns_of_all_shards(node, volumes):
    with volumes[0].login() as first, volumes[1].login() as second:
        for session in first, second:
            session.test_unit_ready()
            assert listed_luns(session) == [0, 1]
            session.attentions.clear()
        node.svcctl("rmvdiskhostmap -host host0 vdisk1")
        first.test_unit_ready()
        assert first.attentions == [LUNS_CHANGED]
        assert listed_luns(first) == listed_luns(second) == [0]
        with pytest.raises(ScsiError) as refused:
            second.read(0, 1)
        assert refused.value.sense == LUN_NOT_SUPPORTED


def test_a_pair_on_two_cores_fails_over(make_cluster):
    cluster = make_cluster(start=False)
    for node in cluster.nodes:
        node.config["cores"] = TWO
    first, second = cluster.start(*cluster.nodes)
    volume = PairVolume(cluster, first)
    with volume.load():
        pass
    volume.leave_dirty(through=second)
    cluster.kill(first)
    volume.verify()
    verify_on_array(cluster, volume)


def test_a_cache_that_two_shards_left_dirty_is_drained_before_its_node_joins_a_cluster(make_cluster):
    cluster = make_cluster(nodes=1, start=False)
    (node,) = cluster.nodes
    node.config["cores"] = TWO
    tables = {table: node.config.pop(table) for table in ("cluster", "fabric")}
    cluster.start(node)
    volumes = [Volume(node, f"vdisk{number}", mib=2) for number in range(2)]
    end_under_load(volumes, 0, node.kill)

    alone = node.config
    node.config = alone | tables
    node.spawn()
    assert node.wait_for_exit() == 1
    assert "stop it cleanly" in node.log().splitlines()[-1]
    node.config = alone
    start_and_verify(node, volumes)
    node.stop()
    node.config = alone | tables
    cluster.start(node)
    for volume in volumes:
        volume.verify()
