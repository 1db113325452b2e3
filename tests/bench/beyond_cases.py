"""Loads that the cache cannot hold: their rate, their latency, and what they leave of a hot set."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench.load import Load, Plan, pass_once
from bench.node_cases import ON_CPU_0, RAM
from bench.report import Row, Target
from harness.node import Node
from harness.system import KIB, MIB, output_of, run

CACHE_MIB = 128
SPAN = 10 * CACHE_MIB * MIB
# Unlike /tmp, it is seldom in RAM.
DISK = Path("/var/tmp")
SLOWER = "the slower of fio and limit"

Sample = dict[str, float]


@dataclass(frozen=True)
class Shape:
    size: int
    depth: int


READS = Shape(4 * KIB, 32)
WRITES = Shape(256 * KIB, 16)
MIXED = Shape(4 * KIB, 16)


@dataclass(frozen=True)
class Rig:
    """A vdisk of `SPAN` bytes on one file, and a file of that size beside it for fio."""

    node: Node
    url: str
    seconds: float

    def flush(self) -> None:
        with self.node.login() as host:
            host.flush()

    def fio(self, pattern: str, shape: Shape, *options: str) -> dict[str, Any]:
        """Reads and writes are reported together, as `mixed`."""
        words = [
            *("--name=job", f"--filename={self.node.directory / 'fio.dat'}", f"--size={SPAN}", "--fallocate=none"),
            *("--ioengine=io_uring", f"--direct={int(self.node.directory.parent != RAM)}", "--invalidate=0"),
            *(f"--rw={pattern}", f"--bs={shape.size}", f"--iodepth={shape.depth}", "--norandommap", "--randrepeat=0"),
            *("--unified_rw_reporting=1", "--lat_percentiles=1", "--output-format=json", *options),
        ]
        if pattern != "write":
            words += ["--time_based", f"--runtime={round(self.seconds * 1000)}ms"]
        return dict(json.loads(output_of(run([*ON_CPU_0, "fio", *words])))["jobs"][0])


@contextmanager
def _rig(plan: Plan, scratch: Path) -> Iterator[Rig]:
    with Node(cache_mib=CACHE_MIB, mdisks=1, mdisk_mib=SPAN // MIB + 256, wrapper=ON_CPU_0, scratch=scratch) as node:
        node.start()
        rig = Rig(node, node.url(node.provision(mib=SPAN // MIB)), plan.seconds)
        pass_once(rig.url, "write", SPAN)
        rig.flush()
        rig.fio("write", WRITES, "--end_fsync=1")
        yield rig


def _rate_row(what: str, samples: dict[str, list[float]]) -> Row:
    slower = min(samples["fio"], samples["limit"], key=median)
    return Row(what, samples.pop("svcnode"), {SLOWER: slower} | samples, Target(least=0.8), SLOWER)


def _tail_row(what: str, samples: dict[str, list[float]]) -> Row:
    tails = {name: samples.pop(f"{name}'s tail") for name in ("svcnode", "fio")}
    return Row(f"{what}, 99.9th percentile ÷ median", tails.pop("svcnode"), tails, Target(most=10))


def _fio_tail(job: dict[str, Any]) -> float:
    percentiles = job["mixed"]["lat_ns"]["percentile"]
    return float(percentiles["99.900000"] / percentiles["50.000000"])


def _random_reads(plan: Plan, rig: Rig) -> list[Row]:
    def through(name: str, load: Load) -> Sample:
        return {name: load.run(plan.seconds, warmup=0.1).iops}

    what = "random 4 KiB reads, IOPS"
    samples = plan.alternate(
        what,
        partial(through, "svcnode", Load(rig.url, "read", READS.size, READS.depth, span=SPAN, spin=True)),
        lambda: {"fio": rig.fio("randread", READS)["mixed"]["iops"]},
        partial(through, "limit", Load("limit", "read", READS.size, READS.depth, spin=True)),
    )
    return [_rate_row(what, samples)]


def _sequential_writes(plan: Plan, rig: Rig, on_disk: bool) -> list[Row]:
    def svcnode() -> Sample:
        with rig.node.login() as host:
            running = Load(rig.url, "write", WRITES.size, WRITES.depth, span=SPAN, once=True, spin=True).start(600)
            began = time.monotonic()
            figures = running.finish()
            host.flush()
            seconds = time.monotonic() - began
        return {"svcnode": SPAN / 1e6 / seconds, "svcnode's tail": figures.p999_us / figures.p50_us}

    def fio() -> Sample:
        job = rig.fio("write", WRITES, "--sync=dsync")
        return {"fio": job["mixed"]["bw_bytes"] / 1e6, "fio's tail": _fio_tail(job)}

    def limit() -> Sample:
        load = Load("limit", "write", WRITES.size, WRITES.depth, spin=True)
        return {"limit": load.run(plan.seconds / 2, warmup=0.1).megabytes_per_second}

    runs: list[Callable[[], Sample]] = [svcnode, fio, limit]
    if on_disk:
        runs.append(lambda: {"fio with no sync": rig.fio("write", WRITES)["mixed"]["bw_bytes"] / 1e6})
    what = "sequential 256 KiB writes"
    samples = plan.alternate(what, *runs)
    tail = _tail_row(what, samples)
    return [_rate_row(f"{what}, MB/s", samples), tail]


def _mixed(plan: Plan, rig: Rig) -> list[Row]:
    load = Load(rig.url, "mixed", MIXED.size, MIXED.depth, span=SPAN, spin=True)

    def svcnode() -> Sample:
        # Until half of the frames for writes are dirty, destage only trickles.
        while int(rig.node.vdisk()["dirty_capacity"]) < CACHE_MIB * MIB // 4:
            Load(rig.url, "write", MIXED.size, 1, span=SPAN, spin=True).run(0.05)
        figures = load.run(plan.seconds, warmup=0.25)
        rig.flush()
        return {"svcnode": figures.iops, "svcnode's tail": figures.p999_us / figures.p50_us, "p50": figures.p50_us}

    def fio() -> Sample:
        job = rig.fio("randrw", MIXED, "--rwmixwrite=30", "--sync=dsync")
        return {"fio": job["mixed"]["iops"], "fio's tail": _fio_tail(job)}

    what = "random 4 KiB, 30% writes"
    samples = plan.alternate(what, svcnode, fio)
    tail = _tail_row(what, samples)
    return [Row(f"{what}, IOPS", samples["svcnode"], {"fio": samples["fio"]}), tail]


def _beyond(plan: Plan, scratch: Path) -> list[Row]:
    with _rig(plan, scratch) as rig:
        return [*_random_reads(plan, rig), *_sequential_writes(plan, rig, scratch != RAM), *_mixed(plan, rig)]


def beyond_disk(plan: Plan) -> list[Row]:
    """A working set of ten times the cache, in a file on disk, beside fio."""
    return _beyond(plan, DISK)


def beyond_ram(plan: Plan) -> list[Row]:
    """The same in a file in RAM, where the node's own cost shows."""
    return _beyond(plan, RAM)


def scan(_plan: Plan) -> list[Row]:
    """How much of a hot set is still cached after a scan of five times the cache."""
    hot, scanned = CACHE_MIB * MIB // 4, 5 * CACHE_MIB * MIB
    # The hot set ends the vdisk and lies well past the scan, so that neither is read ahead into the other.
    hot_offset = scanned + hot
    with Node(cache_mib=CACHE_MIB, mdisks=1, mdisk_mib=SPAN // MIB, scratch=RAM) as node:
        node.start()
        url = node.url(node.provision(mib=(hot_offset + hot) // MIB))
        pass_once(url, "write", hot_offset + hot)

        def bytes_from_back_end() -> int:
            return sum(int(path["bytes"]) for path in node.json("lsmdiskpath"))

        rows = []
        for direction in "read", "write":
            for _ in range(3):
                pass_once(url, "read", hot, hot_offset)
            pass_once(url, direction, scanned)
            with node.login() as host:
                host.flush()
            # Not by read hits, since a page that was evicted and then read ahead would count as one.
            before = bytes_from_back_end()
            pass_once(url, "read", hot, hot_offset)
            kept = 100 * max(1 - (bytes_from_back_end() - before) / hot, 0)
            rows.append(Row(f"hot set cached after a scan by {direction}s, %", [kept], target=Target(least=95)))
        return rows
