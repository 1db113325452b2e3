"""Both nodes of a pair lose power, with a UPS. They return in either order, with dumps that may be torn or stale."""

import os

import pytest

from harness.iscsi import ScsiError
from harness.pair_fixtures import SHORT_LEASE, PairVolume, unplug, verify_on_array
from harness.system import wait_until

either_order = pytest.mark.parametrize("order", [1, -1], ids=["the owner returns first", "its partner does"])


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(ups=True, lease=SHORT_LEASE)


def volume_on_the_array(cluster):
    """With a UPS a flush ends in the cache, but the oracle is to excuse only the writes that come after this."""
    volume = PairVolume(cluster, cluster.nodes[0], options="-cache none")
    cluster.nodes[0].svcctl("chvdisk -cache readwrite", volume.name)
    return volume


def dump_of(node):
    return node.state_dir / "cache.dump"


def lose_power_while_dirty(volume):
    cluster = volume.cluster
    volume.leave_dirty()
    cluster.fail_power(*cluster.nodes)
    unplug(cluster, *cluster.nodes)
    assert not volume.array_has_last_write()
    assert all(volume.last_dirty_sector in dump_of(node).read_bytes() for node in cluster.nodes)


def tear(node):
    os.truncate(dump_of(node), dump_of(node).stat().st_size // 2)


def return_in_order(volume, nodes):
    """Whatever the first serves before the second returns must be right."""
    cluster = volume.cluster
    nodes[0].start()
    wait_until(lambda: volume.is_served_by(nodes[0]) or "partner's cache may hold" in nodes[0].log(), "its verdict")
    cluster.start(nodes[1])
    cluster.wait_until_online()


def assert_offline_until_recovervdisk(volume):
    cluster = volume.cluster
    for node in cluster.nodes:
        wait_until(lambda node=node: node.vdisk()["fast_write_state"] == "corrupt", "the loss to be reported")
        assert node.vdisk()["status"] == "offline"
        with volume.login(node) as session, pytest.raises(ScsiError):
            session.read(0, 8)
    cluster.nodes[1].svcctl("recovervdisk", volume.name)


@either_order
def test_dumps_keep_every_acknowledged_write(cluster, order):
    owner, partner = cluster.nodes
    busy, quiet = PairVolume(cluster, partner, "busy"), PairVolume(cluster, owner, "quiet")
    with busy.load() as load:
        lose_power_while_dirty(quiet)
        first, second = cluster.nodes[::order]
        cluster.start(first)
        quiet.verify(first)
        quiet.overwrite(first)  # So the second's dump is stale by the time that it returns.
        load.wait_for(100)
        cluster.start(second)
    assert not any(dump_of(node).exists() for node in cluster.nodes)
    verify_on_array(cluster, busy, quiet)


@either_order
@pytest.mark.parametrize("fault", ["torn", "stale"])
def test_the_partner_makes_up_for_a_bad_dump(cluster, fault, order):
    owner, _ = cluster.nodes
    volume = PairVolume(cluster, owner)
    if fault == "stale":
        lose_power_while_dirty(volume)
        old_dump = dump_of(owner).read_bytes()
        cluster.start(owner)  # It goes on with its cache, so only the dump's age gives it away.
        cluster.start()
    lose_power_while_dirty(volume)
    tear(owner) if fault == "torn" else dump_of(owner).write_bytes(old_dump)
    return_in_order(volume, cluster.nodes[::order])
    volume.verify()


@pytest.mark.parametrize("fault", ["torn", "stale"])
def test_two_bad_dumps_keep_the_vdisk_offline_until_recovervdisk(cluster, fault):
    volume = volume_on_the_array(cluster)
    if fault == "stale":
        lose_power_while_dirty(volume)
        old_dumps = {node: dump_of(node).read_bytes() for node in cluster.nodes}
        cluster.start()
    lose_power_while_dirty(volume)
    for node in cluster.nodes:
        tear(node) if fault == "torn" else dump_of(node).write_bytes(old_dumps[node])
    for node in cluster.nodes:
        node.start()
    assert_offline_until_recovervdisk(volume)
    volume.oracle.power_lost()
    volume.verify()


def test_a_node_whose_partner_never_returns_with_the_only_cache_waits_for_recovervdisk(cluster):
    owner, partner = cluster.nodes
    volume = volume_on_the_array(cluster)
    lose_power_while_dirty(volume)
    dump_of(partner).unlink()
    partner.start()
    partner.wait_for_log("partner's cache may hold")
    assert not volume.is_served_by(partner)
    partner.svcctl("recovervdisk", volume.name)
    volume.oracle.power_lost()
    volume.verify(partner)

    volume.overwrite(partner)
    cluster.start(owner)  # With a dump that was given up.
    verify_on_array(cluster, volume)
