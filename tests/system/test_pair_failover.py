"""Nodes of a pair die, freeze and lose touch. No acknowledged write is lost, and nothing stale is served."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.iscsi import IscsiError
from harness.oracle import WrongDataError
from harness.pair_fixtures import SHORT_LEASE, PairVolume, unplug, verify_on_array
from harness.system import KIB, wait_until
from harness.workload import Mix

LEASE_SECONDS = 2
PAST_THE_LEASE = 2 * LEASE_SECONDS  # By then a node that meant to go on alone would have.


def assert_never_served(volume, nodes, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert [node.name for node in nodes if volume.is_served_by(node, seconds=0.5)] == []
        time.sleep(0.05)


def assert_late_write_is_refused(cable):
    def verdicts():
        counts = cable.counts()
        return counts["late_writes_refused"], counts["late_writes_landed"]

    cable.mend()
    wait_until(lambda: any(verdicts()), "the old write to reach the array")
    assert verdicts()[1] == 0


def wait_for_rejoin(cluster, deposed):
    deposed.wait_for_log("(?s)has gone on without it.*this node is paired")
    cluster.wait_until_online()


def hold_a_destage(cluster, node):
    """Under load. Stalls the node's cable with a write in it."""
    cable = cluster.cables[node]
    before = cable.counts()["held_writes"]
    cable.hold_next_write()
    wait_until(lambda: cable.counts()["held_writes"] > before, "a write in the cable")


# Deaths.


def test_each_node_in_turn_dies_under_writes_with_its_memory_and_rejoins(make_cluster):
    cluster = make_cluster(start=False)
    # So every write carries all its data, and one that is held in a cable needs nothing more of its sender.
    cluster.array.negotiate(MaxRecvDataSegmentLength=256 * KIB, FirstBurstLength=256 * KIB)
    cluster.relay.set_limits(cluster.array, transfer_sectors=256 * KIB // 512)
    cluster.start()
    busy = [PairVolume(cluster, node, f"busy{node.name}") for node in cluster.nodes]
    quiet = {node: PairVolume(cluster, node, f"quiet{node.name}") for node in cluster.nodes}
    with busy[0].load() as first_load, busy[1].load() as second_load:
        for victim, survivor in cluster.nodes, cluster.nodes[::-1]:
            hold_a_destage(cluster, victim)
            quiet[victim].leave_dirty(through=cluster.nodes[0])  # Once sent to the owner, and once forwarded.
            cluster.kill(victim)

            quiet[victim].verify(survivor)
            wait_until(quiet[victim].array_has_last_write, "the survivor to drain its copies")
            for load in first_load, second_load:
                load.wait_for(100)
            assert_late_write_is_refused(cluster.cables[victim])

            cluster.start(victim)
            for volume in *busy, *quiet.values():
                assert cluster.owner(volume.name, victim) == volume.home.name, "online, without its vdisks"
                volume.verify()
    verify_on_array(cluster, *busy, *quiet.values())


def test_the_survivor_writes_through_so_it_can_be_lost_too(make_cluster):
    cluster = make_cluster(lease=SHORT_LEASE)
    first, second = cluster.nodes
    volume = PairVolume(cluster, first)
    volume.leave_dirty()
    cluster.kill(first)
    unplug(cluster, first)
    with volume.load(mix=Mix(fua=0, flush=0, sizes=(1, 8, 64))) as load:
        cluster.wait_until_drained()
        load.wait_for(100)
        load.expect_errors()
        cluster.kill(second)
    volume.oracle.node_crashed()  # And not `power_lost`: it excuses nothing.
    cluster.start(first)
    volume.verify()


@pytest.mark.parametrize(
    ("returns_first", "loses_memory"),
    [("partner", "neither"), ("owner", "owner"), ("owner", "partner")],
)
def test_both_die_at_once_and_one_cache_is_enough(make_cluster, returns_first, loses_memory):
    cluster = make_cluster(lease=SHORT_LEASE)
    roles = dict(zip(("owner", "partner"), cluster.nodes, strict=True))
    busy, quiet = PairVolume(cluster, roles["partner"], "busy"), PairVolume(cluster, roles["owner"], "quiet")
    with busy.load() as load:
        quiet.leave_dirty()
        cluster.kill(*cluster.nodes, lose_memory=False)
        unplug(cluster, *cluster.nodes)
        assert not quiet.array_has_last_write()
        if loses_memory in roles:
            roles[loses_memory].lose_memory()

        roles[returns_first].start()
        if loses_memory == returns_first:
            assert_never_served(quiet, [roles[returns_first]], 2.5)  # Past the head start that it gives a partner.
        else:
            quiet.verify()
            load.wait_for(50)
        cluster.start()
        cluster.wait_until_online()
    for volume in busy, quiet:
        volume.verify()


def test_both_die_with_their_memory_and_the_loss_is_announced(make_cluster):
    cluster = make_cluster(lease=SHORT_LEASE)
    flushed, volume = (PairVolume(cluster, cluster.nodes[0], name) for name in ("flushed", "dirty"))
    volume.leave_dirty()
    cluster.kill(*cluster.nodes)
    unplug(cluster, *cluster.nodes)
    cluster.start()
    assert any("lost" in node.svcctl("lseventlog").lower() for node in cluster.nodes)
    flushed.verify()
    with pytest.raises(WrongDataError):  # So the tests that lose nothing could have failed.
        volume.verify()
    volume.oracle.power_lost()
    volume.verify()


# Coming back with nothing.


@pytest.mark.parametrize("etcd", ["up", "down", "out of the partner's reach"])
def test_an_owner_that_reboots_inside_its_lease_serves_nothing_stale(make_cluster, etcd):
    cluster = make_cluster(wires=True)
    owner, partner = cluster.nodes
    volume = PairVolume(cluster, owner)
    volume.leave_dirty()
    if etcd == "down":
        cluster.etcd.stop()
    elif etcd != "up":
        cluster.etcd_wires[partner].cut()
    cluster.kill(owner)
    unplug(cluster, owner)
    owner.start()

    if etcd != "up":
        assert_never_served(volume, [owner], PAST_THE_LEASE)
        assert cluster.status(owner) != "online"
        assert not volume.array_has_last_write()
        cluster.etcd.start() if etcd == "down" else cluster.etcd_wires[partner].mend()
    wait_until(lambda: volume.is_served_by(owner), "the owner to serve")
    cluster.wait_until_online()
    volume.verify()


# Freezing.


@pytest.mark.parametrize("etcd", ["in reach", "out of reach"])
def test_an_owner_frozen_past_its_lease_serves_and_destages_nothing_stale(make_cluster, etcd):
    cluster = make_cluster(wires=True)
    owner, partner = cluster.nodes
    busy, quiet = (PairVolume(cluster, owner, name) for name in ("busy", "quiet"))
    reader, writer = quiet.login(owner), quiet.login(owner, seconds=0.2)
    for session in reader, writer:
        wait_until(lambda session=session: session.command(bytes(6)).status == 0, "its attentions to pass")

    def read_once():
        try:
            with reader:
                quiet.oracle.read(reader, 0, 64)
        except IscsiError:
            pass

    with busy.load(path_seconds=PAST_THE_LEASE) as load, ThreadPoolExecutor() as threads:
        hold_a_destage(cluster, owner)
        quiet.leave_dirty()
        cluster.freeze(owner)
        if etcd == "out of reach":
            cluster.etcd_wires[owner].stall()  # Nothing can tell it that it was deposed.
        quiet.verify(partner)
        for volume in busy, quiet:
            volume.overwrite(partner)

        # These lie in its sockets as it wakes, with its cache full of what is now stale.
        reading = threads.submit(read_once)
        with pytest.raises(TimeoutError):
            writer.write(0, b"late" * 1024)
        cluster.cables[owner].mend()
        cluster.thaw(owner)
        if etcd == "out of reach":
            assert_never_served(quiet, [owner], 1)
            cluster.etcd_wires[owner].mend()
        reading.result()
        wait_for_rejoin(cluster, owner)
        load.wait_for(100)
    quiet.verify()
    verify_on_array(cluster, busy, quiet)


# The link, and etcd.


@pytest.mark.parametrize("how", ["cut", "stall"])
def test_when_the_link_fails_exactly_one_node_goes_on(make_cluster, how):
    cluster = make_cluster(wires=True)
    volumes = [PairVolume(cluster, node, f"of{node.name}") for node in cluster.nodes]
    with volumes[0].load() as first_load, volumes[1].load() as second_load:
        for wire in cluster.fabric_wires.values():
            getattr(wire, how)()

        def owns_all(node):
            return all(cluster.owner(volume.name, node) == node.name for volume in volumes)

        winner = wait_until(lambda: next(filter(owns_all, cluster.nodes), None), "a node to go on alone")
        (loser,) = set(cluster.nodes) - {winner}
        for volume in volumes:
            volume.verify(winner)
            assert_never_served(volume, [loser], 0.5)
        assert cluster.status(loser) != "online"
        for load in first_load, second_load:
            load.wait_for(100)

        for wire in cluster.fabric_wires.values():
            wire.mend()
        cluster.wait_until_online()
    verify_on_array(cluster, *volumes)


def test_an_owner_that_reaches_neither_its_partner_nor_etcd_stops_serving(make_cluster):
    cluster = make_cluster(wires=True)
    owner, partner = cluster.nodes
    volume = PairVolume(cluster, owner)
    volume.leave_dirty()
    wires = [*cluster.fabric_wires.values(), cluster.etcd_wires[owner]]
    for wire in wires:
        wire.stall()
    volume.verify(partner)
    assert not volume.is_served_by(owner, seconds=0.5), "its lease outlasted the takeover"
    volume.overwrite(partner)
    cluster.cables[owner].mend()
    assert_never_served(volume, [owner], 1)
    for wire in wires:
        wire.mend()
    wait_for_rejoin(cluster, owner)
    verify_on_array(cluster, volume)


class StallMeter:
    """The longest that this machine has kept a thread waiting, which is no node's fault."""

    def __enter__(self):
        self.seconds, self._done = 0, threading.Event()
        threading.Thread(target=self._watch).start()
        return self

    def __exit__(self, *_):
        self._done.set()

    def _watch(self):
        before = time.monotonic()
        while not self._done.wait(0.02):
            self.seconds, before = max(self.seconds, time.monotonic() - before), time.monotonic()


def test_a_healthy_pair_serves_with_no_pause_while_etcd_is_away_for_15_s(make_cluster):
    cluster = make_cluster()
    first, second = cluster.nodes
    busy, quiet = PairVolume(cluster, first, "busy"), PairVolume(cluster, second, "quiet")
    with StallMeter() as machine, busy.load(think_seconds=0.02), ThreadPoolExecutor() as threads:
        cluster.etcd.freeze()
        time.sleep(7.5)
        cluster.etcd.stop()
        refusal = threads.submit(second.refusal, "mkhost -name late -iscsiname iqn.2026-12.test:late")
        time.sleep(7.5)
        assert "etcd" in refusal.result()
        for node in cluster.nodes:
            assert [row["status"] for row in node.json("lsvdisk")] == ["online", "online"]
        quiet.leave_dirty(through=first)  # It still writes back.
        cluster.cables[second].mend()
        cluster.etcd.start()
        wait_until(
            lambda: second.try_svcctl("mkhost -name late -iscsiname iqn.2026-12.test:late").returncode == 0, "mkhost"
        )
    assert busy.setbacks() == []
    assert max(host.longest_seconds for host in busy.hosts) < 0.75 + 4 * machine.seconds
    for volume in busy, quiet:
        volume.verify()
