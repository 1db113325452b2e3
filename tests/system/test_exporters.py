"""The calls of IBM's and bluecmd's Prometheus exporters for SVC, whose answers are read as they read them."""

import re

import pytest

from harness.node import Node
from harness.rest import Rest, superuser
from harness.system import GIB, KIB, MIB, wait_until

REDUCTION = """compression_virtual_capacity compression_compressed_capacity compression_uncompressed_capacity
    used_capacity_before_reduction used_capacity_after_reduction overhead_capacity deduplication_capacity_saving"""
CAPACITIES = {
    "lssystem": f"""total_mdisk_capacity space_in_mdisk_grps space_allocated_to_vdisks total_free_space
        total_vdiskcopy_capacity total_used_capacity total_vdisk_capacity total_allocated_extent_capacity
        total_drive_raw_capacity tier0_flash_compressed_data_used tier1_flash_compressed_data_used
        tier_enterprise_compressed_data_used tier_nearline_compressed_data_used total_reclaimable_capacity
        physical_capacity physical_free_capacity {REDUCTION}""",
    "lsmdiskgrp": f"""capacity free_capacity virtual_capacity used_capacity real_capacity reclaimable_capacity
        {REDUCTION}""",
    "lsmdisk": "capacity",
    "lsmdisk/mdisk0": "allocated_capacity effective_used_capacity",
    "lsvdisk": "capacity",
    "lsvdiskcopy": "capacity",
}
FLOWS = "vdisk mdisk drive vdisk_r vdisk_w mdisk_r mdisk_w drive_r drive_w"
OF_ENCLOSURE = ["power_w", "temp_c", "temp_f"]
# IBM's exporter names a row by its place in this.
STATISTICS = [
    *"compression_cpu_pc cpu_pc fc_mb fc_io sas_mb sas_io iscsi_mb iscsi_io write_cache_pc total_cache_pc".split(),
    *(f"{flow}_{unit}" for flow in FLOWS.split() for unit in ("mb", "io", "ms")),
    *OF_ENCLOSURE,
    *"iplink_mb iplink_io iplink_comp_mb cloud_up_mb cloud_up_ms cloud_down_mb cloud_down_ms iser_mb iser_io".split(),
]


def to_bytes(text):
    number, unit = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?B)", text).groups()
    return float(number) * KIB ** ["B", "KB", "MB", "GB", "TB"].index(unit)


@pytest.fixture(scope="module")
def system():
    with Node(rest="127.0.0.1") as node:
        node.start()
        node.provision("thick", mib=64)
        node.provision("thin", mib=2048, options="-rsize 0 -autoexpand")
        superuser(node).call("mkuser", name="exporter", usergrp="Monitor", password="only looking")
        yield node, Rest(node).login("exporter", "only looking")


@pytest.fixture
def scrape(system):
    """Neither sends a body."""

    def call(command):
        answer = system[1].request("POST", f"/rest/{command}")
        assert answer.status == 200, answer
        return answer.json

    return call


@pytest.mark.parametrize("command", CAPACITIES)
def test_capacities_are_those_that_svcctl_gives_in_bytes(system, scrape, command):
    views = scrape(command), system[0].json(command.replace("/", " ") + " -bytes")
    rounded, exact = (view if isinstance(view, list) else [view] for view in views)
    assert rounded
    for row, truth in zip(rounded, exact, strict=True):
        for field in CAPACITIES[command].split():
            assert to_bytes(row[field]) == pytest.approx(int(truth[field]), rel=0.05), field


def test_the_systems_totals_add_up(scrape):
    totals, (pool,) = scrape("lssystem"), scrape("lsmdiskgrp")
    assert to_bytes(totals["total_mdisk_capacity"]) == 512 * MIB
    assert to_bytes(totals["total_vdisk_capacity"]) == pytest.approx(2 * GIB + 64 * MIB, rel=0.01)
    assert sum(to_bytes(tier["tier_capacity"]) for tier in totals["tiers"]) == to_bytes(pool["capacity"])
    assert sum(to_bytes(tier["tier_free_capacity"]) for tier in totals["tiers"]) == to_bytes(pool["free_capacity"])
    assert float(totals["total_overallocation"]) == float(pool["overallocation"]) > 400
    assert (int(pool["extent_size"]), int(pool["vdisk_count"]), pool["compression_active"]) == (16, 2, "no")


@pytest.mark.parametrize("command", ["lssystemstats", "lsnodestats", "lsnodecanisterstats"])
def test_statistics_are_integers_in_their_places(system, scrape, command):
    names = [name for name in STATISTICS if command == "lssystemstats" or name not in OF_ENCLOSURE]
    rows = scrape(command)
    assert [row["stat_name"] for row in rows] == names
    assert all(row["stat_current"].isdigit() for row in rows)
    if command != "lssystemstats":
        assert {(row["node_id"], row["node_name"]) for row in rows} == {("1", "node1")}
    with system[0].login(0) as session:

        def shows_writes():
            for _ in range(10):
                session.write(0, bytes(512))
            return int(scrape(command)[names.index("vdisk_w_io")]["stat_current"]) > 0

        wait_until(shows_writes, "the writes to be counted")


def test_states_are_words_that_the_exporters_know(system, scrape):
    for command in "lsnodecanister", "lsmdisk", "lsmdiskgrp":
        assert {row["status"] for row in scrape(command)} == {"online"}
    wait_until(lambda: scrape("lshost")[0]["status"] == "offline", "the host to be offline")
    with system[0].login(0):
        assert scrape("lshost")[0]["status"] == "online"
    assert [(row["node_id"], row["state"], row["link_state"]) for row in scrape("lsportip")] == [
        ("1", "configured", "active")
    ]
    assert scrape("lscloudcallhome") == {"status": "disabled", "connection": ""}


def test_absent_hardware_is_an_empty_list(system, scrape):
    parts = "", "battery", "canister", "psu", "stats"
    for command in "lsdrive", "lsportfc", *(f"lsenclosure{part}" for part in parts):
        assert scrape(command) == []
    assert "CMMVC5754E" in system[1].refusal("lsdrive", "0")
