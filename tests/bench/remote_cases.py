"""Remote copy between two single nodes, over a long link."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from bench.load import Load, Plan, pass_once
from bench.node_cases import ON_CPU_0, RAM
from bench.report import Row, Target
from harness.node import Node
from harness.relay import Relay, Tunnel
from harness.system import KIB, MIB, free_port, wait_until

ROUND_TRIP_MS = 20
GIGABIT = 125  # MB/s.
CYCLE_SECONDS = 5
PAGE = 4 * KIB
WARMUP_SECONDS = 0.5
# After this, a relationship that has just caught up has forgotten what it had to send.
SETTLING_SECONDS = 2


@dataclass(frozen=True)
class Systems:
    near: Node
    far: Node
    tunnels: list[Tunnel]

    def set_rate(self, megabytes_per_second: float) -> None:
        for tunnel in self.tunnels:
            tunnel.set_rate(megabytes_per_second)

    def bytes_carried(self) -> int:
        return sum(tunnel.bytes_carried() for tunnel in self.tunnels)

    def flush(self, lun: int) -> None:
        with self.near.login(lun) as host:
            host.flush()

    def fill(self, name: str, mib: int) -> int:
        """Makes a vdisk with data in all of it, and returns its LUN."""
        lun = self.near.provision(name, mib)
        pass_once(self.near.url(lun), "write", mib * MIB)
        self.flush(lun)
        return lun

    def relate(self, name: str, mib: int, options: str = "") -> None:
        self.far.svcctl(f"mkvdisk -name {name} -mdiskgrp pool0 -size {mib} -unit mb")
        self.near.svcctl(f"mkrcrelationship -name {name} -master {name} -aux {name} -cluster far {options}")

    def catch_up(self, name: str) -> None:
        self.near.svcctl("startrcrelationship -wait", name)

    def require_state(self, name: str, state: str) -> None:
        view = self.near.json("lsrcrelationship", name)
        assert view["state"] == state, view

    def wait_for_partners(self) -> None:
        def are_connected() -> bool:
            views = [node.json("lspartnership")[1] for node in (self.near, self.far)]
            return all(view["partnership"] == "fully_configured" for view in views)

        wait_until(are_connected, "the partnership")


@contextmanager
def _systems(cache_mib: int = 1024) -> Iterator[Systems]:
    """The near node has CPU 0. All that would be on other machines shares the rest."""
    usual = os.sched_getaffinity(0)
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, usual)
        os.sched_setaffinity(0, usual - {0} or usual)
        relay = stack.enter_context(Relay())
        make = partial(Node, mdisks=1, mdisk_mib=4096, cache_mib=cache_mib, scratch=RAM)
        near, far = stack.enter_context(make(name="near", wrapper=ON_CPU_0)), stack.enter_context(make(name="far"))
        tunnels = []
        for node in near, far:
            port = free_port()
            node.config["fabric"] = {"listen": f"127.0.0.1:{port}"}
            node.start()
            node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0")
            tunnels.append(relay.tunnel(port))
            tunnels[-1].set_delay(ROUND_TRIP_MS / 2)
        for node, tunnel in zip((far, near), tunnels, strict=True):
            node.svcctl("mkippartnership -chapsecret benchmark -clusterip", tunnel.portal)
        systems = Systems(near, far, tunnels)
        systems.wait_for_partners()
        yield systems


def remote_writes(plan: Plan) -> list[Row]:
    """Writes to a vdisk that is copied synchronously, over 20 ms of round trip."""
    with _systems() as systems:
        url = systems.near.url(systems.fill("v", 128))
        systems.relate("v", 128)
        systems.catch_up("v")

        def measure() -> dict[str, float]:
            one, many, large = (
                Load(url, "write", size, depth).run(plan.seconds, WARMUP_SECONDS)
                for size, depth in ((PAGE, 1), (PAGE, 64), (256 * KIB, 32))
            )
            systems.require_state("v", "consistent_synchronized")
            return {"one": 1000 / one.iops, "many": many.iops, "large": large.megabytes_per_second}

        samples = plan.alternate("synchronous writes", measure)
    ideal = "the link alone"
    return [
        Row("4 KiB, depth 1, mean ms", samples["one"], {ideal: [ROUND_TRIP_MS]}, Target(0.98, 1.2), ideal),
        Row("4 KiB, depth 64, IOPS", samples["many"], {ideal: [64_000 / ROUND_TRIP_MS]}, Target(least=0.8), ideal),
        Row("256 KiB, depth 32, MB/s", samples["large"], target=Target(least=GIGABIT)),
    ]


def remote_cycles(plan: Plan) -> list[Row]:
    """What asynchronous copy costs a host, at the shortest period."""
    rows = []
    with _systems() as systems:
        systems.set_rate(GIGABIT)
        plain, copied = systems.fill("plain", 128), systems.fill("v", 128)
        systems.relate("v", 128, f"-global -cycleperiodseconds {CYCLE_SECONDS}")

        def run(lun: int, direction: str, depth: int) -> float:
            return Load(systems.near.url(lun), direction, PAGE, depth).run(CYCLE_SECONDS, WARMUP_SECONDS).iops

        def with_copy(direction: str, depth: int) -> dict[str, float]:
            systems.catch_up("v")
            # So that the cycle in the middle of the run has all of the vdisk to send, and ends within it.
            Load(systems.near.url(copied), direction, PAGE, 32).run(CYCLE_SECONDS / 2)
            iops = run(copied, direction, depth)
            age = float(systems.near.json("lsrcrelationship v")["copy_age_seconds"])
            assert age < CYCLE_SECONDS + WARMUP_SECONDS, f"no cycle ended during the run: the copy is {age} s old"
            systems.near.svcctl("stoprcrelationship v")
            systems.flush(copied)
            return {"copied": iops}

        def without(direction: str, depth: int) -> dict[str, float]:
            iops = run(plain, direction, depth)
            systems.flush(plain)
            return {"plain": iops}

        for what, direction, depth in ("writes", "write", 1), ("writes", "write", 32), ("30% writes", "mixed", 32):
            title = f"4 KiB, {what}, depth {depth}, IOPS"
            samples = plan.alternate(title, partial(with_copy, direction, depth), partial(without, direction, depth))
            rows.append(Row(title, samples["copied"], {"no copy": samples["plain"]}, Target(least=0.85), "no copy"))
    return rows


def first_copy(plan: Plan) -> list[Row]:
    """How much of a limited link the first copy fills."""

    def measure(rate: float, mib: int, options: str) -> dict[str, float]:
        with _systems(cache_mib=256) as systems:
            systems.set_rate(rate)
            systems.fill("v", mib)
            systems.relate("v", mib, options)
            start = time.monotonic()
            systems.catch_up("v")
            seconds = time.monotonic() - start
            assert systems.bytes_carried() > mib * MIB
            return {"rate": mib * MIB / 1e6 / seconds}

    rows = []
    for kind, rate, mib, options in (
        ("synchronous", GIGABIT / 10, 64, ""),
        ("synchronous", GIGABIT, 640, ""),
        ("asynchronous", GIGABIT, 640, "-global"),
    ):
        title = f"{kind}, {mib} MiB over {rate * 8:,.0f} Mbit/s, MB/s"
        samples = plan.alternate(title, partial(measure, rate, mib, options))
        rows.append(Row(title, samples["rate"], {"the link": [rate]}, Target(least=0.8), "the link"))
    return rows


def resync(plan: Plan) -> list[Row]:
    """What crosses the link after 1% of a vdisk has changed while it was cut."""
    mib = 512
    pages = mib * MIB // PAGE
    changed = pages // 100
    with _systems(cache_mib=256) as systems:
        systems.set_rate(GIGABIT)
        lun = systems.fill("v", mib)
        systems.relate("v", mib)
        systems.catch_up("v")

        def measure(name: str, places: Sequence[int]) -> dict[str, float]:
            time.sleep(SETTLING_SECONDS)
            for tunnel in systems.tunnels:
                tunnel.cut()
            with systems.near.login(lun) as host:
                for page in places:
                    host.write(page * PAGE // 512, os.urandom(PAGE))
            before = systems.bytes_carried()
            for tunnel in systems.tunnels:
                tunnel.mend()
            systems.wait_for_partners()
            systems.catch_up("v")
            sent = systems.bytes_carried() - before
            assert sent > changed * PAGE
            return {name: 100 * sent / (mib * MIB)}

        patterns = {"in one piece": range(changed), "in random 4 KiB": random.Random(1).sample(range(pages), changed)}
        samples = plan.alternate("resync", *(partial(measure, *pattern) for pattern in patterns.items()))
    return [Row(f"1% changed {name}, % of the vdisk", samples[name], target=Target(most=3)) for name in patterns]
