"""svcctl health under real faults, and that each alert ends with its cause."""

import json
import re
import signal
import time

import pytest

from harness.copy_fixtures import Site
from harness.iscsi import ScsiError
from harness.pair_fixtures import PairVolume
from harness.system import ROOT, wait_until

FIELDS = "severity event_id object_type object_name since description hosts data_at_risk remedy".split()


def health(node):
    """The problems, by their event ids and objects."""
    done = node.try_svcctl("health -json")
    rows = json.loads(done.stdout)
    assert all(list(row) == FIELDS for row in rows)
    assert done.returncode == max(({"warning": 1, "critical": 2}[row["severity"]] for row in rows), default=0)
    problems = {f"{row['event_id']} {row['object_name']}": row for row in rows}
    assert len(problems) == len(rows)
    return problems


def wait_for_problems(node, *expected):
    """Until it has just these. Returns them in that order."""
    last = {}

    def matches():
        nonlocal last
        last = health(node)
        return last.keys() == set(expected)

    try:
        wait_until(matches, f"the problems {expected}")
    except TimeoutError:
        pytest.fail(f"expected {expected}, but health says {last}")
    return [last[key] for key in expected]


def wait_until_well(*nodes):
    for node in nodes:
        wait_for_problems(node)
        wait_until(lambda: not node.json("lseventlog -message no -fixed no"), "the alerts to clear")  # noqa: B023


def gist(problem):
    return problem["severity"], problem["hosts"], problem["data_at_risk"]


def mark_fixed(node, event_id):
    (alert,) = node.json(f"lseventlog -fixed no -filtervalue event_id={event_id}")
    node.svcctl("cheventlog -fix", alert["sequence_number"])


def fill_until_refused(vdisk):
    def is_refused():
        try:
            vdisk.fill()
        except ScsiError as error:
            return error.sense == (0x7, 0x27, 0x07)
        pytest.fail("every write found space")

    wait_until(is_refused, "a write to find no space")


def test_the_exit_status_is_unknown_without_an_answer(node):
    assert node.svcctl("health") == "OK: nothing is wrong\n"
    assert node.json("health") == []

    def unknown(command):
        done = node.try_svcctl(command)
        assert done.returncode == 3
        return done.stdout

    assert "did you mean -timeout?" in unknown("health -timeot 1")
    node.send(signal.SIGSTOP)
    try:
        assert "has not answered in 1 s" in unknown("health -timeout 1")
    finally:
        node.send(signal.SIGCONT)
    node.stop()
    assert unknown("health").startswith("UNKNOWN: cannot reach a node")
    assert unknown("health -json") == ""


def test_the_manual_gives_the_same_remedy_for_every_alert(node):
    rows = re.findall(r"^\| (\d+) \| alert \|.*\| (.*) \|$", (ROOT / "docs/events.md").read_text(), re.MULTILINE)
    manual = {number: re.sub(r"[`[]|\]\(.*?\)", "", remedy) for number, remedy in rows}
    assert manual == {row["event_id"]: row["remedy"] for row in node.json("lsremedy")}
    assert node.json("lsremedy 2001")["severity"] == "critical"
    assert "CMMVC5754E" in node.refusal("lsremedy 1001")


def test_a_cut_cable_and_then_a_dead_array(make_rig):
    rig = make_rig(no_path_timeout="300ms")
    node, lun = rig.node, rig.add_lun()
    spare = rig.add_lun(cables=[rig.relay.cable(rig.array)])
    node.start()
    node.wait_for_mdisks(2)
    rig.wait_for_paths(lun)
    mdisk, host_lun = rig.mdisk(lun)["name"], rig.vdisk_on(lun)
    node.svcctl("mkhost -name 'db 2' -iscsiname iqn.2026-12.test:db2")
    node.svcctl("mkhostcluster -name dbs -host 'db 2'")
    node.svcctl("mkvolumehostclustermap -force -hostcluster dbs vdisk0")
    node.svcctl(f"mkmdiskgrp -name other -ext 16 -mdisk {rig.mdisk(spare)['name']}")
    node.svcctl("mkvdisk -name unhurt -mdiskgrp other -size 16")
    node.svcctl("mkhost -name bystander -iscsiname iqn.2026-12.test:bystander")
    node.svcctl("mkvdiskhostmap -host bystander unhurt")
    wait_until_well(node)

    before = time.strftime("%y%m%d%H%M%S", time.localtime(time.time() - 1))
    rig.cables[0].cut()
    (path,) = wait_for_problems(node, f"2010 {mdisk}")
    assert gist(path) == ("warning", "db 2,host0", "no")
    assert before <= path["since"] <= time.strftime("%y%m%d%H%M%S")
    assert rig.cables[0].url(lun) in path["description"]
    assert f"lsmdiskpath {mdisk} " in path["remedy"]
    mark_fixed(node, 2010)
    assert list(health(node).values()) == [path]

    with node.login(host_lun) as host:
        host.write(0, b"x" * 4096, fua=True)
        rig.cables[1].stall()
        host.write(8, b"y" * 8192)
    rig.cables[1].cut()
    wait_until(lambda: node.json("lseventlog -fixed no -filtervalue event_id=4001"), "a destage to fail")
    (array,) = wait_for_problems(node, f"2001 {mdisk}")
    assert gist(array) == ("critical", "db 2,host0", "yes")
    assert array["description"].endswith("; 1 vdisk is offline, with 8.00KB of writes in the cache")
    done = node.try_svcctl("health")
    print(done.stdout)
    assert done.returncode == 2
    assert done.stdout.startswith(f"CRITICAL: mdisk {mdisk}: Mdisk is offline; 1 problem, data is at risk\n")
    assert "\n  hosts         db 2, host0\n" in done.stdout

    rig.mend_all()
    wait_until_well(node)


def test_paths_that_are_down_at_the_start_or_all_at_once_or_no_longer_matter(make_rig):
    rig = make_rig()
    node, lun = rig.node, rig.add_lun()
    rig.cables[0].cut()
    node.start()
    node.wait_for_mdisks(1)
    (unopened,) = wait_for_problems(node, "2012 node1")
    assert rig.cables[0].url(lun) in unopened["description"]
    rig.mend_all()
    wait_until_well(node)

    rig.vdisk_on(lun)
    for cable in rig.cables:
        cable.cut()
    rig.wait_for_paths(lun, active=False)
    assert gist(health(node)["2010 mdisk0"]) == ("critical", "host0", "no")
    rig.cables[1].mend()
    rig.wait_for_paths(lun, rig.cables[1:])
    node.svcctl("rmmdiskgrp -force pool1")
    wait_until_well(node)
    node.svcctl("mkmdiskgrp -ext 16 -mdisk mdisk0")
    wait_for_problems(node, "2010 mdisk0")


def test_a_full_pool(make_site):
    site = make_site(pools=1, mdisk_mib=64)
    site.run("chmdiskgrp -warning 50% pool0")
    thin = site.make("thin", mib=64, options="-rsize 0 -autoexpand -warning 0", fill=False)
    fill_until_refused(thin)
    write, pool = wait_for_problems(site.node, "3004 thin", "1021 pool0")
    assert (gist(write), gist(pool)) == (("critical", "host0", "no"), ("warning", "", "no"))
    assert list(health(site.node)) == ["3004 thin", "1021 pool0"]
    site.run("addmdisk -mdisk mdisk1:mdisk2 pool0")
    wait_until_well(site.node)


def test_a_snapshot_that_ran_out_of_space_is_remembered_until_it_goes(site: Site):
    source = site.make("source", mib=32)
    site.make("target", mib=32, options="-rsize 0 -warning 0", fill=False)
    site.run("mkfcmap -name map -source source -target target -copyrate 0")
    site.run("startfcmap -prep map")
    source.fill()
    site.wait_for_map("map", "stopped")
    site.node.restart()
    (stopped,) = wait_for_problems(site.node, "3006 target")
    assert gist(stopped) == ("critical", "host0", "yes")
    mark_fixed(site.node, 3006)
    wait_for_problems(site.node, "1032 target")
    site.run("rmvdiskhostmap -host host0 target")
    wait_until_well(site.node)


def test_a_blocked_copy_that_is_given_up_leaves_no_alert(site: Site):
    site.make("source", mib=32)
    site.run("mkvdisk -name target -mdiskgrp pool1 -size 32 -rsize 0 -warning 0")
    site.run("mkfcmap -name map -source source -target target -copyrate 150")
    site.run("startfcmap -prep map")
    wait_until(lambda: "3007 target" in health(site.node), "the copy to be blocked")
    site.run("stopfcmap map")
    site.run("expandvdisksize -rsize 16 -unit mb target")
    wait_until_well(site.node)


def test_lost_data_waits_for_an_admin(make_node):
    node = make_node(ups=True)
    node.provision("db")
    node.kill()
    node.lose_memory()
    node.start()
    node.restart()
    cache, vdisk = wait_for_problems(node, "1002 node1", "1003 db")
    assert gist(cache) == gist(vdisk) == ("critical", "host0", "yes")
    for problem in cache, vdisk:
        node.svcctl(re.search(r"[Rr]un (.*?)[,.]", problem["remedy"])[1])
    wait_until_well(node)


def test_any_node_tells_of_the_whole_cluster(make_cluster):
    cluster = make_cluster(nodes=3)
    first, second, other = cluster.nodes
    PairVolume(cluster, first)
    wait_until_well(*cluster.nodes)

    cluster.cables[second].cut()
    for path in wait_for_problems(other, "2010 mdisk0", "2010 mdisk1"):
        assert path["description"].endswith("(seen by node2)")
    cluster.cables[second].mend()
    wait_for_problems(other)

    cluster.kill(first)
    cluster.wait_for_owner("vdisk0", second)
    cluster.wait_until_drained()
    for node in second, other:
        dead, alone = wait_for_problems(node, "1030 node1", "1007 node2")
        wait_until(lambda: health(node)["1007 node2"]["data_at_risk"] == "no", "the drain")  # noqa: B023
        assert (dead["severity"], dead["hosts"]) == (alone["severity"], alone["hosts"]) == ("warning", "host0")

    cluster.start(first)
    wait_until_well(*cluster.nodes)
    cluster.kill(first, second, lose_memory=False)
    for dead in wait_for_problems(other, "1030 node1", "1030 node2"):
        assert gist(dead) == ("critical", "host0", "yes")
    cluster.start(first, second)
    wait_until_well(*cluster.nodes)

    cluster.etcd.stop()
    etcd, _, _ = wait_for_problems(first, "1008 node1", "1031 node2", "1031 node3")
    assert gist(etcd) == ("warning", "", "no")


def test_an_alert_does_not_stay_behind_on_a_former_owner(make_cluster):
    cluster = make_cluster(array=False)
    first, second = cluster.nodes
    site = Site(first, cluster=cluster)
    thin = site.make("thin", mib=32, options="-node node1 -rsize 0 -warning 0", fill=False)
    fill_until_refused(thin)
    wait_for_problems(second, "3004 thin")
    site.run("movevdisk -node node2 thin")
    site.run("expandvdisksize -rsize 32 -unit mb thin")
    wait_until_well(first, second)


def test_a_broken_link_between_sites(sites):
    master, _ = sites.replicate("db", "-cluster west")
    east, west = sites.near.node, sites.far.node
    wait_until_well(east, west)
    sites.cut()
    master.write(0, 1)
    link, copy = wait_for_problems(east, "5213 east", "3010 db")
    assert (gist(link), gist(copy)) == (("warning", "", "no"), ("warning", "host0", "yes"))
    wait_for_problems(west, "5213 west")
    sites.mend()
    wait_until_well(east, west)
