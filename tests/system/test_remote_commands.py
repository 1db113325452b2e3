"""The commands for partnerships and remote copy: what they list, what they refuse, and what they leave behind."""

import pytest

from harness.remote_fixtures import (
    SECRET,
    fabric_address,
    require_write_protected,
    wait_for_partnership,
    wait_for_state,
)
from harness.system import wait_until


def names(site, listing):
    return [row["name"] for row in site.show(listing)]


def has(row, **fields):
    assert {name: row[name] for name in fields} == fields


def test_a_partnership_needs_both_sides_and_one_secret_which_is_never_shown(make_lone_site, node):
    east, west = make_lone_site("east").node, make_lone_site("west").node
    assert "add [fabric]" in node.refusal("mkippartnership -chapsecret s -clusterip", fabric_address(east))
    assert "own address" in east.refusal("mkippartnership -chapsecret s -clusterip", fabric_address(east))
    assert "fabric address" in east.refusal("mkippartnership -chapsecret s -clusterip 127.0.0.1:port")
    assert "run mkippartnership" in east.refusal("mkrcconsistgrp")

    east.svcctl(f"mkippartnership -clusterip {fabric_address(west)} -linkbandwidthmbits 80 -chapsecret", SECRET)
    wait_for_partnership(east, "partially_configured_local")
    assert "CMMVC6035E" in east.refusal("mkippartnership -chapsecret s -clusterip", fabric_address(west))
    west.svcctl("mkippartnership -chapsecret wrong -clusterip", fabric_address(east))
    wait_until(lambda: "secret" in west.json("lspartnership")[1]["detail"], "the cause to be listed")
    wait_until(lambda: "secret" in west.svcctl("lseventlog"), "an event")
    assert "never been reached" in west.refusal("mkrcconsistgrp")

    west.svcctl("chpartnership", "-chapsecret", SECRET, fabric_address(east))
    wait_for_partnership(east, "fully_configured")
    system = west.json("lssystem")["id"]
    has(east.json("lspartnership", system.lower()), id=system, name="west", link_bandwidth_mbits="80")

    east.svcctl("chpartnership -stop west")
    wait_for_partnership(east, "fully_configured_stopped")
    wait_for_partnership(west, "fully_configured_remote_stopped")
    east.restart()
    east.svcctl("chpartnership -start west")
    wait_for_partnership(west, "fully_configured")
    for each in east, west:
        stored = b"".join(file.read_bytes() for file in each.state_dir.glob("config.db*")).decode("latin-1")
        assert SECRET not in each.log() + each.svcctl("lspartnership") + each.svcctl("lseventlog") + stored

    east.svcctl("rmpartnership west")
    assert [row["location"] for row in east.json("lspartnership")] == ["local"]
    wait_for_partnership(west, "partially_configured_local")


def test_a_partner_gets_only_a_vdisk_that_fits_and_is_blank_or_allowed(sites):
    east, west = sites.near, sites.far
    east.make("m")
    west.make("used").snapshot("snap")
    west.run("rmvdiskhostmap -host host0 used")
    for name, options in {"blank": "4", "large": "5", "coarse": "4 -blocksize 4096", "clone": "4"}.items():
        west.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size {options}")
    west.run("mkfcmap -name f -source used -target clone -copyrate 150 -autodelete")
    west.run("startfcmap -prep -wait f")
    before = names(east, "lsvdisk"), names(west, "lsvdisk")
    east.refuses(
        {
            "mkrcrelationship -master m -aux used": "chvdisk -allowpartner east used",
            "mkrcrelationship -master m -aux snap": "may hold data",
            "mkrcrelationship -master m -aux clone": "may hold data",
            "mkrcrelationship -master m -aux blank -auxchange clone": "may hold data",
            "mkrcrelationship -master m -aux large": "CMMVC5924E On the system west: The vdisk large has 5242880",
            "mkrcrelationship -master m -aux coarse": "blocks of 4096",
            "mkrcrelationship -master m -aux blank -cluster north": "no partnership with north",
            "mkrcrelationship -master m -aux blank -cycleperiodseconds 9": "give -global",
            "mkrcrelationship -master m -aux blank -global -cycleperiodseconds 4": "from 5",
            "mkrcrelationship -master m -aux blank -masterchange m": "mapped to a host",
        }
    )
    assert "blank" not in east.node.refusal("mkrcrelationship -master m -aux blan")
    assert (names(east, "lsvdisk"), names(west, "lsvdisk")) == before

    west.run("chvdisk -allowpartner east clone")
    assert west.node.vdisk("clone")["allowed_partner"] == "east"
    assert east.run("mkrcrelationship -master m -aux clone") == "RC Relationship, id [0], successfully created\n"
    assert "CMMVC5959E" in east.node.refusal("mkrcrelationship -master m -aux blank")


def test_a_relationship_goes_through_svcs_states_on_both_systems(sites):
    east, west = sites.near, sites.far
    master, aux = sites.relate("r")

    def require(state, primary):
        for site in east, west:
            has(site.show("lsrcrelationship r"), state=state, primary=primary, detail="", status="online")

    require("inconsistent_stopped", "master")
    for site in east, west:
        has(site.show("lsrcrelationship r"), master_cluster_name="east", aux_cluster_name="west", copy_type="metro")
        has(site.node.vdisk("r"), RC_name="r", RC_change="no", fc_map_count="0")
        has(site.node.vdisk("r_change"), RC_name="r", RC_change="yes")
        site.refuses(
            {
                "stoprcrelationship -access r": "never had a whole copy",
                "startrcrelationship -primary aux r": "switchrcrelationship",
                "switchrcrelationship -primary aux r": "never had a whole copy",
                "rmvdisk -force r_change": "change volume",
                "mkvdiskhostmap -host host0 r_change": "change volume",
                "rmvdisk -removehostmappings r": "relationship r",
                "shrinkvdisksize -size 1 r": "remote copy relationship",
                "chfcmap -copyrate 9 0": "remote copy relationship",
                "rmfcmap -force 1": "remote copy relationship",
                "startfcmap -prep 1": "remote copy relationship",
            }
        )
    assert "relationship r needs" in east.node.refusal("rmpartnership west")

    for _ in range(2):
        west.run("startrcrelationship -wait r")
        require("consistent_synchronized", "master")
    assert "stoprcrelationship r" in east.node.refusal("chrcrelationship -global r")
    for _ in range(2):
        west.run("stoprcrelationship r")
        require("consistent_stopped", "master")
    assert "CMMVC5982E" in east.node.refusal("switchrcrelationship -primary aux r")
    require_write_protected(aux)

    master.write(1, 1)
    west.run("chrcrelationship -global -cyclingmode multi -cycleperiodseconds 60 r")
    east.run("startrcrelationship -wait r")
    require("consistent_copying", "master")
    has(east.show("lsrcrelationship r"), copy_type="global", cycling_mode="multi", cycle_period_seconds="60")
    for _ in range(2):
        east.run("stoprcrelationship -access r")
        require("idling", "")
    aux.verify()

    west.run("chrcrelationship -name other r")
    assert names(east, "lsrcrelationship") == ["other"]
    west.run("rmrcrelationship other")
    for site in east, west:
        assert (names(site, "lsvdisk"), site.show("lsfcmap"), site.show("lsrcrelationship")) == (["r"], [], [])
    aux.fill()
    west.verify_without_cache(aux)


def test_change_volumes_can_be_named_and_handed_back(sites):
    east, west = sites.near, sites.far
    master, aux = sites.replicate("r", "-global")
    for site, option in (east, "-masterchange"), (west, "-auxchange"):
        site.run("mkvdisk -name own -mdiskgrp pool0 -size 4 -rsize 0% -autoexpand")
        site.run(f"chrcrelationship {option} own r")
    has(west.show("lsrcrelationship r"), master_change_vdisk_name="own", aux_change_vdisk_name="own")
    master.write(0, 2)
    east.run("switchrcrelationship -primary aux r")
    aux.verify()

    east.run("chrcrelationship -noauxchange r")
    east.run("rmrcrelationship r")
    for site in east, west:
        assert names(site, "lsvdisk") == ["r", "own"]
        has(site.node.vdisk("own"), status="online", RC_name="")


def test_a_group_takes_relationships_that_are_like_its_own_and_runs_them_as_one(sites):
    east, west = sites.near, sites.far
    assert east.run("mkrcconsistgrp -cluster west") == "RC Consistency Group, id [0], successfully created\n"
    west.run("chrcconsistgrp -name g rccstgrp0")
    has(east.show("lsrcconsistgrp g"), state="empty", copy_type="empty_group", master_cluster_name="east")
    sites.replicate("a")
    sites.replicate("cycling", "-global")
    master, aux = sites.relate("b")
    east.run("chrcrelationship -consistgrp g a")
    east.run("chrcrelationship -metro -cyclingmode none a")  # As it is already, which Ansible may ask for.
    for site in east, west:
        site.refuses(
            {
                "chrcrelationship -consistgrp g cycling": "copy type",
                "chrcrelationship -consistgrp g b": "startrcrelationship -wait",
                "stoprcrelationship a": "CMMVC5951E",
                "chrcrelationship -global a": "chrcconsistgrp g",
                "rmrcconsistgrp g": "-force",
                "mkrcconsistgrp -name g": "already exists",
            }
        )
    east.run("startrcrelationship -wait b")
    with master.load():
        west.run("chrcrelationship -consistgrp g b")
        view = wait_for_state(east, "g", "consistent_synchronized", "lsrcconsistgrp")
    assert [row["RC_rel_name"] for row in view["relationships"]] == ["a", "b"]
    aux.verify()

    east.run("chrcrelationship -noconsistgrp a")
    west.run("rmrcconsistgrp -force g")
    assert east.show("lsrcconsistgrp") == []
    for name in "ab":
        assert wait_for_state(east, name, "consistent_synchronized")["consistency_group_name"] == ""


def test_commands_without_the_partner_change_one_side_and_repeating_them_does_the_rest(sites):
    east, west = sites.near, sites.far
    sites.replicate("r")
    sites.cut()
    wait_for_state(east, "r", "idling_disconnected")
    east.run("stoprcrelationship r")
    assert "With -force" in east.node.refusal("rmrcrelationship r")
    sites.mend()
    assert west.show("lsrcrelationship r")["state"] == "consistent_stopped"
    west.run("startrcrelationship -wait r")

    sites.cut()
    east.run("rmrcrelationship -force r")
    sites.mend()
    assert "has no side of r" in west.show("lsrcrelationship r")["detail"]
    assert "rmrcrelationship" in west.node.refusal("startrcrelationship r")
    west.run("rmrcrelationship r")
    assert names(west, "lsvdisk") == ["r"]


@pytest.mark.parametrize(
    "removal", ["rmvolume -removehostmappings -removercrelationships r", "rmmdiskgrp -force pool0"]
)
def test_removing_a_replicated_vdisk_ends_its_relationship_and_leaves_the_far_copy(sites, removal):
    _, aux = sites.replicate("r")
    sites.near.run(removal)
    assert sites.near.show("lsvdisk") == sites.near.show("lsrcrelationship") == sites.far.show("lsrcrelationship") == []
    aux.verify()
    aux.fill()
    sites.near.node.restart()
