"""A cluster loses every state_dir and etcd; and a pair gets a new program, one node at a time."""

import os
import shutil
from pathlib import Path

from harness.copy_fixtures import FAST, Site, Vdisk
from harness.oracle import SECTOR
from harness.pair_fixtures import NO_FAILOVER, PairVolume, verify_on_array
from harness.relay import MEDIUM_ERROR, WRITES
from harness.rescue import check_disks, findings, long_ports, make_blank, recover, wait_for_copies
from harness.system import BIN, MIB, output_of, run, wait_until

FIRST_EXTENT = range(16 * MIB // SECTOR, 32 * MIB // SECTOR)  # Of an mdisk of 128 MiB.


def lose_everything(cluster, site, lose_memory=True):
    cluster.kill(*cluster.nodes, lose_memory=False)
    for node in cluster.nodes:
        make_blank(node, lose_memory)
    cluster.etcd.wipe()
    cluster.etcd.start()
    for vdisk in site.vdisks:
        vdisk.oracle.power_lost()


def test_a_pair_is_rebuilt_by_one_node_and_becomes_a_pair_again(make_cluster):
    cluster = make_cluster(array=False, mdisk_mib=256)
    first, second = cluster.nodes
    site = Site(first, cluster=cluster)
    thick = site.make("thick", options="-node node1")
    thin = site.make("thin", mib=20, options="-node node2 -rsize 0% -autoexpand")
    thin.snapshot("snap")
    thin.write(1, 2)
    site.make("migrant", options="-node node2")
    site.run(f"migratevdisk -vdisk migrant -mdiskgrp pool1 -rate {FAST} -wait")
    names = [(row["iscsi_name"], row["id"]) for row in site.show("lsnode")]
    uids = [row["vdisk_UID"] for row in site.show("lsvdisk")]
    with thick.load(), thin.load():
        site.run("movevdisk -node node1 thin")
    lose_everything(cluster, site, lose_memory=False)
    assert check_disks(first).returncode == 0

    tables = {table: first.config.pop(table) for table in ("cluster", "fabric")}
    first.start()
    assert "was a cluster" in first.refusal("recoversystem -execute")
    first.stop()
    first.config |= tables
    cluster.start(first)
    report = recover(first)
    assert (report["clustered"], report["offline_vdisk_count"], findings(report, "doubt")) == ("yes", "0", [])
    assert "etcd" in report["cache"]
    cluster.wait_until_online(first)
    assert "1002" in [row["event_id"] for row in site.show("lseventlog")]
    cluster.start(second)
    assert [(row["iscsi_name"], row["id"]) for row in second.json("lsnode")] == names
    assert [row["vdisk_UID"] for row in second.json("lsvdisk")] == uids
    for vdisk in site.vdisks:
        vdisk.verify()
    with thick.load():
        cluster.kill(first)
        site.node = second
    for vdisk in site.vdisks:
        vdisk.verify()


def test_what_only_another_group_knew_of_a_stale_copy_is_recovered(make_cluster):
    """With etcd down, a pair's marks never reach the configuration."""
    cluster = make_cluster(nodes=1, start=False)
    first, third, fourth = cluster.nodes[0], cluster.add_node(io_group=1), cluster.add_node(io_group=1)
    cluster.start()
    site = Site(first, cluster=cluster)
    site.run("mkvdisk -name filler -mdiskgrp pool1 -size 1 -unit mb")  # So that only copy 0 is in a first extent.
    site.run("mkvdisk -name mirror -mdiskgrp pool0 -size 2 -unit mb -iogrp 0 -cache none")
    site.run(f"movevdisk -iogrp 1 -node {third.name} mirror")  # Its tenure is no longer its serial.
    cluster.wait_for_owner("mirror", third)
    mirror = Vdisk(site, "mirror")
    mirror.connect = lambda: cluster.path(third).login(mirror.lun)
    mirror.fill()
    site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {FAST} -wait mirror")
    wait_until(lambda: mirror.copies("sync") == [("yes",), ("yes",)], "the copies to agree")
    site.run("chvdisk -syncrate 0 mirror")
    wait_for_copies(third, 2)
    cluster.etcd.freeze()
    cluster.cables[third].answer(MEDIUM_ERROR, opcodes=WRITES, lbas=FIRST_EXTENT)
    mirror.write(0, 1)
    lose_everything(cluster, site)
    cluster.cables[third].stop_answering()

    cluster.start(first)
    assert recover(first)["offline_vdisk_count"] == "0"
    cluster.start(third, fourth)
    mirror.verify()
    wait_until(lambda: mirror.copies("sync") == [("no",), ("yes",)], "the stale copy to be listed")


def test_a_configuration_that_outgrows_its_room_raises_an_alert_and_is_not_trusted(make_cluster):
    cluster = make_cluster(nodes=1, array=False, mdisks=1)
    (node,) = cluster.nodes
    site = Site(node, ["mdisk0"])
    while site.show("lsconfigcopy")[0]["status"] != "too_small":
        for _ in range(10):
            site.run(f"mkhost -iscsiname {long_ports()}")
    assert "1015" in [row["event_id"] for row in site.show("lseventlog")]
    site.make("v").verify()
    node.stop()
    cluster.start()
    wait_until(lambda: [row["status"] for row in site.show("lsconfigcopy")] == ["too_small"], "the next run's head")
    lose_everything(cluster, site)
    cluster.start()
    assert "outgrown" in node.refusal("recoversystem -execute")


def test_a_blank_cluster_of_two_nodes_is_refused(make_cluster):
    for node in make_cluster(array=False).nodes:
        assert "cluster of one node" in node.refusal("recoversystem")


def next_release(folder):
    """This program under another path, with the last digit of its version changed."""
    banner = output_of(run([BIN / "svcnode", "--version"])).strip()
    newer = banner[:-1] + str((int(banner[-1]) + 1) % 10)
    program = Path(shutil.copy(BIN / "svcnode", folder))
    program.write_bytes(program.read_bytes().replace(banner.encode(), newer.encode()))
    return program, newer


def test_a_pair_is_upgraded_one_node_at_a_time_under_load(make_cluster, tmp_path):
    cluster = make_cluster(lease=NO_FAILOVER)
    program, version = next_release(tmp_path)
    volumes = [PairVolume(cluster, node, f"of{node.name}") for node in cluster.nodes]
    with volumes[0].load() as load, volumes[1].load():
        for node, partner in cluster.nodes, cluster.nodes[::-1]:
            assert partner.json("lssystem")["cluster_status"] == "online"
            node.stop()
            load.wait_for(30)
            node.program = program
            cluster.start(node)
            cluster.wait_for_status(node, "online", asking=partner)
            assert os.readlink(f"/proc/{node.pid}/exe") == str(program)
            assert version in node.json("lssystem")["code_level"]
            partner.svcctl(f"mksnapshot -name with{node.name} of{node.name}")
            load.wait_for(30)
    for host in volumes[0].hosts + volumes[1].hosts:
        assert host.longest_seconds < 25, "it waited for a lease"
    verify_on_array(cluster, *volumes)
