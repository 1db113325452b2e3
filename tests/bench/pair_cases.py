"""A pair: what hosts feel when a node goes, and what mirroring and forwarding cost."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.load import Load, Plan, pass_once
from bench.node_cases import CACHE_MIB, RAM
from bench.report import Row, Target
from harness.cluster import Cluster
from harness.multipath import Multipath, Path
from harness.node import Node
from harness.oracle import SECTOR
from harness.system import KIB, MIB

SPAN = 64 * MIB
DEFAULT_LEASE = "2s"


def _longest_write(routes: list[list[Path]], lun: int, event: Callable[[], object]) -> float:
    """In seconds. A host for each route writes from before `event` until after it."""
    over = threading.Event()

    def write(route: list[Path]) -> float:
        with Multipath(route, lun) as host:
            host.write(0, bytes(4 * KIB))
            host.longest_seconds = 0  # That one had to log in.
            while not over.is_set():
                host.write(random.randrange(SPAN // (4 * KIB)) * (4 * KIB // SECTOR), b"x" * 4 * KIB)
            return host.longest_seconds

    with ThreadPoolExecutor(len(routes)) as threads:
        hosts = [threads.submit(write, route) for route in routes]
        try:
            time.sleep(0.25)
            event()
            time.sleep(0.25)
        finally:
            over.set()
        return max(host.result() for host in hosts)


def _pauses(plan: Plan, lease: str, *names: str) -> dict[str, list[float]]:
    with Cluster(lease=lease, array=True, cache_mib=256) as cluster:
        owner, partner = cluster.start()
        lun = owner.provision(mib=SPAN // MIB, options=f"-node {owner.name}")
        both_ways = [cluster.paths(owner, partner), cluster.paths(partner, owner)]

        def kill() -> None:
            cluster.kill(owner)
            cluster.wait_for_owner("vdisk0", partner)

        def freeze() -> None:
            cluster.freeze(owner)
            cluster.wait_for_owner("vdisk0", partner)

        events: dict[str, Callable[[], object]] = {"killed": kill, "frozen": freeze, "stopped": owner.stop}
        events["no fault"] = partial(time.sleep, 1)

        def measure(name: str) -> dict[str, float]:
            pass_once(cluster.path(owner).url(lun), "write", SPAN)  # So that there is dirty data to hand over.
            # How long a host waits on a silent path is its own setting, so a frozen node gets no direct I/O.
            routes = [cluster.paths(partner)] if name == "frozen" else both_ways
            figures = {name: _longest_write(routes, lun, events[name])}
            if name == "frozen":
                cluster.kill(owner)
            if not owner.running:
                figures["back"] = _longest_write(both_ways, lun, partial(cluster.start, owner))
            return figures

        return plan.alternate(f"lease {lease}, s", *(partial(measure, name) for name in ("no fault", *names)))


def failover(plan: Plan) -> list[Row]:
    """The host's pause when a vdisk's owner is killed or frozen."""
    rows = []
    for lease, most in (DEFAULT_LEASE, 5), ("300ms", 1):
        samples = _pauses(plan, lease, "killed", "frozen")
        for name in "killed", "frozen":
            what = f"lease {lease}, the owner is {name}, s"
            rows.append(Row(what, [max(samples[name])], {"no fault": [max(samples["no fault"])]}, Target(most=most)))
    return rows


def planned_stop(plan: Plan) -> list[Row]:
    """The host's pause when a vdisk's owner is stopped for service, and when it takes the vdisk back."""
    samples = _pauses(plan, DEFAULT_LEASE, "stopped")
    calm = {"no fault": [max(samples["no fault"])]}
    return [
        Row("the owner stops, s", [max(samples["stopped"])], calm, Target(most=0.2)),
        Row("it returns, s", [max(samples["back"])], calm),
    ]


def _iops(plan: Plan, path: Path, lun: int, direction: str, kib: int, depth: int, span: int = SPAN) -> float:
    iops = Load(path.url(lun), direction, kib * KIB, depth, span=span).run(plan.seconds, warmup=0.25).iops
    with path.login(lun) as host:
        host.flush()  # Or destage would go on during the next run.
    return iops


def _compare(
    plan: Plan, directions: tuple[str, ...], ways: dict[str, tuple[Path, int]], least_for_4_kib: float | None = None
) -> list[Row]:
    """The first of the two `ways` is the figure, and the other is its baseline."""
    figure, baseline = ways
    for path, lun in ways.values():
        pass_once(path.url(lun), "write", SPAN)

    def measure(name: str, direction: str, kib: int, depth: int) -> dict[str, float]:
        return {name: _iops(plan, *ways[name], direction, kib, depth)}

    rows = []
    for kib, depth in (4, 1), (4, 64), (256, 16):
        for direction in directions:
            what = f"{kib} KiB {direction}s, depth {depth}, IOPS"
            samples = plan.alternate(what, *(partial(measure, name, direction, kib, depth) for name in ways))
            target = Target(least=least_for_4_kib) if least_for_4_kib and kib == 4 else None
            rows.append(Row(what, samples.pop(figure), samples, target, baseline if target else ""))
    return rows


def mirroring(plan: Plan) -> list[Row]:
    """Writes to a pair's cache, beside a single node's."""
    with Cluster(lease=DEFAULT_LEASE, cache_mib=CACHE_MIB, scratch=RAM) as cluster:
        owner, _ = cluster.start()
        mirrored = cluster.path(owner), owner.provision(mib=SPAN // MIB, options=f"-node {owner.name}")
        with Node(cache_mib=CACHE_MIB, scratch=RAM) as single:
            single.start()
            alone = Path(single.portal(), single.target_name()), single.provision(mib=SPAN // MIB)
            return _compare(plan, ("write",), {"mirrored": mirrored, "a single node": alone}, least_for_4_kib=0.45)


def forwarding(plan: Plan) -> list[Row]:
    """I/O through the node that does not own the vdisk, beside I/O through its owner."""
    with Cluster(lease=DEFAULT_LEASE, cache_mib=CACHE_MIB, scratch=RAM) as cluster:
        owner, partner = cluster.start()
        lun = owner.provision(mib=SPAN // MIB, options=f"-node {owner.name}")
        ways = {"forwarded": (cluster.path(partner), lun), "through the owner": (cluster.path(owner), lun)}
        return _compare(plan, ("read", "write"), ways)


def slow_array(plan: Plan) -> list[Row]:
    """Writes to a pair whose array takes 5 ms for each, beside a survivor's, which go through."""
    span = 4 * MIB
    with Cluster(lease=DEFAULT_LEASE, array=True, mdisks=1, cache_mib=256) as cluster:
        owner, partner = cluster.start()
        assert cluster.array
        lun = owner.provision(mib=span // MIB, options=f"-node {owner.name}")
        path = cluster.path(owner)
        pass_once(path.url(lun), "write", span)
        cluster.relay.model_disk(cluster.array, 1, actuators=1, seek_ms=0, megabytes_per_second=1000, command_ms=5)

        def measure() -> dict[str, float]:
            mirrored = _iops(plan, path, lun, "write", 4, 1, span)
            partner.stop()
            through = _iops(plan, path, lun, "write", 4, 1, span)
            cluster.start(partner)
            return {"mirrored": mirrored, "writing through": through}

        samples = plan.alternate("IOPS", measure)
    return [Row("4 KiB writes, depth 1, IOPS", samples.pop("mirrored"), samples, Target(least=20), "writing through")]
