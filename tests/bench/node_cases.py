"""The node by itself: speed from cache, memory and idling."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.load import Figures, Load, Plan, pass_once
from bench.report import Row, Target
from harness.arrays import Array
from harness.node import Node
from harness.relay import Relay
from harness.system import KIB, MIB

ON_CPU_0 = ("taskset", "--cpu-list", "0")
RAM = Path("/dev/shm")
CACHE_MIB = 1024
# KiB, depth, a remark, and the least shares of `limit`. The order matters: small writes scatter the cache's pages.
SHARES = (
    (256, 16, "", {"read": 0.95, "write": 0.85}),
    (4, 64, "", {"read": 0.90, "write": 0.75}),
    (4, 1, "", {"read": 0.92, "write": 0.90}),
    (256, 16, ", scattered", {"read": 0.95, "write": 0.85}),
)


@contextmanager
def contest(plan: Plan) -> Iterator[tuple[list[str], Callable[[str, str, int, int, float, float], Figures]]]:
    """The names of svcnode and its rivals, each with 128 MiB in RAM, and a function that loads one of them."""
    with Node(cache_mib=CACHE_MIB, wrapper=ON_CPU_0, scratch=RAM) as node, Array(wrapper=ON_CPU_0) as tgt:
        node.start()
        tgt.negotiate(MaxRecvDataSegmentLength=256 * KIB, FirstBurstLength=256 * KIB, MaxBurstLength=MIB)
        urls = {"svcnode": node.url(node.provision(mib=128)), "limit": "limit", "tgt": tgt.url(tgt.add_lun(128))}
        urls |= {name: peer.url for name, peer in plan.peers.items()}

        def destage() -> None:
            """Or it would go on during the next target's run, on the same CPU."""
            with node.login() as host:
                host.flush()

        def run(name: str, direction: str, size: int, depth: int, seconds: float, warmup: float) -> Figures:
            with plan.peers[name].running() if name in plan.peers else nullcontext():
                figures = Load(urls[name], direction, size, depth, spin=True).run(seconds, warmup)
            destage()
            return figures

        for peer in plan.peers.values():
            with peer.running():
                pass_once(peer.url, "write", 128 * MIB)
        for name in "svcnode", "tgt":
            pass_once(urls[name], "write", 128 * MIB)
        destage()
        pass_once(urls["svcnode"], "read", 128 * MIB)
        yield list(urls), run


def speed(plan: Plan) -> list[Row]:
    """Reads and writes from cache, beside tgt and a responder that does nothing."""
    # A shared machine's speed drifts within seconds, so many short runs give a steadier ratio than a few long ones.
    brief = replace(plan, rounds=3 * plan.rounds, seconds=plan.seconds / 5)
    with contest(plan) as (names, run):

        def measure(name: str, direction: str, size: int, depth: int) -> dict[str, float]:
            return {name: run(name, direction, size, depth, brief.seconds, 0.25).iops}

        rows = []
        for kib, depth, remark, shares in SHARES:
            for direction, share in shares.items():
                what = f"{kib} KiB {direction}s, depth {depth}{remark}, IOPS"
                runs = (partial(measure, name, direction, kib * KIB, depth) for name in names)
                samples = brief.alternate(what, *runs)
                rows.append(Row(what, samples.pop("svcnode"), samples, Target(least=share), "limit"))
        return rows


def memory_mib(node: Node) -> float:
    """The process's peak, or what it holds now with all of its files in RAM, mapped or not, if that is more."""
    lines = (line.split() for line in Path(f"/proc/{node.pid}/status").read_text().splitlines())
    held = {words[0]: int(words[1]) * KIB for words in lines if words[-1] == "kB"}
    files = sum(file.stat().st_blocks * 512 for file in node.memory_dir.rglob("*"))
    return max(held["VmHWM:"], held["VmRSS:"] - held["RssShmem:"] + files) / MIB


def memory(_plan: Plan) -> list[Row]:
    """Memory, after more than the cache holds has been written and read."""
    data_mib = CACHE_MIB * 5 // 4
    with Node(cache_mib=CACHE_MIB, mdisk_mib=CACHE_MIB, scratch=RAM) as node:
        node.start()
        url = node.url(node.provision(mib=data_mib))
        for direction in "write", "read":
            pass_once(url, direction, data_mib * MIB)
        Load(url, "read", 64 * KIB, 64, span=data_mib * MIB).run(seconds=2)  # A scan alone may not be kept.
        allowed = Target(most=CACHE_MIB * 1.05 + 128)
        return [Row("memory with the cache full, MiB", [memory_mib(node)], {"cache size": [CACHE_MIB]}, allowed)]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle(plan: Plan) -> list[Row]:
    """CPU time with a host logged in and a two-path mdisk, and no I/O."""
    with Array() as array, Relay() as relay:
        lun = array.add_lun(256)
        with Node(cache_mib=CACHE_MIB, paths=[relay.cable(array).url(lun) for _ in range(2)]) as node:
            node.start()
            pass_once(node.url(node.provision()), "write", 64 * MIB)

            def measure() -> dict[str, float]:
                before, seconds = cpu_seconds(node.pid), 2 * plan.seconds
                time.sleep(seconds)
                return {"percent": 100 * (cpu_seconds(node.pid) - before) / seconds}

            with node.login() as host:
                host.flush()
                return [Row("idle, % of a core", plan.alternate("idle", measure)["percent"], target=Target(most=2))]
