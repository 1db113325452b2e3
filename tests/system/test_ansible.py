"""IBM's collection ibm.spectrum_virtualize, unmodified. What it reports is checked against svcctl and against hosts."""

import re

import pytest

from harness.ansible import PLAYBOOKS, changed, loopback_address, play
from harness.copy_fixtures import Site, Vdisk
from harness.iscsi import HOST_IQN
from harness.remote_fixtures import SECRET, require_write_protected, wait_for_state
from harness.rest import PASSWORD, superuser
from harness.system import GIB, MIB, ROOT, wait_until


def converge(name, variables, settle=lambda: None, always=()):
    """Every task changes something, and on a second run none does but those that always say so."""
    first = play(PLAYBOOKS / name, variables)
    assert changed(first) == set(first)
    settle()
    assert changed(play(PLAYBOOKS / name, variables)) == set(always)


def listed(node, command, *fields):
    return [tuple(row[field] for field in fields) if len(fields) > 1 else row[fields[0]] for row in node.json(command)]


@pytest.fixture
def make_system(make_node):
    def make(name="node1"):
        address = loopback_address()
        node = make_node(start=False, name=name, mdisk_mib=512, cache_mib=16, rest=f"{address}:7443")
        node.config["fabric"] = {"listen": f"{address}:7470"}
        node.start()
        return node, address, superuser(node).token

    return make


@pytest.fixture
def two_systems(make_system):
    """The sites east and west, and the playbooks' variables."""
    sites, variables = [], {}
    for name in "east", "west":
        node, variables[f"{name}_address"], variables[f"{name}_token"] = make_system(name)
        variables[f"{name}_id"] = node.json("lssystem")["id"]
        node.svcctl("chsystem -chapsecret", SECRET)
        sites.append(Site(node, ["mdisk0"]))
    return *sites, variables


def test_the_manuals_example_serves_a_host_and_then_changes_nothing(make_system, tmp_path):
    node, address, _ = make_system()
    playbook = tmp_path / "example.yml"
    playbook.write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ansible.md").read_text(), re.S)[1])
    variables = {"svc_address": address, "svc_password": PASSWORD}
    assert changed(play(playbook, variables)) >= {"pool", "volume", "host", "map", "snapshot", "take it"}
    assert listed(node, "lsvdisk -bytes", "name", "capacity") == [("db", str(GIB)), ("db_monday", str(GIB))]
    assert listed(node, "lsfcmap", "target_vdisk_name", "status") == [("db_monday", "copying")]
    with node.login(0, initiator="iqn.2026-12.example:db1") as session:
        session.write(0, b"x" * 512)
        assert session.read(0, 1) == b"x" * 512
    assert changed(play(playbook, variables)) == set()


def test_objects_are_made_listed_changed_and_removed(make_system):
    node, address, token = make_system()
    for number in 0, 1:
        node.svcctl(f"mkmdiskgrp -name pool{number} -ext 16 -mdisk mdisk{number}")
    variables = {"svc_address": address, "svc_token": token, "user_password": "ada's own", "host_iqn": HOST_IQN}

    def settle():
        wait_until(lambda: not node.json("lsfcmap") and not node.json("lsprogress"), "the copies to end")

    converge("create.yml", variables, settle, always={"user"})
    assert listed(node, "lsvdisk", "name", "mdisk_grp_name", "se_copy_count") == [
        ("data", "pool0", "1"),
        ("twin", "many", "0"),
        ("clone", "pool0", "0"),
    ]
    assert listed(node, "lshostvdiskmap app", "vdisk_name", "SCSI_id", "host_cluster_name") == [("data", "7", "farm")]
    node.svcctl("stopfcconsistgrp clones")  # Ansible sends this to any group that shows a start.

    info = play(PLAYBOOKS / "info.yml", variables)["info"]
    for key, command in {"Volume": "lsvdisk", "Pool": "lsmdiskgrp", "Host": "lshost", "Mdisk": "lsmdisk"}.items():
        assert [row["name"] for row in info[key]] == listed(node, command, "name")
    assert info["System"]["console_IP"] == f"{address}:7443"
    assert [info[key] for key in ("Drive", "Array", "FCPort", "TargetPortFC", "EnclosureStats")] == [[]] * 5
    of_later_releases = re.compile("Policy|Schedule|Snapshot|Portset|IP$|TrustStore")
    assert [key for key, value in info.items() if value is None and not of_later_releases.search(key)] == []

    converge("update.yml", variables, settle)
    assert listed(node, "lsvdisk -bytes", "name", "mdisk_grp_name", "capacity") == [
        ("data", "pool1", str(40 * MIB)),
        ("twin", "pool1", str(16 * MIB)),
        ("clone", "many", str(16 * MIB)),
    ]
    assert node.json("lsusergrp watchers")["role"] == "CopyOperator"
    with node.login(7) as session:
        assert session.read(40 * MIB // 512 - 1, 1) == bytes(512)

    converge("delete.yml", variables)
    left = {name: listed(node, name, "name") for name in ("lsvdisk", "lsmdiskgrp", "lsuser")}
    assert left == {"lsvdisk": ["twin"], "lsmdiskgrp": ["pool0", "pool1"], "lsuser": ["superuser"]}
    assert node.json("lshost") == node.json("lshostcluster") == node.json("lsfcconsistgrp") == []


def test_replication_is_set_up_and_taken_down(two_systems):
    east, west, variables = two_systems
    table = east.make("table")
    for site, name in (west, "table"), (east, "archive"), (west, "archive"), (east, "logs"), (west, "logs"):
        site.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size 4")

    converge("replicate.yml", variables, always={"start of the group"})
    wait_for_state(west, "db", "consistent_synchronized", "lsrcconsistgrp")
    Vdisk(west, "table", table.oracle).verify()
    archive = west.show("lsrcrelationship archive")
    fields = "copy_type", "cycle_period_seconds", "master_change_vdisk_name", "aux_change_vdisk_name"
    assert [archive[field] for field in fields] == ["global", "60", "east_cv", "west_cv"]

    converge("unreplicate.yml", variables)
    for site in east, west:
        assert listed(site.node, "lspartnership", "location") == ["local"]
    assert sorted(listed(west.node, "lsvdisk", "name")) == ["archive", "logs", "table"]


def test_a_volume_migrates_to_another_system(two_systems):
    east, west, variables = two_systems
    east.run(f"mkippartnership -clusterip {variables['west_address']}")
    west.run(f"mkippartnership -clusterip {variables['east_address']}")
    wait_until(lambda: east.show("lspartnership")[1]["partnership"] == "fully_configured", "the partnership")
    west.run("rmhost host0")
    data = east.make("data")

    def step(name):
        assert changed(play(PLAYBOOKS / "migrate.yml", variables, "--tags", name)) == {name}

    step("initiate")
    assert wait_for_state(west, "move", "consistent_synchronized")["copy_type"] == "migration"
    assert "is in the relationship move" in east.node.refusal("rmvolume -removehostmappings data")
    data.write(1, 1)
    step("switch")
    require_write_protected(data)
    step("cleanup")
    assert east.show("lsvdisk") == west.show("lsrcrelationship") == []
    assert listed(west.node, "lshostvdiskmap host0", "vdisk_name", "SCSI_id") == [("moved", "0")]
    with west.node.login(0) as session:
        data.oracle.verify(session)
        session.write(0, bytes(512))


def test_a_partnership_without_a_secret_of_its_own_needs_the_systems(make_system):
    (east, east_address, _), (west, west_address, _) = make_system("east"), make_system("west")
    assert "chsystem -chapsecret" in east.refusal("mkippartnership -clusterip", west_address)
    east.svcctl("chsystem -chapsecret", SECRET)
    east.svcctl("mkhostcluster")  # Every change stores the system's record again.
    east.restart()
    east.svcctl("mkippartnership -clusterip", west_address)
    west.svcctl(f"mkippartnership -clusterip {east_address} -chapsecret", SECRET)
    wait_until(lambda: east.json("lspartnership")[1]["partnership"] == "fully_configured", "the partnership")
    assert east.json("lspartnership west")["console_IP"] == f"{west_address}:7443"
    east.svcctl("rmpartnership west")
    east.svcctl("chsystem -nochapsecret")
    assert "needs a secret" in east.refusal("mkippartnership -clusterip", west_address)
