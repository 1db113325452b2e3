"""FlashCopy, mirroring and migration in a pair, whose nodes die in the middle."""

from harness.copy_fixtures import FAST, SLOW, Site
from harness.pair_fixtures import SHORT_LEASE


def test_copies_of_every_kind_carry_on_through_failover_and_failback(make_cluster):
    cluster = make_cluster(lease=SHORT_LEASE, mdisk_mib=256)
    first, second = cluster.nodes
    site = Site(second, cluster=cluster)
    source, mirror = (site.make(name, options="-node node1") for name in ("source", "mirror"))
    migrant = site.make("migrant", mib=16, options="-node node1")  # Two minutes' worth, at the slow rate.
    clone = site.make("clone", pool="pool1", options="-node node2")
    clone.verify()
    site.run(f"mkfcmap -name map -source source -target clone -copyrate {SLOW}")
    assert clone.view()["preferred_node_id"] == "1"

    with source.load() as load, mirror.load(), migrant.load():
        snapshot = source.snapshot("snap")
        site.start("startfcmap -prep map", (source, clone))
        site.run(f"addvdiskcopy -mdiskgrp pool1 -syncrate {SLOW} mirror")
        site.run(f"migratevdisk -vdisk migrant -mdiskgrp pool1 -rate {SLOW}")
        cluster.kill(first)
        load.wait_for(50)
        snapshot.verify()
        clone.verify()
        alone = source.snapshot("alone")

        cluster.start(first)
        site.node = first
        site.run(f"chvdisk -syncrate {FAST} mirror")
        site.run(f"chmigrate -rate {FAST} migrant")
        site.run(f"chfcmap -copyrate {FAST} map")
        site.run("movevdisk -node node2 snap")
        assert {cluster.owner(name, first) for name in ("source", "clone", "snap", "alone")} == {"node2"}
        cluster.kill(second)
        site.wait_for_work()
    assert (site.show("lsfcmap map")["status"], migrant.view()["mdisk_grp_name"]) == ("idle_or_copied", "pool1")
    site.run("rmvdiskcopy -copy 0 mirror")
    first.stop()
    cluster.start(first)
    for vdisk in source, snapshot, clone, alone, mirror, migrant:
        vdisk.verify()


def test_a_start_makes_both_caches_forget_the_target_and_a_stale_copy_stays_stale(make_cluster):
    cluster = make_cluster(lease=SHORT_LEASE)
    first, second = cluster.nodes
    site = Site(first, cluster=cluster)
    source, target, mirror = (site.make(name, options="-node node1") for name in ("source", "target", "mirror"))
    site.run("mkfcmap -name map -source source -target target -copyrate 0")
    site.run("addvdiskcopy -mdiskgrp pool1 -syncrate 0 mirror")
    with target.connect() as disk:
        target.oracle.fill(disk)  # No flush, so the partner holds these too.
    site.start("startfcmap -prep map", (source, target))
    cluster.kill(first)
    site.node = second
    source.fill()
    for vdisk in target, mirror, source:
        vdisk.verify()
    assert mirror.copies("sync") == [("yes",), ("no",)]


def test_flashcopy_stays_within_an_io_group(make_cluster):
    cluster = make_cluster(nodes=1, start=False, array=False)
    cluster.add_node(io_group=1)
    site = Site(cluster.start()[0])
    for group in 0, 1:
        for name in f"source{group}", f"target{group}":
            site.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size 4 -unit mb -iogrp {group}")
    site.run("mkfcconsistgrp -name group")
    site.run("mkfcmap -source source0 -target target0 -consistgrp group")
    site.run("mkfcmap -name far -source source1 -target target1")
    site.refuses(
        {
            "mkfcmap -source source0 -target target1": "movevdisk",
            "chfcmap -consistgrp group far": "movevdisk",
            "movevdisk -iogrp 1 source0": "FlashCopy",
        }
    )
    site.run("startfcmap -prep -wait far")
    assert site.show("lsfcmap far")["progress"] == "100"
