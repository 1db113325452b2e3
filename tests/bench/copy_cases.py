"""What thin vdisks, FlashCopy and background copies cost hosts."""

import time
from dataclasses import dataclass, replace
from functools import partial

from bench.beyond_cases import CACHE_MIB as SMALL_CACHE_MIB
from bench.beyond_cases import DISK, SPAN, Sample
from bench.load import Load, Plan, pass_once
from bench.node_cases import CACHE_MIB, ON_CPU_0, RAM
from bench.report import Row, Target
from harness.node import Node
from harness.system import GIB, KIB, MIB

THIN = "-rsize 0% -autoexpand"
# KiB, direction and depth.
LOADS = ((256, "read", 16), (256, "write", 16), (4, "read", 64), (4, "write", 64))
SNAPSHOTS = 32


@dataclass(frozen=True)
class Vdisk:
    node: Node
    lun: int

    @staticmethod
    def filled(node: Node, name: str, size: int, options: str = "", span: int = 0) -> "Vdisk":
        """All of it is written, or its first `span` bytes."""
        vdisk = Vdisk(node, node.provision(name, size // MIB, options))
        pass_once(vdisk.url, "write", span or size)
        vdisk.flush()
        return vdisk

    @property
    def url(self) -> str:
        return self.node.url(self.lun)

    def flush(self) -> None:
        with self.node.login(self.lun) as host:
            host.flush()

    def iops(self, name: str, load: Load, seconds: float) -> Sample:
        figures = load.run(seconds, warmup=0.25)
        self.flush()  # Or destage would go on during the next run.
        return {name: figures.iops}


def _thin_rows(plan: Plan, where: str, cache_mib: int, span: int) -> list[Row]:
    with Node(cache_mib=cache_mib, mdisks=1, mdisk_mib=2 * span // MIB + 256, wrapper=ON_CPU_0, scratch=RAM) as node:
        node.start()
        vdisks = {name: Vdisk.filled(node, name, span, options) for name, options in (("thin", THIN), ("plain", ""))}
        rows = []
        for kib, direction, depth in LOADS:
            what = f"{where}, {kib} KiB {direction}s, depth {depth}, IOPS"
            runs = (
                partial(
                    each.iops, name, Load(each.url, direction, kib * KIB, depth, span=span, spin=True), plan.seconds
                )
                for name, each in vdisks.items()
            )
            samples = plan.alternate(what, *runs)
            rows.append(Row(what, samples.pop("thin"), samples, Target(least=0.9), "plain"))
        return rows


def thin(plan: Plan) -> list[Row]:
    """Allocated thin space beside a plain vdisk, in the cache and beyond it."""
    brief = replace(plan, rounds=3 * plan.rounds, seconds=plan.seconds / 5)
    return [
        *_thin_rows(brief, "in the cache", CACHE_MIB, 128 * MIB),
        *_thin_rows(brief, "beyond it", SMALL_CACHE_MIB, SPAN),
    ]


def _longest_write(plan: Plan, source: Vdisk, name: str, snapshot: bool) -> Sample:
    seconds = 2 * plan.seconds
    running = Load(source.url, "write", 4 * KIB, 16, span=64 * MIB, spin=True).start(seconds)
    ends = time.monotonic() + seconds
    if snapshot:
        time.sleep(seconds / 8)  # So that the cache is dirty.
        source.node.svcctl("mksnapshot -name snap", name)
    in_time = time.monotonic() < ends
    milliseconds = 1000 * running.finish().longest_pause_seconds
    if not in_time:
        raise TimeoutError("the load ended before the snapshot had started; raise --seconds")
    source.flush()
    if snapshot:
        source.node.svcctl("rmsnapshot -wait snap")
    return {"pause" if snapshot else "no snapshot": milliseconds}


def flashcopy_start(plan: Plan) -> list[Row]:
    """The longest that a write takes while a snapshot starts, on a small vdisk and on the largest."""
    with Node(cache_mib=CACHE_MIB, mdisks=1, mdisk_mib=256 * KIB, wrapper=ON_CPU_0, scratch=DISK) as node:
        node.start()
        rows = []
        for name, what, size, options in ("small", "1 GiB", GIB, ""), ("huge", "256 TiB, thin", 256 * KIB * GIB, THIN):
            source = Vdisk.filled(node, name, size, options, span=64 * MIB)
            samples = plan.alternate(what, *(partial(_longest_write, plan, source, name, on) for on in (True, False)))
            worst = {key: [max(values)] for key, values in samples.items()}
            rows.append(Row(f"{what}, worst of all rounds, ms", worst.pop("pause"), worst, Target(most=100)))
        return rows


def _overwrite(plan: Plan, count: int) -> Sample:
    span = 4 * SMALL_CACHE_MIB * MIB
    with Node(cache_mib=SMALL_CACHE_MIB, mdisks=1, mdisk_mib=4 * KIB, wrapper=ON_CPU_0, scratch=RAM) as node:
        node.start()
        source = Vdisk.filled(node, "source", span)
        url = source.url
        for number in range(count):
            node.svcctl(f"mksnapshot -name snap{number} source")
        running = Load(url, "write", 256 * KIB, 16, span=span, once=True, spin=True).start(600)
        began = time.monotonic()
        running.finish()
        source.flush()
        first = span / 1e6 / (time.monotonic() - began)
        stored = sum(int(copy["used_capacity"]) for copy in node.json("lssevdiskcopy -bytes")) / span
        again = source.iops(f"again {count}", Load(url, "write", 4 * KIB, 64, span=span, spin=True), plan.seconds)
        return {f"first {count}": first, f"stored {count}": stored} | again


def snapshots(plan: Plan) -> list[Row]:
    """Overwriting a source that has 32 snapshots, and one that has one."""
    samples = plan.alternate("snapshots", partial(_overwrite, plan, SNAPSHOTS), partial(_overwrite, plan, 1))
    return [
        Row(what, samples[f"{key} {SNAPSHOTS}"], {"one snapshot": samples[f"{key} 1"]}, target, against)
        for what, key, target, against in (
            ("the first overwrite, 256 KiB in sequence, MB/s", "first", Target(least=0.8), "one snapshot"),
            ("later ones, random 4 KiB, IOPS", "again", Target(least=0.8), "one snapshot"),
            ("space in all snapshots ÷ the old data", "stored", Target(0.99, 1.05), ""),
        )
    ]


@dataclass(frozen=True)
class Copy:
    """Commands that copy `source` into `pool1`."""

    what: str
    begin: tuple[str, ...]
    pause: str
    resume: str


COPIES = (
    Copy(
        "a clone",
        (
            "mkvdisk -name target -mdiskgrp pool1 -size {mib} -unit mb",
            "mkfcmap -name clone -source source -target target",
            "startfcmap -prep clone",
        ),
        "chfcmap -copyrate 0 clone",
        "chfcmap -copyrate 50 clone",
    ),
    Copy(
        "a mirror",
        ("addvdiskcopy -mdiskgrp pool1 source",),
        "chvdisk -syncrate 0 source",
        "chvdisk -syncrate 100 source",
    ),
    Copy("a migration", ("migratevdisk -vdisk source -mdiskgrp pool1",), "pausemigrate source", "resumemigrate source"),
)


def _copy_rows(plan: Plan, copy: Copy) -> list[Row]:
    span = 4 * SMALL_CACHE_MIB * MIB
    # The host has the end of the vdisk, which the copy must not reach.
    ahead = 96 * MIB * round(2 + plan.rounds * (plan.seconds + 1))
    mib = (ahead + span) // MIB
    with Node(cache_mib=SMALL_CACHE_MIB, mdisks=1, mdisk_mib=mib + 256, wrapper=ON_CPU_0, scratch=DISK) as node:
        node.start()
        source = Vdisk.filled(node, "source", ahead + span)
        destination = node.add_mdisk_file(mib + 256)
        node.wait_for_mdisks(2)
        node.svcctl("mkmdiskgrp -name pool1 -ext 16 -mdisk mdisk1")
        load = Load(source.url, "mixed", 4 * KIB, 16, offset=ahead, span=span, spin=True)
        alone = plan.alternate(copy.what, partial(source.iops, "no copy", load, plan.seconds))
        for command in *copy.begin, copy.pause:
            node.svcctl(command.format(mib=mib))
        pass_once(load.url, "write", span, ahead)  # So that no copy on write is left.
        source.flush()

        def copying() -> Sample:
            node.svcctl(copy.resume)
            began, before = time.monotonic(), destination.stat().st_blocks
            iops = load.run(plan.seconds, warmup=0.25).iops
            rate = (destination.stat().st_blocks - before) * 512 / MIB / (time.monotonic() - began)
            node.svcctl(copy.pause)
            source.flush()
            return {"copying": iops, "rate": rate}

        samples = plan.alternate(copy.what, copying, partial(source.iops, "paused", load, plan.seconds))
    baselines = {"paused": samples["paused"]} | alone
    return [
        Row(f"{copy.what}: the host, IOPS", samples["copying"], baselines, Target(least=0.8), "paused"),
        Row(f"{copy.what}: the copy, MiB/s", samples["rate"]),
    ]


def background_copies(plan: Plan) -> list[Row]:
    """A host's I/O while its vdisk is cloned, mirrored or migrated at the default rate."""
    return [row for copy in COPIES for row in _copy_rows(plan, copy)]
