"""How closely throttles hold."""

import os
from collections.abc import Sequence
from functools import partial

from bench.load import Load, Plan, run_together
from bench.node_cases import RAM
from bench.report import Row, Target
from harness.cluster import Cluster
from harness.node import Node
from harness.system import KIB, MIB

SPAN = 16 * MIB
WARMUP_SECONDS = 0.5
WITHIN = Target(least=0.95, most=1.05)
VDISK, HOST, POOL = "-type vdisk -vdisk vdisk0", "-type host -host host0", "-type mdiskgrp -mdiskgrp pool0"


def _held(plan: Plan, node: Node, what: str, throttle: str, unit: str, limit: int, loads: Sequence[Load]) -> Row:
    """`unit` is mkthrottle's option."""

    def measure() -> dict[str, float]:
        figures = run_together(*loads, seconds=plan.seconds, warmup=WARMUP_SECONDS)
        weights = [1 if unit == "iops" else load.size / MIB for load in loads]
        return {"rate": sum(each.iops * weight for each, weight in zip(figures, weights, strict=True))}

    what += ", IOPS" if unit == "iops" else ", MiB/s"
    node.svcctl(f"mkthrottle -name T {throttle} -{unit} {limit}")
    samples = plan.alternate(what, measure)
    node.svcctl("rmthrottle T")
    return Row(what, samples["rate"], {"limit": [limit]}, WITHIN, "limit")


def throttle(plan: Plan) -> list[Row]:
    """What hosts get under a throttle: of one vdisk, across two shards, and across a pair."""
    load = partial(Load, span=SPAN)
    with Node(cache_mib=256, scratch=RAM) as node:
        node.config["cores"] = sorted(os.sched_getaffinity(0))[:2]
        node.start()
        one, other = (node.url(node.provision(f"vdisk{number}", SPAN // MIB)) for number in range(2))
        held = partial(_held, plan, node)
        rows = [
            held("vdisk, 4 KiB reads, depth 1", VDISK, "iops", 100, [load(one, "read", 4 * KIB, 1)]),
            held("vdisk, 4 KiB writes, depth 64", VDISK, "iops", 20_000, [load(one, "write", 4 * KIB, 64)]),
            held("vdisk, 256 KiB writes, depth 16", VDISK, "bandwidth", 50, [load(one, "write", 256 * KIB, 16)]),
            held("host, two shards", HOST, "iops", 10_000, [load(url, "read", 4 * KIB, 32) for url in (one, other)]),
            held(
                "pool, two shards, 4 and 256 KiB",
                POOL,
                "bandwidth",
                100,
                [load(one, "write", 4 * KIB, 32), load(other, "read", 256 * KIB, 8)],
            ),
        ]
    with Cluster(lease="30s", cache_mib=256) as cluster:
        first, _ = cluster.start()
        loads = []
        for number, owner in enumerate(cluster.nodes):
            lun = first.provision(f"vdisk{number}", SPAN // MIB, f"-node {owner.name}")
            cluster.wait_for_owner(f"vdisk{number}", owner)
            loads.append(load(first.url(lun), "write", 4 * KIB, 32))
        rows.append(_held(plan, first, "host, both nodes of a pair", HOST, "iops", 2000, loads))
        rows.append(_held(plan, first, "host, one node of a pair, forwarded", HOST, "iops", 2000, loads[1:]))
    return rows
