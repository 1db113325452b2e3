"""The mdisk's queue: merging, actuators and weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from bench.load import Load, Plan, pass_once, run_together
from bench.report import Row, Target
from harness.array_rig import Rig
from harness.system import KIB, MIB

SPAN = 32 * MIB
SEEK_MS = 4
SETTLE_SECONDS = 1
EVERY_OPCODE = range(256)


def cached_writes(plan: Plan) -> list[Row]:
    """Array commands for sequential 4 KiB writes through the cache, to space that was never written."""
    with Rig(cables=1) as rig:
        lun = rig.add_lun(mib=128 + 2 * plan.rounds * SPAN // MIB)
        rig.node.start()

        def measure(depth: int) -> dict[str, float]:
            host_lun = rig.vdisk_on(lun, mib=SPAN // MIB)
            before = rig.cables[0].commands(EVERY_OPCODE, lun)
            writes = Load(rig.node.url(host_lun), "write", 4 * KIB, depth, span=SPAN, once=True).run(600).commands
            with rig.node.login(host_lun) as host:
                host.flush()
            return {f"depth {depth}": writes / (rig.cables[0].commands(EVERY_OPCODE, lun) - before)}

        samples = plan.alternate("writes to a command", partial(measure, 1), partial(measure, 32))
    return [
        Row(f"host writes to an array command, {name}", each, {}, Target(least=16)) for name, each in samples.items()
    ]


def merging(plan: Plan) -> list[Row]:
    """Sequential 4 KiB writes at depth 32 with -cache none, merged and not."""
    with Rig(cables=1) as rig:
        lun = rig.add_lun()
        rig.relay.model_disk(rig.array, lun, actuators=1, seek_ms=0, megabytes_per_second=50, command_ms=1)
        rig.node.start()
        url = rig.node.url(rig.vdisk_on(lun, "-cache none", mib=SPAN // MIB))
        pass_once(url, "write", SPAN)

        def measure(merge: str) -> dict[str, float]:
            rig.node.svcctl("chmdisk -merge", merge, rig.mdisk(lun)["name"])
            before = rig.cables[0].commands(EVERY_OPCODE, lun)
            figures = Load(url, "write", 4 * KIB, 32, span=SPAN, sequential=True).run(plan.seconds)
            commands = rig.cables[0].commands(EVERY_OPCODE, lun) - before
            return {f"IOPS {merge}": figures.iops, f"merged {merge}": figures.commands / commands}

        samples = plan.alternate("merge", partial(measure, "off"), partial(measure, "on"))
    return [
        Row(what, samples[f"{figure} on"], {"-merge off": samples[f"{figure} off"]})
        for what, figure in (("host writes to an array command", "merged"), ("IOPS", "IOPS"))
    ]


@contextmanager
def _two_actuators(megabytes_per_second: float) -> Iterator[tuple[Rig, int, str]]:
    """An uncached image-mode vdisk, so that each half of it is one actuator's."""
    with Rig(cables=1) as rig:
        lun = rig.add_lun(mib=2 * SPAN // MIB)
        rig.relay.model_disk(rig.array, lun, 2, SEEK_MS, megabytes_per_second)
        rig.node.start()
        yield rig, lun, rig.node.url(rig.import_image(lun, "-cache none"))


def flooded_actuator(plan: Plan) -> list[Row]:
    """One actuator flooded, and a depth-1 reader on the other, in one vdisk."""
    with _two_actuators(megabytes_per_second=200) as (rig, lun, url):
        loads = {
            "flood": Load(url, "read", 4 * KIB, 96, span=SPAN),
            "reader": Load(url, "read", 4 * KIB, 1, SPAN, SPAN),
        }

        def alone(name: str) -> dict[str, float]:
            return {f"{name} alone": loads[name].run(plan.seconds, warmup=0.25).iops}

        def together(how: str, target: str) -> dict[str, float]:
            both = [replace(load, url=target) for load in loads.values()]
            figures = run_together(*both, seconds=plan.seconds, warmup=SETTLE_SECONDS)
            return {f"{name} {how}": each.iops for name, each in zip(loads, figures, strict=True)}

        samples = plan.alternate(
            "IOPS",
            *(partial(alone, name) for name in loads),
            partial(together, "with no node", rig.cables[0].url(lun)),
            partial(together, "together", url),
        )
    return [
        Row(
            f"the {name}, IOPS",
            samples[f"{name} together"],
            {how: samples[f"{name} {how}"] for how in ("alone", "with no node")},
            Target(least=kept),
            "alone",
        )
        for name, kept in (("reader", 0.7), ("flood", 0.8))
    ]


def two_streams(plan: Plan) -> list[Row]:
    """A sequential stream on each actuator, with and without injection."""
    with _two_actuators(megabytes_per_second=20) as (rig, lun, url):
        loads = [Load(url, "read", 4 * KIB, 80, offset, SPAN, sequential=True) for offset in (0, SPAN)]

        def measure(inject: str) -> dict[str, float]:
            rig.node.svcctl("chmdisk -inject", inject, rig.mdisk(lun)["name"])
            figures = run_together(*loads, seconds=plan.seconds, warmup=SETTLE_SECONDS)
            return {f"-inject {inject}": sum(each.megabytes_per_second for each in figures)}

        samples = plan.alternate("MB/s", *(partial(measure, inject) for inject in ("off", "4", "auto")))
    return [Row("both streams, MB/s", samples.pop("-inject auto"), samples, Target(least=1.25), "-inject off")]


def weights(plan: Plan) -> list[Row]:
    """Two vdisks that flood one mdisk, with weights 1 and 3."""
    with Rig(cables=1) as rig:
        lun = rig.add_lun()
        rig.relay.model_disk(rig.array, lun, actuators=1, seek_ms=1, megabytes_per_second=200)
        rig.node.start()
        urls = [rig.node.url(rig.vdisk_on(lun, "-cache none", mib=SPAN // MIB)) for _ in range(2)]
        for url in urls:
            pass_once(url, "write", SPAN)
        loads = [Load(url, "read", 4 * KIB, 96, span=SPAN) for url in urls]

        def measure(second_weight: int) -> dict[str, float]:
            for vdisk, weight in zip(rig.vdisks, (1, second_weight), strict=True):
                rig.node.svcctl("chvdisk -weight", weight, vdisk)
            first, second = run_together(*loads, seconds=2 * plan.seconds, warmup=0.5)
            return {f"1 to {second_weight}": 100 * first.iops / (first.iops + second.iops)}

        samples = plan.alternate("first vdisk's %", partial(measure, 1), partial(measure, 3))
    rest = {name: [100 - share for share in shares] for name, shares in samples.items()}
    return [
        Row(what, shares["1 to 3"], {"its due": [due], "equal weights": shares["1 to 1"]}, Target(0.9, 1.1), "its due")
        for what, shares, due in (("weight 1, % of IOPS", samples, 25.0), ("weight 3, % of IOPS", rest, 75.0))
    ]
