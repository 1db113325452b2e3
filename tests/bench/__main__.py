"""Measures svcnode beside its baselines, and prints a Markdown table for each case.

It builds in ./build first, unless SVC_BIN names a folder of programs. Each case's result is saved as it ends.
Exits with 1 if a target is missed, and with 3 if a case fails; the other cases still run.
"""

import argparse
import math
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import (
    beyond_cases,
    copy_cases,
    figures,
    in_process_cases,
    node_cases,
    page,
    pair_cases,
    path_cases,
    queue_cases,
    rdma_cases,
    remote_cases,
    size_cases,
    sweep_cases,
    throttle_cases,
)
from bench.load import Plan
from bench.peers import parse_peers
from bench.report import Row, markdown
from bench.results import Result, ResultsFile
from bench.runner import INTERRUPTED, run_cases, summary
from harness.system import ROOT

_FUNCTIONS: list[Callable[[Plan], list[Row]]] = [
    node_cases.speed,
    sweep_cases.sweep,
    node_cases.memory,
    node_cases.idle,
    rdma_cases.rdma,
    in_process_cases.in_process,
    in_process_cases.cores,
    beyond_cases.beyond_disk,
    beyond_cases.beyond_ram,
    beyond_cases.scan,
    copy_cases.thin,
    copy_cases.flashcopy_start,
    copy_cases.snapshots,
    copy_cases.background_copies,
    size_cases.footprint,
    size_cases.many_vdisks,
    size_cases.rest_listing,
    size_cases.many_hosts,
    size_cases.recovery,
    path_cases.unequal_cables,
    path_cases.shared_cable,
    path_cases.host_pause,
    queue_cases.cached_writes,
    queue_cases.merging,
    queue_cases.flooded_actuator,
    queue_cases.two_streams,
    queue_cases.weights,
    throttle_cases.throttle,
    pair_cases.failover,
    pair_cases.planned_stop,
    pair_cases.mirroring,
    pair_cases.forwarding,
    pair_cases.slow_array,
    remote_cases.remote_writes,
    remote_cases.remote_cycles,
    remote_cases.first_copy,
    remote_cases.resync,
]
CASES = {function.__name__.replace("_", "-"): function for function in _FUNCTIONS}
PAGE = ROOT / "docs/performance.md"
DRAWN = "sweep"
CONTESTS = {"speed", "sweep"}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:18}{summary(case)}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all")
    add("--rounds", type=int, default=3, help="runs behind each median (default: 3)")
    add("--seconds", type=float, default=1.5, help="length of each run (default: 1.5)")
    add(
        "--json",
        type=Path,
        default=ROOT / "build/bench.json",
        metavar="FILE.json",
        help="the results, with every sample and the machine (default: build/bench.json). "
        "It keeps the cases that are not run. The figures are drawn beside it",
    )
    add("--redraw", action="store_true", help="measure nothing: make the tables and figures from that file")
    add("--update-docs", action="store_true", help="put the tables and figures into docs/performance.md")
    add(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=iscsi://IPV4:PORT/IQN/LUN",
        help="one more target for speed and sweep, which you have started and pinned to CPU 0. "
        "ITS DATA IS OVERWRITTEN: the first 128 MiB. It needs 512-byte sectors and no CHAP. May be repeated",
    )
    add(
        "--peer-pid",
        action="append",
        default=[],
        metavar="NAME=PID",
        help="for a peer that polls: its process is held with SIGSTOP except during its own runs",
    )
    return parser


def choose_cases(arguments: argparse.Namespace, results: ResultsFile) -> list[str]:
    """Raises ValueError for whatever would otherwise fail only after minutes of measuring."""
    known = [name for name in CASES if name in results.cases or not arguments.redraw]
    names = list(dict.fromkeys(name.lower().replace("_", "-") for name in arguments.cases)) or known
    where = f" in {results.path}" if arguments.redraw else ""
    if not known:
        raise ValueError(f"there is no finished case{where}")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no case {unknown[0]}{where}; choose from {', '.join(known)}")
    if arguments.rounds < 1 or not 0 < arguments.seconds < math.inf:
        raise ValueError("--rounds and --seconds must be above 0")
    contests = [name for name in names if name in CONTESTS and not arguments.redraw]
    if contests and not os.sched_getaffinity(0) >= {0, 1}:
        raise ValueError(f"the case `{contests[0]}` needs CPUs 0 and 1; name the other cases to run without it")
    if arguments.peer and not contests:
        raise ValueError("--peer is only for measuring speed or sweep")
    if arguments.update_docs and (absent := {*names} - page.part_names(PAGE.read_text())):
        raise ValueError(f"{PAGE} has no lines <!-- {min(absent)} --> and <!-- end -->")
    return names


def open_results(path: Path, must_exist: bool) -> ResultsFile:
    if path.suffix != ".json":
        raise ValueError(f"--json takes a file whose name ends in .json, not {path}")
    return ResultsFile.read(path) if must_exist or path.exists() else ResultsFile(path)


def build() -> None:
    for command in (
        ["tools/setup"],
        ["tools/build", "svcnode", "svcctl", "relay", "iscsiblast", "inprocess"],
    ):
        if subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode != 0:
            sys.exit(f"tools/bench: {' '.join(command)} failed")
    if "CMAKE_BUILD_TYPE:STRING=Release" not in (ROOT / "build/CMakeCache.txt").read_text():
        sys.exit("tools/bench: build/ is not a Release build; remove it, or set SVC_BIN=build/bin to measure it anyway")


def publish(name: str, result: Result, arguments: argparse.Namespace) -> None:
    if arguments.update_docs:
        body = markdown(result.rows, corner=page.NEW_MACHINE)
        if name == DRAWN:
            images = (
                f"![{title} by request size]({file.name})\n\n" for title, file in figures.draw(result, PAGE).items()
            )
            body = f"{''.join(images)}Measured on {page.NEW_MACHINE}.\n"
        PAGE.write_text(page.with_part(PAGE.read_text(), name, body, result.conditions()))
    print(f"\n### {name}\n\n{markdown(result.rows)}\n{result.conditions()}\n", flush=True)
    if name == DRAWN and figures.can_draw():
        print("Drew", *figures.draw(result, arguments.json).values(), file=sys.stderr)
    elif name == DRAWN:
        print("For the figures, run `tools/setup bench` and then tools/bench with --redraw.", file=sys.stderr)


def conclude(results: dict[str, Result]) -> int:
    """Returns the exit status."""
    missed = [f"missed {name}: {row.what}" for name, each in results.items() for row in each.rows if row.met() is False]
    failed = [f"{name} did not finish" for name, each in results.items() if each.error]
    print("\n".join(missed + failed) or "No target was missed.", file=sys.stderr)
    return 3 if failed else 1 if missed else 0


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    try:
        file = open_results(arguments.json, must_exist=arguments.redraw)
        names = choose_cases(arguments, file)
        plan = Plan(arguments.rounds, arguments.seconds, parse_peers(arguments.peer, arguments.peer_pid))
        if not arguments.redraw:
            file.write()  # To learn now whether it can be written.
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not arguments.redraw and "SVC_BIN" not in os.environ:
        build()
    if arguments.update_docs and DRAWN in names and not figures.can_draw():
        parser.error("the figures need matplotlib; run `tools/setup bench`")
    if arguments.redraw:
        for name in names:
            publish(name, file.cases[name], arguments)
        return conclude({name: file.cases[name] for name in names})

    results: dict[str, Result] = {}

    def on_result(name: str, result: Result) -> None:
        results[name] = result
        file.add(name, result)
        if not result.error:
            publish(name, result, arguments)
        elif result.error != INTERRUPTED:
            plan.progress.say(f"FAILED\n{result.error}")

    try:
        run_cases({name: CASES[name] for name in names}, plan, on_result)
    finally:
        status = conclude(results)
        print(f"The results are in {file.path}.", file=sys.stderr)
    return status


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
