"""What an older release has stored, in a database or in etcd, opens whole. What a newer one has is not misread."""

import json
import sqlite3

import pytest

from harness.checksum import crc32c
from harness.iscsi import ScsiError
from harness.pair_fixtures import PairVolume
from harness.system import MIB
from harness.volume import Volume

IDENTITY = "/svcnode/lab/live/identity"
MARKS_BIT = 1 << 62
LISTINGS = ["lsvdisk", "lsvdiskextent", "lsmdiskgrp", "lshostvdiskmap"]


def age(node, version):
    """Gives a stopped node's vdisk records the fields of formats 1 and 2, and returns the format that it had."""
    database = sqlite3.connect(node.state_dir / "config.db", isolation_level=None)
    for key, text in database.execute("SELECT key, record FROM records WHERE kind = 'vdisk'").fetchall():
        record = json.loads(text)
        (copy,) = record.pop("plan")["copies"]
        record |= copy["placement"] | {"pool": copy["pool"], "image_mdisk": copy.get("image_mdisk", 0)}
        old = json.dumps(record)
        database.execute(
            "UPDATE records SET record = ?, checksum = ? WHERE kind = 'vdisk' AND key = ?",
            (old, crc32c(old.encode()), key),
        )
    (had,) = database.execute("PRAGMA user_version").fetchone()
    database.execute(f"PRAGMA user_version = {version}")
    database.close()
    return had


def configuration(node):
    rows = [row for name in LISTINGS for row in node.json(f"{name} -bytes")]
    return [row | {"fast_write_state": ""} for row in rows]


def test_a_single_node_keeps_its_vdisks_and_dirty_cache_and_can_change_them(node):
    striped = Volume(node, "striped", mib=20)
    striped.grow(20)
    node.add_mdisk_file(4)
    node.svcctl("detectmdisk")
    node.svcctl("mkvdisk -name image -mdiskgrp pool0 -vtype image -mdisk mdisk2")
    node.svcctl("mkvdiskhostmap -host host0 -scsi 9 image")
    with node.login(9) as session:
        session.write(0, b"i" * MIB)
    striped.fill()
    before = configuration(node)
    node.kill()
    age(node, 1)

    node.start()
    assert configuration(node) == before
    striped.grow(20)
    node.svcctl("shrinkvdisksize -size 1 striped")
    node.svcctl("expandvdisksize -size 1 striped")
    striped.verify()
    node.svcctl("rmvdisk -force image")
    assert node.mdisk_files[2].read_bytes()[:MIB] == b"i" * MIB
    node.svcctl("mkvdisk -name other -mdiskgrp pool0 -size 1")
    node.svcctl("rmvdisk -force striped")
    node.stop()
    assert age(node, 1) == 5, "an older release would misread it"


def test_marks_from_a_newer_release_keep_their_vdisk_offline_and_no_other(node):
    luns = {name: node.provision(name) for name in ("marked", "other")}
    node.stop()
    database = sqlite3.connect(node.state_dir / "config.db", isolation_level=None)
    (serial,) = database.execute("SELECT min(key) FROM records WHERE kind = 'vdisk'").fetchone()
    key = serial | MARKS_BIT
    record = json.dumps({"serial": key, "bytes": list((99).to_bytes(8, "little"))})
    database.execute("INSERT INTO records VALUES ('diskstate', ?, ?, ?)", (key, record, crc32c(record.encode())))
    database.close()
    node.start()
    assert [row["status"] for row in node.json("lsvdisk")] == ["offline", "online"]
    with node.login(luns["marked"]) as session, pytest.raises(ScsiError):
        session.read(0, 1)


def test_a_cluster_takes_old_records_from_etcd_and_shuts_older_releases_out(make_cluster):
    cluster = make_cluster(nodes=1, array=False)
    first = cluster.nodes[0]
    volume = PairVolume(cluster, first)
    before = configuration(first)
    first.stop()
    assert age(first, 2) == 6
    # A restore is the way to give etcd those very records.
    cluster.etcd.wipe()
    cluster.etcd.start()
    (first.state_dir / "restore-etcd").touch()
    cluster.start(first)
    first.stop()
    assert '"image_mdisk": 0' in cluster.etcd.ctl("get", "--prefix", "/svcnode/lab/")

    def identity():
        return json.loads(cluster.etcd.ctl("get", "--print-value-only", IDENTITY))

    cluster.etcd.ctl("put", IDENTITY, json.dumps(identity() | {"layout": 1}))
    second = cluster.add_node()
    cluster.start()
    assert (configuration(second), identity()["layout"]) == (before, 3)
    second.svcctl("movevdisk -node node2 vdisk0")
    volume.verify()
