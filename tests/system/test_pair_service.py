"""What an administrator does to a cluster, while hosts write and check."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from harness.iscsi import HOST_IQN, SessionError
from harness.multipath import Multipath
from harness.oracle import SECTOR, Oracle
from harness.pair_fixtures import NO_FAILOVER, PairVolume, unplug, verify_on_array
from harness.system import MIB, PATIENCE_SECONDS

HOST_FACING = "iscsi_name", "srp_id_ext", "srp_ioc_guid"


def names_for_hosts(view):
    return [view[field] for field in HOST_FACING]


def test_each_node_in_turn_stops_for_service_with_no_host_error(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER)
    first, second = cluster.nodes
    volumes = [PairVolume(cluster, node, f"of{node.name}") for node in cluster.nodes]
    for leaver, stayer in (first, second), (second, first):
        with volumes[0].load(), volumes[1].load():
            if leaver is first:
                leaver.stop()
            else:
                stayer.svcctl("stopsystem -node", leaver.name)
                assert leaver.wait_for_exit() == 0
            assert list(leaver.memory_dir.iterdir()) == []
            assert "-force" in stayer.refusal("stopsystem -node", stayer.name)
        for host in volumes[0].hosts + volumes[1].hosts:
            assert {(path, type(error)) for path, error in host.setbacks} <= {(cluster.path(leaver), SessionError)}
            assert host.longest_seconds < 25, "it waited for a lease"
        with volumes[0].load(), volumes[1].load():
            cluster.start(leaver)
    verify_on_array(cluster, *volumes)


def test_a_single_node_with_data_becomes_the_first_of_a_pair(make_cluster):
    cluster = make_cluster(start=False)
    first, second = cluster.nodes
    tables = {table: first.config.pop(table) for table in ("cluster", "fabric")}
    cluster.start(first)
    volume = PairVolume(cluster, first)
    before = names_for_hosts(cluster.view(first)), first.vdisk()["vdisk_UID"]
    volume.leave_dirty()
    cluster.kill(first, lose_memory=False)  # The hard way: part of its data is only in its cache.
    unplug(cluster, first)

    first.config |= tables
    cluster.start(first)
    volume.verify()
    with volume.load(first):
        cluster.start(second)
    assert (names_for_hosts(cluster.view(first, asking=second)), second.vdisk()["vdisk_UID"]) == before
    volume.leave_dirty()
    cluster.kill(first)
    volume.verify()


def test_a_dead_node_is_removed_and_replaced(make_cluster):
    cluster = make_cluster()
    dead, survivor = cluster.nodes
    busy, quiet = (PairVolume(cluster, dead, name) for name in ("busy", "quiet"))
    names = names_for_hosts(cluster.view(dead))
    with busy.load():
        quiet.leave_dirty()
        cluster.kill(dead, lose_memory=False)
        unplug(cluster, dead)
        cluster.wait_for_status(dead, "offline", asking=survivor)
        assert "-force" in survivor.refusal("rmnode", survivor.name)
        survivor.svcctl("rmnode", dead.name)
        (new,) = cluster.start(cluster.add_node(name="node3"))
    assert sorted(row["name"] for row in new.json("lsnode")) == ["node2", "node3"]
    assert names_for_hosts(cluster.view(new)) == names

    with busy.load(new, survivor):
        quiet.overwrite(new)
        dead.spawn()  # With its old dirty pages.
        assert dead.wait_for_exit() != 0
        assert "removed" in dead.log()
        cluster.kill(survivor)
    for volume in busy, quiet:
        volume.verify(new)


def test_management_works_with_a_node_down_and_the_node_catches_up(make_cluster):
    cluster = make_cluster()
    down, up = cluster.nodes
    kept, doomed = (PairVolume(cluster, down, name) for name in ("kept", "doomed"))
    doomed.leave_dirty()
    cluster.kill(down, lose_memory=False)
    unplug(cluster, down)

    up.svcctl("rmvdisk -force doomed")  # Before the takeover, if the machine is quick.
    successor = PairVolume(cluster, up, "successor")
    up.svcctl("expandvdisksize -size 1 -unit mb kept")
    kept.oracle.grow(MIB // SECTOR)
    kept.overwrite(up)
    cluster.wait_for_status(down, "offline", asking=up)

    cluster.start(down)
    for listing in "lsvdisk", "lshost", "lshostvdiskmap host0":
        assert [row["name"] for row in down.json(listing)] == [row["name"] for row in up.json(listing)]
    assert [row["name"] for row in down.json("lsvdisk")] == ["kept", "successor"]
    for volume in kept, successor:
        volume.verify()
    verify_on_array(cluster, kept, successor)


def test_a_vdisk_moves_within_its_group_and_to_another(make_cluster):
    cluster = make_cluster(4, lease=NO_FAILOVER)
    first, second, third, fourth = cluster.nodes
    volume = PairVolume(cluster, first, mib=8)
    with volume.load() as load:
        for node in second, first, second:
            fourth.svcctl("movevdisk -node", node.name, volume.name)
            assert cluster.owner(volume.name, node) == node.name
            load.wait_for(50)
    assert volume.setbacks() == []

    uid = first.vdisk()["vdisk_UID"]
    for group, old, new in (1, [first, second], [third, fourth]), (0, [third, fourth], [first, second]):
        with volume.load(*old, *new) as load:  # Coming back, it must not meet what the first group had cached.
            first.svcctl("movevdisk -iogrp", group, volume.name)
            load.wait_for(100)
        volume.verify(*new)
        assert not any(volume.is_served_by(node) for node in old)
        assert new[0].vdisk()["vdisk_UID"] == uid


def test_eight_nodes_allocate_from_one_pool_at_once(make_cluster):
    cluster = make_cluster(8, lease=NO_FAILOVER, cache_mib=8, mdisk_mib=144)
    nodes = cluster.nodes
    nodes[0].svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0:mdisk1")
    nodes[7].svcctl("mkhost -name host0 -iscsiname", HOST_IQN)

    def free_extents(node):
        return int(node.json("lsmdiskgrp -bytes pool0")["free_capacity"]) // (16 * MIB)

    at_first, all_have_one = free_extents(nodes[0]), Barrier(8)

    def allocate(number):
        """Vdisks of one extent, until the pool is full. It writes to both ends of each."""
        node, made = nodes[number], {}
        for lun in range(number, 256, 8):
            options = f"-iogrp {number // 2} -node {node.name} -size 16 -unit mb -name v{lun}"
            done = node.try_svcctl(f"mkvdisk -mdiskgrp pool0 {options}")
            if done.returncode != 0:
                assert free_extents(node) <= 1, done.stderr  # The last may be too few, if maps need one too.
                break
            node.svcctl(f"mkvdiskhostmap -host host0 -scsi {lun} v{lun}")
            made[lun] = oracle = Oracle(16 * MIB // SECTOR, vdisk=lun + 1)
            with Multipath(cluster.paths(node), lun) as host:
                for lba in 0, oracle.sectors - 64:
                    oracle.write(host, lba, 64)
            if len(made) == 1:
                all_have_one.wait(PATIENCE_SECONDS)
        return made

    def check(number):
        """A move empties the cache, so the new owner reads the data and its maps from the array."""
        partner = nodes[number ^ 1]
        for lun, oracle in made[number].items():
            partner.svcctl(f"movevdisk -node {partner.name} v{lun}")
            with Multipath(cluster.paths(partner), lun) as host:
                for lba in 0, oracle.sectors // 2, oracle.sectors - 128:
                    oracle.read(host, lba, 128)

    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(allocate, range(8)))
        list(threads.map(check, range(8)))
    count = sum(map(len, made))
    assert at_first - 4 <= count <= at_first
    for node in nodes:
        assert len({row["vdisk_UID"] for row in node.json("lsvdisk")}) == count
        assert [row["status"] for row in node.json("lsnode")] == ["online"] * 8
