"""The choice of a path: unequal, shared and broken cables."""

import time
from collections.abc import Callable
from functools import partial

from bench.load import Load, Plan, pass_once, run_together
from bench.report import Row, Target
from harness.array_rig import Rig
from harness.relay import READS, Cable
from harness.system import KIB, MIB

SPAN = 64 * MIB
SETTLE_SECONDS = 1
MOST_OF_IT = Target(least=0.85)


def _reads(url: str) -> Load:
    return Load(url, "read", 64 * KIB, 32, span=SPAN)


def _uncached_vdisk(rig: Rig, lun: int) -> str:
    url = rig.node.url(rig.vdisk_on(lun, "-cache none", mib=SPAN // MIB))
    pass_once(url, "write", SPAN)
    return url


def _capacity(plan: Plan, cables: list[Cable], lun: int) -> dict[str, float]:
    """What the cables carry with no node in the way, each loaded by itself."""
    figures = run_together(*(_reads(cable.url(lun)) for cable in cables), seconds=plan.seconds, warmup=0.25)
    return {"both cables": sum(each.megabytes_per_second for each in figures)}


def unequal_cables(plan: Plan) -> list[Row]:
    """Two cables, one four times the faster, before and after they swap speeds."""
    with Rig() as rig:
        lun = rig.add_lun()
        rig.node.start()
        load = _reads(_uncached_vdisk(rig, lun))
        rates = [40, 10]

        def swap_rates() -> None:
            rates.reverse()
            for cable, rate in zip(rig.cables, rates, strict=True):
                cable.set_rate(rate)

        def steady(balancer: str) -> dict[str, float]:
            rig.node.svcctl("chmdisk -balancer", balancer, rig.mdisk(lun)["name"])
            return {balancer: load.run(plan.seconds, SETTLE_SECONDS).megabytes_per_second}

        def swapped() -> dict[str, float]:
            running = load.start(plan.seconds, warmup=0.5 + 2)
            time.sleep(0.5)
            swap_rates()
            return {"swapped": running.finish().megabytes_per_second}

        swap_rates()
        samples = plan.alternate(
            "MB/s",
            partial(_capacity, plan, rig.cables, lun),
            partial(steady, "round-robin"),
            partial(steady, "dynamic"),
            swapped,
        )
    baselines = {name: samples[name] for name in ("both cables", "round-robin")}
    return [
        Row("cables of 40 and 10 MB/s, MB/s", samples["dynamic"], baselines, MOST_OF_IT, "both cables"),
        Row("from 2 s after they swap speeds, MB/s", samples["swapped"], baselines, MOST_OF_IT, "both cables"),
    ]


def shared_cable(plan: Plan) -> list[Row]:
    """Two mdisks, one of which has only the cable that they share."""
    with Rig() as rig:
        shared = rig.cables[0]
        confined, free = rig.add_lun(cables=[shared]), rig.add_lun()
        rig.node.start()
        loads = [_reads(_uncached_vdisk(rig, lun)) for lun in (confined, free)]
        for cable in rig.cables:
            cable.set_rate(20)

        def measure(balancer: str) -> dict[str, float]:
            rig.node.svcctl("chmdisk -balancer", balancer, rig.mdisk(free)["name"])
            running = [load.start(plan.seconds, SETTLE_SECONDS) for load in loads]
            time.sleep(SETTLE_SECONDS)
            before = [cable.bytes_moved(READS, free) for cable in rig.cables]
            rates = [each.finish().megabytes_per_second for each in running]
            moved = [cable.bytes_moved(READS, free) - old for cable, old in zip(rig.cables, before, strict=True)]
            share = 100 * moved[0] / sum(moved)
            return {f"{balancer} total": sum(rates), f"{balancer} confined": rates[0], f"{balancer} share": share}

        samples = plan.alternate(
            "MB/s",
            partial(_capacity, plan, rig.cables, free),
            partial(measure, "round-robin"),
            partial(measure, "dynamic"),
        )

    def compared(figure: str) -> tuple[list[float], dict[str, list[float]]]:
        return samples[f"dynamic {figure}"], {"round-robin": samples[f"round-robin {figure}"]}

    total, round_robin = compared("total")
    return [
        Row(
            "both mdisks, MB/s",
            total,
            {"both cables": samples["both cables"], **round_robin},
            MOST_OF_IT,
            "both cables",
        ),
        Row("the mdisk with one cable, MB/s", *compared("confined")),
        Row("the other's reads on the shared cable, %", *compared("share")),
    ]


def host_pause(plan: Plan) -> list[Row]:
    """The longest that a host's write waits when one of two cables fails, with default timeouts."""
    with Rig() as rig:
        lun = rig.add_lun()
        rig.node.start()
        load = Load(_uncached_vdisk(rig, lun), "write", 4 * KIB, 16, span=SPAN)
        for cable in rig.cables:
            cable.set_rate(5)

        def measure(name: str, fault: Callable[[Cable], None]) -> dict[str, float]:
            rig.cables.reverse()  # In turn, so that neither is held out for flapping.
            running = load.start(plan.seconds, warmup=0.5)
            time.sleep(0.5 + plan.seconds / 2)
            fault(rig.cables[0])
            pause = running.finish().longest_pause_seconds
            rig.cables[0].mend()
            rig.wait_for_paths(lun)
            return {name: pause}

        samples = plan.alternate(
            "seconds", partial(measure, "no fault", lambda _: None), partial(measure, "cut", Cable.cut)
        )
        silent = measure("silent", Cable.stall)["silent"]  # Once: a timeout decides it.
    calm = {"no fault": samples["no fault"]}
    return [
        Row("a cut cable, worst of all rounds, s", [max(samples["cut"])], calm, Target(most=1)),
        Row("a silent cable, s", [silent], calm, Target(most=20)),
    ]
