"""The node's own cost per command: a host inside the process, on a stand-in for the verbs queues."""

import json
from functools import partial

from bench.load import Plan
from bench.report import Row, Target
from harness.system import BIN, DIE_WITH_PARENT, output_of, run

LONGEST_RUN_SECONDS = 1  # Millions of commands.


def _rates(plan: Plan, layout: str, *loads: str) -> dict[str, float]:
    done = run([*DIE_WITH_PARENT, BIN / "inprocess", layout, min(plan.seconds, LONGEST_RUN_SECONDS), *loads])
    return {f"{layout} {each['load']}": each["per_second"] for each in map(json.loads, output_of(done).splitlines())}


def in_process(plan: Plan) -> list[Row]:
    """SRP, SCSI disk and cache on one core with no wire, beside a bare copy."""
    loads = "read", "copy-out", "write", "write-fetched", "copy-in"
    samples = plan.alternate("a second", partial(_rates, plan, "one", *loads))
    return [
        Row(f"{what}, a second", samples[f"one {load}"], {"bare copy": samples[f"one {copy}"]}, Target(least=least))
        for what, load, copy, least in (
            ("4 KiB read hits", "read", "copy-out", 1_500_000),
            ("4 KiB writes with immediate data", "write", "copy-in", 700_000),
            ("4 KiB writes by RDMA READ", "write-fetched", "copy-in", 700_000),
        )
    ]


def cores(plan: Plan) -> list[Row]:
    """The same on two shards, beside one."""
    runs = (partial(_rates, plan, layout, "read", "write") for layout in ("one", "two", "two-crossing"))
    samples = plan.alternate("a second", *runs)
    return [
        Row(
            f"4 KiB {what}, {where}, a second",
            samples[f"{layout} {load}"],
            {"one shard": samples[f"one {load}"]},
            Target(least=1.7),
            "one shard",
        )
        for layout, where in (("two", "none crossing"), ("two-crossing", "half crossing"))
        for load, what in (("read", "read hits"), ("write", "writes"))
    ]
