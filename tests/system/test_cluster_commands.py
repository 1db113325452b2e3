"""Commands in a cluster: any node takes them, and what they take away stays pending until its group lets go."""

import signal
import struct

import pytest

from harness.iscsi import HOST_IQN, IscsiError
from harness.system import MIB, run, wait_until

DATA = b"d" * 4096


def free_mib(node):
    return int(node.json("lsmdiskgrp -bytes pool0")["free_capacity"]) // MIB


def event_ids(node, options=""):
    return {row["event_id"] for row in node.json(f"lseventlog {options}")}


def alerts(node):
    return event_ids(node, "-message no -fixed no")


def write(node, lun):
    with node.login(lun) as session:
        session.write(0, DATA)


def read(node, lun):
    with node.login(lun) as session:
        return session.read(0, 8)


def head_of(path):
    with path.open("rb") as file:
        return file.read(len(DATA))


def register(session, key):
    session.execute(struct.pack(">BBB2xIx", 0x5F, 0, 0, 24), struct.pack(">QQ8x", 0, key))


def keys(node, vdisk):
    return [row["key"] for row in node.json("lsvdiskreservation", vdisk)]


def test_either_node_takes_any_command_and_lists_the_whole_cluster(make_cluster):
    cluster = make_cluster(array=False)
    first, second = cluster.nodes
    luns = [node.provision(f"v{number}", mib=1) for number, node in enumerate([second, first, first, second])]
    assert [second.vdisk(f"v{number}")["preferred_node_id"] for number in range(4)] == ["1", "2", "1", "2"]
    for listing in "lsmdiskgrp", "lsvdisk", "lshostvdiskmap", "lsportip", "lsiogrp":
        assert first.json(listing) == second.json(listing)
    assert [row["port"] for row in first.json("lsportip")] == [node.portal().split(":")[1] for node in cluster.nodes]
    script = second.svcctl("hostsetup host0")
    assert all(node.portal() in script and node.target_name() in script for node in cluster.nodes)
    assert "prio alua" in script
    assert run(["sh", "-n", "-c", script]).returncode == 0

    first.svcctl("movevdisk -node node2 v1")
    with second.login(luns[1]) as session:
        register(session, 7)
        session.write(0, DATA)
        assert first.json("lshost host0")["nodes"][0]["node_logged_in_count"] == "1"
    assert keys(first, "v1") == ["0x7"]
    first.svcctl("rmvdiskreservation v1")
    assert keys(second, "v1") == []
    first.svcctl("chvdisk -cache none v1")
    assert [first.vdisk("v1")[field] for field in ("cache", "fast_write_state")] == ["none", "empty"]

    with second.login(luns[1]) as session:
        first.svcctl("rmvdiskhostmap -host host0 v1")
        with pytest.raises(IscsiError):
            session.read(0, 8)
    with pytest.raises(IscsiError):
        second.login(initiator="iqn.test:stranger")
    assert [row["name"] for row in first.json("lshostcandidate")] == ["iqn.test:stranger"]

    before = free_mib(first)
    first.svcctl("rmvdisk -force v1")
    assert free_mib(second) == before + 16
    second.svcctl("rmmdiskgrp -force pool0")
    assert not any(head_of(disk).strip(b"\0") for disk in first.mdisk_files), "a label is left"
    first.svcctl("mkmdiskgrp -name pool0 -ext 16")
    write(second, first.provision("image", mib=128, options="-vtype image -mdisk mdisk1"))
    second.svcctl("rmvdisk -force image")
    assert head_of(first.mdisk_files[1]) == DATA
    assert alerts(first) | alerts(second) == set()


def test_a_node_that_was_away_takes_in_swapped_names_ports_and_luns_at_once(make_cluster):
    cluster = make_cluster(array=False)
    away, other = cluster.nodes
    other.provision("old", mib=1)
    other.svcctl("mkhost -name spare -iscsiname iqn.test:spare")
    away.stop()
    other.svcctl("rmmdiskgrp -force pool0")
    other.svcctl("mkmdiskgrp -name pool0 -ext 32 -mdisk mdisk1")
    other.svcctl("rmhostport -iscsiname", HOST_IQN, "host0")
    other.svcctl("addhostport -iscsiname", HOST_IQN, "spare")
    other.svcctl("chhost -name former host0")
    other.svcctl("chhost -name host0 spare")
    lun = other.provision("new", mib=1, options="-node node1")
    write(other, lun)

    # Started without etcd, it first builds all that it remembers, and must then change that.
    cluster.etcd.stop()
    away.start()
    assert [(row["name"], row["status"]) for row in away.json("lsvdisk")] == [("old", "offline")]
    assert "etcd" in away.refusal("mkhostcluster")
    assert away.json("lssystem")["cluster_status"] == "degraded"
    wait_until(lambda: "1008" in alerts(away), "the alert about etcd")
    cluster.etcd.start()
    cluster.wait_until_online()
    cluster.wait_for_owner("new", away)
    assert read(away, lun) == DATA
    for listing in "lsmdiskgrp", "lshostvdiskmap", "lsvdiskextent":
        assert away.json(listing) == other.json(listing)
    wait_until(lambda: "1008" not in alerts(away), "the alert to clear")


def test_space_stays_taken_until_the_group_has_let_go_or_has_no_node_left(make_cluster):
    cluster = make_cluster(1, array=False)
    (stays,) = cluster.nodes
    (goes,) = cluster.start(cluster.add_node(io_group=1))
    stays.provision("own", mib=1)
    luns = {name: stays.provision(name, mib=1, options="-iogrp 1") for name in ("first", "second", "moved")}
    with goes.login(luns["moved"]) as session:
        register(session, 9)
        session.write(0, DATA)
    with pytest.raises(IscsiError):
        read(stays, luns["moved"])

    before = free_mib(stays)
    assert "-force" in stays.refusal("stopsystem -node", goes.name)
    cluster.kill(goes)
    cluster.wait_for_status(goes, "offline", asking=stays)
    assert stays.vdisk("first")["status"] == "offline"
    stays.svcctl("rmvdisk -force first")
    assert "stays in io_grp1" in stays.refusal("movevdisk -iogrp 0 moved")
    cluster.kill(stays)
    cluster.start(stays)
    assert free_mib(stays) == before
    cluster.start(goes)
    wait_until(lambda: free_mib(stays) == before + 16, "the group to release the vdisk")

    assert "-force" in stays.refusal("rmnode", goes.name)
    stays.svcctl("rmnode -force", goes.name)
    assert goes.wait_for_exit() == 0
    stays.svcctl("rmvdisk -force second")
    stays.svcctl("movevdisk -iogrp 0 moved")
    wait_until(lambda: free_mib(stays) == before + 32, "the other group's node to release the vdisk")
    assert (read(stays, luns["moved"]), keys(stays, "moved")) == (DATA, ["0x9"])
    assert [row["name"] for row in stays.json("lsiogrp")] == ["io_grp0"]


def test_a_frozen_node_holds_up_no_command_and_restarts_in_place(make_cluster):
    cluster = make_cluster(array=False)
    frozen, other = cluster.nodes
    lun = other.provision(mib=1, options="-node node1")
    write(frozen, lun)
    cluster.freeze(frozen)
    assert "-force" in other.refusal("stopsystem -node", other.name)
    other.svcctl("mkhostcluster -name meanwhile")
    cluster.wait_for_owner("vdisk0", other)
    wait_until(lambda: "1007" in alerts(other), "the alert about the partner")
    assert other.json("lsiogrp 0")["status"] == "degraded"

    cluster.thaw(frozen)
    wait_until(lambda: frozen.log().count("is ready") == 2, "the restart")
    cluster.wait_until_online()
    assert "1010" in event_ids(frozen)
    assert frozen.json("lshostcluster")[0]["name"] == "meanwhile"
    assert read(frozen, lun) == DATA
    wait_until(lambda: "1007" not in alerts(other), "the alert to clear")


def test_an_unmap_says_so_if_a_node_that_serves_cannot_hear_of_it(make_cluster):
    cluster = make_cluster(array=False, wires=True, lease="30s")
    deaf, other = cluster.nodes
    other.provision(mib=1, options="-node node1")
    cluster.etcd_wires[deaf].cut()
    assert "node1 has not confirmed" in other.refusal("rmvdiskhostmap -host host0 vdisk0")
    assert other.json("lsvdiskhostmap") == []
    assert "-force" in other.refusal("stopsystem -node", other.name)


def test_nodes_stop_and_leave_by_command_or_without_etcd(make_cluster):
    cluster = make_cluster(array=False)
    first, second = cluster.nodes
    lun = first.provision(mib=1)
    write(first, lun)
    assert "-force" in first.refusal("stopsystem")
    first.svcctl("stopsystem -force")
    assert [node.wait_for_exit() for node in cluster.nodes] == [0, 0]
    assert not any(
        list(node.memory_dir.iterdir()) or (node.state_dir / "cache.dump").exists() for node in cluster.nodes
    )

    cluster.start()
    cluster.wait_for_status(second, "online", asking=first)
    first.svcctl("rmnode", first.name)
    assert first.wait_for_exit() == 0
    assert [row["name"] for row in second.json("lsnode")] == [second.name]
    assert "only one" in second.refusal("rmnode -force", second.name)

    cluster.etcd.freeze()
    second.stop()
    second.spawn()
    wait_until(lambda: second.log().count("starting from this node's copy") == 1, "the start without etcd")
    second.stop(signal.SIGPWR)
    cluster.etcd.thaw()
    cluster.start(second)
    assert read(second, lun) == DATA
