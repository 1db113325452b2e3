"""Remote copy between two real systems: disasters, cut links, and the way back."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.copy_fixtures import Site, Vdisk
from harness.oracle import SECTOR
from harness.remote_fixtures import Journal, Sites, require_write_protected, wait_for_state
from harness.system import MIB, wait_until


def lose_power(site):
    site.node.kill()
    site.node.lose_memory()


def throttle(site, mbits):
    site.run(f"chpartnership -linkbandwidthmbits {mbits} {site.show('lspartnership')[1]['name']}")


def test_a_synchronous_secondary_has_every_acknowledged_write_when_the_primary_loses_power(sites):
    master, aux = sites.relate("r")
    require_write_protected(aux)
    with master.load() as load:
        sites.near.run("startrcrelationship -wait r")
        load.wait_for(100)
        load.expect_errors()
        lose_power(sites.near)
    assert wait_for_state(sites.far, "r", "consistent_disconnected")["primary"] == "master"
    require_write_protected(aux)

    sites.far.run("stoprcrelationship -access r")
    master.oracle.node_crashed()
    aux.verify()
    aux.fill()
    sites.far.verify_without_cache(aux)


def test_cycles_follow_each_other_and_the_secondary_is_no_older_than_it_says(sites):
    master, aux = sites.replicate("r", "-global -cycleperiodseconds 5", fill=False)
    first = sites.far.show("lsrcrelationship r")["freeze_time"]
    journal = Journal(master)
    with journal.running():
        wait_until(lambda: sites.far.show("lsrcrelationship r")["freeze_time"] != first, "the next cycle")
        lose_power(sites.near)
    wait_for_state(sites.far, "r", "consistent_disconnected")
    promised = time.time() - float(sites.far.show("lsrcrelationship r")["copy_age_seconds"])
    sites.far.run("stoprcrelationship -access r")
    assert journal.instant(aux) >= journal.acknowledged_by(promised) > 0


@pytest.mark.parametrize("kind", ["", "-global"], ids=["resync", "cycle"])
def test_a_group_that_loses_its_primary_in_the_middle_of_an_update_opens_as_it_was_before(sites, kind):
    sites.near.run("mkrcconsistgrp -name g")
    masters, auxes = zip(*(sites.relate(name, f"{kind} -consistgrp g", fill=False) for name in "ab"), strict=True)
    journal = Journal(*masters)
    journal.go_round()
    sites.near.run("startrcconsistgrp -wait g")
    sites.far.run("stoprcconsistgrp g")
    before = journal.instant(*auxes)
    assert before == journal.acknowledged

    journal.fill_gaps()  # A minute's worth, on this link.
    throttle(sites.near, 1)
    with journal.running():
        sites.far.run("startrcconsistgrp g")
        wait_until(lambda: max(journal.numbers(*auxes)) > before, "the update to begin")
        assert sites.far.show("lsrcconsistgrp g")["state"] == "consistent_copying"
        rehearsals = [Vdisk(sites.far, name) for name in snapshots_of_group(sites.far, "ab")]
        lose_power(sites.near)
    assert journal.instant(*rehearsals) == before
    sites.far.run("stoprcconsistgrp -access g")
    assert journal.instant(*auxes) == journal.instant(*rehearsals) == before


def snapshots_of_group(site, names):
    site.run("mkfcconsistgrp -name drill")
    for name in names:
        site.run(f"mkvdisk -name {name}_drill -mdiskgrp pool0 -size 4 -rsize 0 -autoexpand")
        site.run(f"mkfcmap -source {name} -target {name}_drill -copyrate 0 -consistgrp drill")
    site.run("startfcconsistgrp -prep drill")
    return [f"{name}_drill" for name in names]


def test_hosts_go_on_when_the_link_is_cut_and_only_what_changed_is_sent_when_it_is_back(sites):
    master, aux = sites.replicate("r", mib=16)
    sites.near.run("stoprcrelationship r")
    sites.near.run("startrcrelationship -wait r")
    sites.cut()
    master.write(3, 1)
    assert "cannot be reached" in wait_for_state(sites.near, "r", "idling_disconnected")["detail"]
    sent = int(sites.near.show("lsrcrelationship r")["sent_bytes"])

    sites.mend()
    view = wait_for_state(sites.far, "r", "consistent_synchronized")
    assert MIB <= int(view["sent_bytes"]) - sent <= 2 * MIB
    aux.verify()


@pytest.mark.parametrize("kind", ["", "-global"], ids=["synchronous", "cycling"])
def test_the_drill_of_failover_and_return_moves_only_the_differences(sites, kind):
    east, west = sites.near, sites.far
    master, aux = sites.replicate("r", kind, mib=16)
    sites.cut()
    with east.node.login(master.lun) as session:
        session.write(10 * MIB // SECTOR, b"x" * MIB, fua=True)
    lose_power(east)

    west.run("stoprcrelationship -access r")
    aux.verify()
    aux.write(2, 1)

    east.node.start()
    sites.mend()
    for site in east, west:
        assert wait_for_state(site, "r", "idling")["primary"] == ""
        assert "CMMVC5963E" in site.node.refusal("startrcrelationship r")
    with east.node.login(master.lun) as session:
        assert session.read(10 * MIB // SECTOR, 1) == b"x" * SECTOR, "nothing is overwritten unasked"

    west.run("startrcrelationship -primary aux -force -wait r")
    assert 2 * MIB <= int(west.show("lsrcrelationship r")["sent_bytes"]) <= 4 * MIB
    require_write_protected(master)
    master.verify()

    aux.write(5, 1)
    east.run("switchrcrelationship -primary master r")
    require_write_protected(aux)
    master.verify()
    master.write(7, 1)
    for _ in range(2):
        west.run("switchrcrelationship -primary aux r")
    assert east.show("lsrcrelationship r")["primary"] == "aux"
    aux.verify()


def test_a_switch_under_writes_loses_none_that_was_acknowledged(sites):
    sites.far.run("mkrcconsistgrp -name g")
    masters, auxes = zip(*(sites.relate(name, "-global -consistgrp g", fill=False) for name in "ab"), strict=True)
    sites.near.run("startrcconsistgrp -wait g")
    journal = Journal(*masters)
    with journal.running():
        sites.far.run("switchrcconsistgrp -primary aux g")
    assert journal.instant(*auxes) == journal.instant(*masters) == journal.acknowledged


def test_a_switch_that_is_cut_short_is_undone_or_can_be_run_again(sites):
    east = sites.near
    master, aux = sites.replicate("r", "-global")
    throttle(east, 1)
    master.fill()

    def interrupt_switch(mishap):
        with ThreadPoolExecutor() as pool:
            switch = pool.submit(east.node.try_svcctl, "switchrcrelationship -primary aux r")
            wait_until(lambda: "switch is under way" in east.show("lsrcrelationship r")["detail"], "the switch")
            mishap()
        assert switch.result().returncode != 0
        return switch.result().stderr

    assert "nothing has changed" in interrupt_switch(sites.cut)
    master.write(0, 1)
    sites.mend()

    interrupt_switch(east.crash)
    east.node.start()
    require_write_protected(master)
    require_write_protected(aux)
    throttle(east, 0)
    east.run("switchrcrelationship -primary aux r")
    aux.verify()
    aux.write(0, 1)


def test_a_recovery_is_rehearsed_on_a_snapshot_while_the_copy_goes_on(sites):
    master, aux = sites.replicate("r")
    with master.load():
        rehearsal = aux.snapshot("drill")
        rehearsal.verify()
        rehearsal.write(1, 1)
    assert sites.near.show("lsrcrelationship r")["state"] == "consistent_synchronized"
    rehearsal.verify()
    sites.far.run("rmsnapshot -force drill")
    aux.verify()


@pytest.mark.parametrize("kind", ["", "-global"], ids=["synchronous", "cycling"])
def test_a_replicated_vdisk_grows_on_both_systems_from_either(sites, kind):
    master, aux = sites.replicate("r", kind)
    for site in sites.near, sites.far:
        with master.load():
            site.run("expandvdisksize -size 2 r")
        master.oracle.grow(2 * MIB // SECTOR)
        assert int(master.view()["capacity"]) == int(aux.view()["capacity"]) == master.oracle.sectors * SECTOR
    master.write(5, 3)
    sites.near.run("startrcrelationship -wait r")
    sites.near.run("switchrcrelationship -primary aux r")
    aux.verify()


def test_a_clean_stop_of_the_secondary_keeps_what_it_had_and_it_catches_up(sites):
    master, aux = sites.replicate("r")
    with master.load():
        sites.far.node.stop()
        sites.far.node.lose_memory()
        sites.far.node.start()
        wait_for_state(sites.near, "r", "consistent_synchronized")
    aux.verify()
    assert not any("lost" in event["description"] for event in sites.far.show("lseventlog"))


def test_vdisks_of_a_group_are_copied_whichever_cores_they_live_on(make_lone_site):
    cores = sorted(os.sched_getaffinity(0))[:2]
    assert len(cores) == 2, "this test needs two cores"
    sites = Sites(make_lone_site("east", cores, cache_mib=32), make_lone_site("west", cores, cache_mib=32))
    sites.near.run("mkrcconsistgrp -name g")
    first = sites.relate("a", "-consistgrp g")
    for site in sites.near, sites.far:
        site.run("mkvdisk -mdiskgrp pool0 -size 1")
    second = sites.relate("b", "-consistgrp g")
    assert {int(vdisk.view()["id"]) % 2 for vdisk in first} == {0}
    assert {int(vdisk.view()["id"]) % 2 for vdisk in second} == {1}

    with first[0].load(), second[0].load():
        sites.near.run("startrcconsistgrp -wait g")
    require_write_protected(second[1])
    sites.near.run("switchrcconsistgrp -primary aux g")
    sites.far.node.restart()
    with second[1].load():
        wait_for_state(sites.near, "g", "consistent_synchronized", "lsrcconsistgrp")
    for vdisk in first + second:
        vdisk.verify()
    sites.far.run("rmvdisk -force b")
    second[0].fill()
    second[0].verify()


def test_the_copy_outlives_a_failover_in_a_pair_as_primary_and_as_secondary(make_cluster, make_lone_site):
    cluster = make_cluster(array=False, mdisks=1, mdisk_mib=256)
    first, second = cluster.nodes
    pair = Site(second, ["mdisk0"], cluster=cluster)
    sites = Sites(pair, make_lone_site("west"))
    master, aux = sites.replicate("r")
    pair.run("movevdisk -node node1 r")
    wait_for_state(pair, "r", "consistent_synchronized")

    with master.load():
        cluster.kill(first)
        cluster.wait_for_owner("r", second)
        wait_for_state(sites.far, "r", "consistent_synchronized")
    aux.verify()

    cluster.start(first)
    cluster.wait_for_owner("r", first)
    wait_for_state(sites.far, "r", "consistent_synchronized")
    sites.far.run("switchrcrelationship -primary aux r")
    with aux.load():
        wait_for_state(pair, "r", "consistent_synchronized")
        cluster.kill(first)
        cluster.wait_for_owner("r", second)
        wait_for_state(pair, "r", "consistent_synchronized")
    lose_power(sites.far)
    pair.run("stoprcrelationship -access r")
    master.verify()


def test_a_full_pool_at_the_far_end_is_reported_and_the_primarys_hosts_go_on(sites):
    master = sites.near.make("r", mib=24, fill=False)
    sites.far.run("mkvdisk -name r -mdiskgrp pool0 -size 24 -rsize 0 -autoexpand")
    sites.near.run("mkrcrelationship -name r -master r -aux r")
    sites.near.run("startrcrelationship -wait r")
    sites.far.run(f"mkvdisk -name hog -mdiskgrp pool0 -unit b -size {sites.far.free_bytes('pool0')}")

    master.fill()
    wait_until(lambda: "space" in sites.near.show("lsrcrelationship r")["detail"], "the trouble to be listed")
    wait_until(lambda: "space" in sites.near.run("lseventlog"), "an event")
    master.verify()

    sites.far.run("rmvdisk hog")
    wait_for_state(sites.near, "r", "consistent_synchronized")
    Vdisk(sites.far, "r", master.oracle).verify()
