"""The node at size: many vdisks, many hosts, a large cache, and the memory that each takes."""

import math
import os
import random
import re
import signal
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

from bench.load import Load, Plan, Samples, pass_once, run_together
from bench.node_cases import CACHE_MIB, ON_CPU_0, RAM, cpu_seconds, memory_mib
from bench.report import Row, Target
from harness.array_rig import Rig
from harness.node import Node
from harness.rest import superuser
from harness.system import KIB, MIB, CommandError

MAX_VDISKS = 10_000
LUNS_A_HOST = 2000
HOSTS = 256
PAGE = 4 * KIB
PAGE_SECTORS = 8
# As docs/limits.md states them.
STATED_KIB = {
    "vdisk": 16,
    "TiB of a vdisk": 1200,
    "connection": 2560,
    "LUN of a connection": 0.25,
    "pool with its mdisk": 1024,
    "further core": 80 * 1024,
}


def _initiator(host: int) -> str:
    return f"iqn.2026-12.test:many{host}"


def _add_host(node: Node, host: int) -> None:
    node.ask(f"mkhost -name many{host} -iscsiname {_initiator(host)}")


def _add_vdisk(node: Node, number: int, host: int) -> float:
    """Makes and maps it, and returns the milliseconds that this took."""
    start = time.perf_counter()
    node.ask(f"mkvdisk -mdiskgrp pool0 -size 16 -name many{number}")
    node.ask(f"mkvdiskhostmap -host many{host} many{number}")
    return (time.perf_counter() - start) * 1e3


def _roomy_node(cache_mib: int = 64, rest: str = "") -> Node:
    return Node(cache_mib=cache_mib, mdisks=4, mdisk_mib=48 * 1024, scratch=RAM, rest=rest)


def many_vdisks(plan: Plan) -> list[Row]:
    """Making and mapping 10,000 vdisks, while a host reads another."""
    with _roomy_node() as node, _roomy_node() as fresh, ExitStack() as sessions:
        for each in fresh, node:
            each.start()
            each.provision(mib=16)
        reader = Load(node.url(), "read", PAGE, 1, span=16 * MIB)
        pass_once(reader.url, "write", reader.span)
        with node.login() as host:
            host.flush()

        def add(to: Node, number: int) -> float:
            host, lun = divmod(number, LUNS_A_HOST)
            if lun == 0:
                _add_host(to, host)
                sessions.enter_context(to.login(initiator=_initiator(host)))
            return _add_vdisk(to, number, host)

        made, last_hundred = 0, range(MAX_VDISKS - 101, MAX_VDISKS - 1)
        busy: Samples = []
        quiet: Samples = []
        while made < last_hundred.start:
            plan.progress.show(f"{made} vdisks")
            quiet.append(reader.run(plan.seconds).longest_pause_seconds * 1e3)
            running, until = reader.start(plan.seconds), time.monotonic() + plan.seconds
            while made < last_hundred.start and time.monotonic() < until:
                add(node, made)
                made += 1
            busy.append(running.finish().longest_pause_seconds * 1e3)
        first, last = zip(
            *((add(fresh, place), add(node, number)) for place, number in enumerate(last_hundred)), strict=True
        )

        before = cpu_seconds(node.pid)
        time.sleep(plan.seconds)
        idle = 100 * (cpu_seconds(node.pid) - before) / plan.seconds
        node.kill()
        restart = _seconds_until_read(node)
    return [
        Row(
            "making and mapping one of the last 100, ms",
            list(last),
            {"first 100": list(first)},
            Target(most=1.2),
            "first 100",
        ),
        Row("the host's longest wait, ms", [max(busy)], {"no commands": [max(quiet)]}, Target(most=50)),
        Row("idle with 10,000, % of a core", [idle], target=Target(most=2)),
        Row("from a start with 10,000 until a host reads, s", [restart]),
    ]


def rest_listing(plan: Plan) -> list[Row]:
    """Listing 10,000 vdisks by REST, from the TLS handshake to the last byte."""
    with _roomy_node(rest="127.0.0.1") as node:
        node.start()
        node.provision(mib=16)
        plan.progress.say("making the vdisks")
        for _ in range(MAX_VDISKS - 1):
            node.ask("mkvdisk -mdiskgrp pool0 -size 16")
        rest = superuser(node)

        def measure() -> dict[str, float]:
            start = time.perf_counter()
            answer = rest.try_call("lsvdisk")
            seconds = time.perf_counter() - start
            if answer.status != 200 or len(answer.json) != MAX_VDISKS:
                raise CommandError(f"lsvdisk did not list {MAX_VDISKS} vdisks: {answer.body[:200]!r}")
            return {"seconds": seconds, "size": len(answer.body) / MIB}

        samples = plan.alternate("listing", measure)
    return [
        Row("lsvdisk of 10,000, s", samples["seconds"], target=Target(most=1)),
        Row("its answer, MiB", samples["size"]),
    ]


def _seconds_until_read(node: Node) -> float:
    start = time.monotonic()
    node.start()
    with node.login() as host:
        host.read(0, PAGE_SECTORS)
        return time.monotonic() - start


def _crowd(node: Node, hosts: int) -> list[Load]:
    """A reader for each of so many new hosts, on the first MiB of a vdisk of its own, which is in the cache."""
    url = node.url()
    loads = [Load(url, "read", PAGE, 32, span=MIB, initiator=_initiator(host)) for host in range(hosts)]
    for host, load in enumerate(loads):
        _add_host(node, host)
        _add_vdisk(node, host, host)
        replace(load, direction="write", size=256 * KIB, depth=4, once=True).run(600)
    return loads


def _megabytes_each(loads: list[Load], seconds: float) -> Samples:
    """The hosts run on CPU 1. Each is held once it has logged in, so that all measure the same stretch of time."""
    opening = time.monotonic() + 0.008 * len(loads) + 0.5
    held = []
    for load in loads:
        held.append(load.start(seconds, warmup=max(0, opening - time.monotonic())))
        os.kill(held[-1].pid, signal.SIGSTOP)
        os.sched_setaffinity(held[-1].pid, {1})
    for running in held:
        os.kill(running.pid, signal.SIGCONT)
    late = time.monotonic() > opening
    figures = [running.finish() for running in held]
    if late:
        raise CommandError("the hosts took too long to log in; is the machine idle?")
    return [each.megabytes_per_second for each in figures]


def many_hosts(plan: Plan) -> list[Row]:
    """The shares of 256 hosts that all read as fast as they can."""
    with Node(cache_mib=CACHE_MIB, mdisk_mib=4096, wrapper=ON_CPU_0, scratch=RAM) as node:
        node.start()
        node.provision(mib=16)
        equals = _crowd(node, HOSTS)
        greedy = replace(equals[0], size=256 * KIB, depth=128)

        def equal() -> dict[str, float]:
            rates = _megabytes_each(equals, plan.seconds)
            return {"least": min(rates) / mean(rates), "most": max(rates) / mean(rates), "alone": mean(rates)}

        def unequal() -> dict[str, float]:
            taken, *rates = _megabytes_each([greedy, *equals[1:]], plan.seconds)
            due = mean([taken, *rates])
            return {"least beside": min(rates) / due, "greedy": taken / due, "beside": mean(rates)}

        samples = plan.alternate("shares", equal, unequal)
    return [
        Row("equal loads: least over the mean", samples["least"], target=Target(least=0.8)),
        Row("equal loads: most over the mean", samples["most"], target=Target(most=1.25)),
        Row("one is greedy: least over the mean", samples["least beside"], target=Target(least=0.8)),
        Row("one is greedy: its own over the mean", samples["greedy"]),
        Row("one is greedy: each other, MB/s", samples["beside"], {"equal loads": samples["alone"]}),
    ]


def _fill_with_dirty_pages(rig: Rig, plan: Plan, span: int) -> dict[int, bytes]:
    """Writes at random until the slow array sets the pace. Returns the pages of known data that went along."""
    writer = Load(rig.node.url(), "write", PAGE, 64, offset=span, span=span)
    known: dict[int, bytes] = {}
    with rig.node.login() as host:
        iops = math.inf
        while iops > 2000:
            for _ in range(100):
                lba = random.randrange(span // PAGE) * PAGE_SECTORS
                known[lba] = random.randbytes(PAGE)
                host.write(lba, known[lba])
            iops = writer.run(0.5).iops
            plan.progress.show(f"filling the cache, at {iops:.0f} IOPS")
    return known


def recovery(plan: Plan) -> list[Row]:
    """kill -9 with an 8 GiB cache as dirty as it can be. It needs 9 GiB of memory."""
    cache_mib, span_mib = 8 * 1024, 64 * 1024
    with Rig(cables=1, cache_mib=cache_mib) as rig:
        node = rig.node
        lun = rig.add_lun(mib=2 * span_mib)
        plan.progress.say("making the cache")
        node.start()
        rig.import_image(lun)
        rig.cables[0].set_rate(4)

        def measure() -> dict[str, float]:
            node.kill()
            seconds = _seconds_until_read(node)
            with node.login() as host:
                for lba in random.sample(sorted(known), min(len(known), 500)):
                    if host.read(lba, PAGE_SECTORS) != known[lba]:
                        raise CommandError(f"sector {lba} has lost its write")
            pages = int(re.findall(r"recovered (\d+) dirty pages", node.log())[-1])
            return {"seconds": seconds, "dirty": pages * PAGE / MIB, "memory": memory_mib(node)}

        try:
            known = _fill_with_dirty_pages(rig, plan, span_mib * MIB)
            samples = plan.alternate("recovery", measure)
        finally:
            if node.running:
                node.kill()  # A stop would drain it.
    size: dict[str, Samples] = {"cache size": [cache_mib]}
    return [
        Row("from the start until a host reads, s", samples["seconds"], target=Target(most=10)),
        Row("dirty data recovered, MiB", samples["dirty"], size),
        Row("memory, MiB", samples["memory"], size, Target(most=cache_mib * 1.05 + 128)),
    ]


def _private_kib(node: Node) -> int:
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0])


def _kib_a_vdisk_and_lun() -> dict[str, float]:
    sessions = 32
    with _roomy_node() as node, ExitStack() as stack:
        node.start()
        node.provision(mib=16)
        _add_host(node, 0)
        login = partial(node.login, initiator=_initiator(0))
        before = _private_kib(node)
        for number in range(LUNS_A_HOST):
            _add_vdisk(node, number, 0)
        host = stack.enter_context(login())
        for host.lun in range(LUNS_A_HOST):
            host.read(0, PAGE_SECTORS)  # Which brings its map in.
        with_vdisks = _private_kib(node)
        for _ in range(sessions):
            stack.enter_context(login())
        with_sessions = _private_kib(node)
    return {
        "vdisk": (with_vdisks - before) / LUNS_A_HOST,
        "LUN of a connection": (with_sessions - with_vdisks) / sessions / LUNS_A_HOST,
    }


def _kib_a_tib() -> float:
    tib = 4
    with Node(mdisks=1, mdisk_mib=(tib + 1) * MIB, scratch=RAM) as node:
        node.start()
        with node.login(node.provision(mib=16)) as host:
            before = _private_kib(node)
            host.lun = node.provision("large", mib=tib * MIB)
            for lba in range(0, host.block_count(), 1 << 23):  # Reaches every page of its map.
                host.read(lba, PAGE_SECTORS)
            return (_private_kib(node) - before) / tib


def _kib_a_connection() -> float:
    connections = 32
    with _roomy_node() as node:
        node.start()
        load = Load(node.url(node.provision(mib=16)), "read", PAGE, 128, span=16 * MIB)
        load.run(0.3)
        before = peak = _private_kib(node)
        runs = [load.start(1) for _ in range(connections)]
        for _ in range(10):
            time.sleep(0.08)
            peak = max(peak, _private_kib(node))
        for running in runs:
            running.finish()
        return (peak - before) / connections


def _kib_a_pool() -> float:
    pools = 16
    with Node(mdisks=1, scratch=RAM) as node:
        node.start()
        url = node.url(node.provision(mib=16)).removesuffix("0")
        pass_once(f"{url}0", "write", 16 * MIB)
        before = _private_kib(node)
        for number in range(1, pools + 1):
            node.add_mdisk_file(64)
            node.ask("detectmdisk")
            node.ask(f"mkmdiskgrp -name pool{number} -ext 16 -mdisk mdisk{number}")
            node.ask(f"mkvdisk -mdiskgrp pool{number} -size 16 -name vdisk{number}")
            node.ask(f"mkvdiskhostmap -host host0 vdisk{number}")
            pass_once(f"{url}{number}", "write", 16 * MIB)
        return (_private_kib(node) - before) / pools


def _kib_with_cores(cores: list[int]) -> int:
    """Each has a host whose writes outrun the cache, and so wait in its shard's memory."""
    with _roomy_node(cache_mib=8) as node:
        node.config["cores"] = cores
        node.start()
        urls = [node.url(node.provision(f"vdisk{core}")) for core in cores]
        run_together(*(Load(url, "write", 256 * KIB, 128, span=64 * MIB) for url in urls), seconds=0.5, warmup=0)
        return _private_kib(node)


def footprint(_plan: Plan) -> list[Row]:
    """Memory for each vdisk, connection, pool and core, beside what docs/limits.md allows."""
    kib = _kib_a_vdisk_and_lun()
    kib["TiB of a vdisk"] = _kib_a_tib()
    kib["connection"] = _kib_a_connection()
    kib["pool with its mdisk"] = _kib_a_pool()
    kib["further core"] = _kib_with_cores([0, 1]) - _kib_with_cores([0])
    return [Row(f"each {what}, KiB", [kib[what]], target=Target(most=most)) for what, most in STATED_KIB.items()]
