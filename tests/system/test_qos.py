"""Throttles and statistics. A loaded machine only slows things, so these test that a throttle is never passed."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.pair_fixtures import NO_FAILOVER
from harness.system import MIB, wait_until
from harness.volume import Volume

CREDIT_SECONDS = 0.05
NOISY_IQN = "iqn.2026-12.test:noisy"


@pytest.fixture
def node(make_node):
    """`vdisk0` and `vdisk1` are at LUNs 0 and 1, and on different shards."""
    node = make_node(start=False, mdisks=1, cache_mib=16)
    node.config["cores"] = sorted(os.sched_getaffinity(0))[:2]
    node.start()
    for name in "vdisk0", "vdisk1":
        node.provision(name, mib=16)
    return node


def seconds_to_read(sessions, commands, blocks=1):
    """Each of them reads that often, all at the same time."""

    def read(session):
        with session:
            for _ in range(commands):
                session.read(0, blocks)

    start = time.monotonic()
    with ThreadPoolExecutor() as threads:
        list(threads.map(read, sessions))
    return time.monotonic() - start


def delayed(node, vdisk="vdisk0"):
    return int(node.json("lsvdiskstats -total", vdisk)["throttled_commands"])


def statistic(rows, name, field="stat_peak"):
    return next(int(row[field]) for row in rows if row["stat_name"] == name)


def test_a_throttle_of_several_vdisks_holds_across_shards(node):
    node.svcctl("mkhostcluster -name cluster0 -host host0")
    for kind, name in ("host", "host0"), ("hostcluster", "cluster0"), ("mdiskgrp", "pool0"):
        node.svcctl(f"mkthrottle -name T -type {kind} -{kind} {name} -iops 200")
        assert seconds_to_read([node.login(0), node.login(1)], 40) > 79 / 200 - CREDIT_SECONDS
        node.svcctl("rmthrottle T")


def test_a_throttle_covers_just_what_belongs_to_its_object_now(node):
    def is_throttled(vdisk, lun):
        """Any command of 2 MiB has a second piece, which 10 MiB a second would have to delay."""
        before = delayed(node, vdisk)
        seconds_to_read([node.login(lun)], 2, blocks=2 * MIB // 512)
        return delayed(node, vdisk) > before

    node.svcctl("chvdisk -rate 10 -unitmb vdisk0")
    node.restart()
    assert (is_throttled("vdisk0", 0), is_throttled("vdisk1", 1)) == (True, False)
    node.svcctl("chvdisk -rate 0 -unitmb vdisk0")
    assert not is_throttled("vdisk0", 0)

    node.svcctl("mkhostcluster -name cluster0")
    node.svcctl("mkthrottle -type hostcluster -hostcluster cluster0 -bandwidth 10")
    node.svcctl("addhostclustermember -host host0 cluster0")
    assert is_throttled("vdisk1", 1)
    node.svcctl("rmhostclustermember -host host0 -keepmappings cluster0")
    assert not is_throttled("vdisk1", 1)

    node.svcctl("mkthrottle -type mdiskgrp -mdiskgrp pool0 -bandwidth 10")
    assert is_throttled("later", node.provision("later", mib=16))


def test_a_throttle_changes_under_verified_writes(node):
    volume = Volume(node, "busy", mib=16)
    with volume.load(threads=4) as load:
        for command in (
            "mkthrottle -name T -type vdisk -vdisk busy -iops 1 -bandwidth 1",
            "chthrottle -iops 300 -bandwidth 0 T",
            "mkthrottle -type host -host host0 -bandwidth 50",
            "rmthrottle T",
        ):
            node.svcctl(command)
            load.wait_for(2 if "-iops 1 " in command else 40)
    volume.verify()
    assert delayed(node, "busy") > 0


def test_throttles_are_listed_refused_and_removed_with_their_objects(node):
    node.svcctl("mkthrottle -name T -type vdisk -vdisk vdisk0 -iops 100")
    node.svcctl("chvdisk -rate 7 -unitmb vdisk0")
    listed = node.json("lsthrottle")
    fields = "throttle_name", "object_name", "throttle_type", "IOPs_limit", "bandwidth_limit_MB"
    assert [[row[field] for field in fields] for row in listed] == [["T", "vdisk0", "vdisk", "100", "7"]]
    assert node.vdisk()["IOPs_limit"] == "100"
    for command, reason in {
        "mkthrottle -type vdisk -vdisk vdisk0 -iops 5": "chthrottle",
        "mkthrottle -type vdisk -vdisk vdisk1": "-iops or -bandwidth",
        "mkthrottle -type host -vdisk vdisk1 -iops 5": "takes -host",
        "mkthrottle -type host -host nobody -iops 5": "nobody",
        "chthrottle -iops 0 -bandwidth 0 T": "rmthrottle",
        "chthrottle -iops 33554433 T": "33554432",
        "lsvdiskstats -total -interval 2": "together",
        "lssystemstats -history vdisk_ioo": "did you mean vdisk_io",
        "top -count 0": "-count",
    }.items():
        assert reason in node.refusal(command)
    assert node.json("lsthrottle") == listed
    assert "100%" in node.try_svcctl("rmvdisk -force -wait vdisk0").stderr
    assert node.json("lsthrottle") == []


def test_meters_count_exactly_what_hosts_and_disks_did(node):
    node.provision("direct", mib=16, options="-cache none")
    with node.login(1) as cached, node.login(2) as direct:
        cached.write(0, b"x" * 8192)
        for _ in range(3):
            cached.read(0, 8)
        cached.flush()
        direct.write(0, b"x" * 4096)
        before = node.json("lsmdiskstats -total -bytes mdisk0")
        direct.read(0, 8)

    def counts(command):
        row = node.json(f"{command} -total -bytes")
        assert sum(int(bucket["read_count"]) for bucket in row["histogram"]) == int(row["reads"])
        return [int(row[field]) for field in ("reads", "read_capacity", "read_hits", "writes", "write_capacity")]

    assert counts("lsvdiskstats vdisk0") == [0] * 5
    assert counts("lsvdiskstats vdisk1") == [3, 12288, 3, 1, 8192]
    assert counts("lshoststats host0") == counts("lsnodeiostats node1") == [4, 16384, 3, 2, 12288]
    after = node.json("lsmdiskstats -total -bytes mdisk0")
    heads = 8 * 4096  # Of the configuration's copies, which the node reads every few seconds.
    assert (int(after["read_capacity"]) - int(before["read_capacity"])) % heads == 4096
    assert int(after["write_capacity"]) >= 12288


def test_top_and_the_statistics_show_who_is_noisy(node):
    node.svcctl("mkhost -name noisy -iscsiname", NOISY_IQN)
    node.svcctl("mkvdiskhostmap -force -host noisy vdisk1")
    with node.login(0) as quiet, node.login(initiator=NOISY_IQN) as noisy, ThreadPoolExecutor() as threads:
        answer = threads.submit(node.json, "top -rows 1")
        while not answer.done():
            quiet.read(0, 1)
            for _ in range(5):
                noisy.read(0, 1)
    rows = [(row["type"], row["name"]) for row in answer.result() if row["type"] != "mdisk"]
    assert rows == [("node", "node1"), ("host", "noisy"), ("vdisk", "vdisk1")]

    wait_until(lambda: statistic(node.json("lssystemstats"), "vdisk_r_io") > 0, "a sample")
    system = node.json("lssystemstats")
    assert (len(system), len(node.json("lsnodestats"))) == (49, 46)
    assert [system[place]["stat_name"] for place in (11, 37, 48)] == ["vdisk_io", "power_w", "iser_io"]
    assert statistic(system, "iscsi_io") == statistic(system, "vdisk_io") == statistic(system, "vdisk_r_io")
    assert statistic(system, "vdisk_w_io") == statistic(system, "iser_io") == 0
    history = node.json("lssystemstats -history vdisk_io")
    assert statistic(system, "vdisk_io") in [int(row["stat_value"]) for row in history]


def test_a_pair_shares_a_throttle_and_either_node_reports_on_both(make_cluster):
    cluster = make_cluster(array=False, lease=NO_FAILOVER)
    first, second = cluster.nodes
    for number, owner in enumerate(cluster.nodes):
        first.provision(f"vdisk{number}", mib=16, options=f"-node {owner.name}")
        cluster.wait_for_owner(f"vdisk{number}", owner)
    second.svcctl("mkthrottle -type host -host host0 -iops 200")
    # One of them is forwarded. Were each node to allow it all, this would take 0.7 s.
    assert seconds_to_read([first.login(0), first.login(1)], 150) > 1
    for node in cluster.nodes:
        assert node.json("lshoststats -total host0")["reads"] == "300"
        assert [row["reads"] for row in node.json("lsnodeiostats -total")] == ["150", "150"]
    wait_until(lambda: statistic(first.json("lsnodestats node2"), "vdisk_io") > 0, "the partner's sample")
