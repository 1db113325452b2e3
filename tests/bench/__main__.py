"""Measures svcnode beside its baselines, and prints a Markdown table for each case.

Exits with 1 if a target is missed. It builds in ./build first, unless SVC_BIN names a folder of programs.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import node_cases, pair_cases, path_cases, queue_cases
from bench.load import Plan
from bench.report import Row, markdown
from harness.system import ROOT

_FUNCTIONS: list[Callable[[Plan], list[Row]]] = [
    node_cases.speed,
    node_cases.memory,
    node_cases.idle,
    path_cases.unequal_cables,
    path_cases.shared_cable,
    path_cases.host_pause,
    queue_cases.cached_writes,
    queue_cases.merging,
    queue_cases.flooded_actuator,
    queue_cases.two_streams,
    queue_cases.weights,
    pair_cases.failover,
    pair_cases.planned_stop,
    pair_cases.mirroring,
    pair_cases.forwarding,
    pair_cases.slow_array,
]
CASES = {function.__name__.replace("_", "-"): function for function in _FUNCTIONS}
PAGE = ROOT / "docs/performance.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:18}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all, which takes about nine minutes")
    parser.add_argument("--rounds", type=int, default=3, help="runs behind each median (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of each run (default: 1.5)")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample, in place of tables")
    parser.add_argument("--update-docs", action="store_true", help="put the tables into docs/performance.md")
    arguments = parser.parse_args()
    arguments.cases = [name.lower().replace("_", "-") for name in arguments.cases] or list(CASES)
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(CASES)}")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if "speed" in arguments.cases and not os.sched_getaffinity(0) >= {0, 1}:
        parser.error("the case `speed` needs CPUs 0 and 1; name the other cases to run without it")
    return arguments


def build() -> None:
    for command in ["tools/setup"], ["tools/build", "svcnode", "svcctl", "relay", "iscsiblast"]:
        if subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode != 0:
            sys.exit(f"tools/bench: {' '.join(command)} failed")
    if "CMAKE_BUILD_TYPE:STRING=Release" not in (ROOT / "build/CMakeCache.txt").read_text():
        sys.exit("tools/bench: build/ is not a Release build; remove it, or set SVC_BIN=build/bin to measure it anyway")


def machine(plan: Plan) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return (
        f"{os.cpu_count()} cores of {processor}, Linux {platform.release()}; "
        f"medians of {plan.rounds} runs of {plan.seconds:g} s.\n"
    )


def update_page(sections: dict[str, str]) -> None:
    """Each section of the page lies between <!-- NAME --> and <!-- end -->."""
    text = PAGE.read_text()
    for name, section in sections.items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        if not marker:
            sys.exit(f"tools/bench: {PAGE} has no line <!-- {name} -->")
        text = f"{before}{marker}\n{section}\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(text)


def main() -> int:
    arguments = parse_arguments()
    if "SVC_BIN" not in os.environ:
        build()
    plan = Plan(arguments.rounds, arguments.seconds)
    results: dict[str, list[Row]] = {}
    for number, name in enumerate(arguments.cases, 1):
        print(f"[{number}/{len(arguments.cases)}] {name}: {CASES[name].__doc__}", file=sys.stderr)
        results[name] = CASES[name](plan)
        if not arguments.json:
            print(f"\n### {name}\n\n{markdown(results[name])}", flush=True)
        if arguments.update_docs:
            update_page({"machine": machine(plan), name: markdown(results[name])})
    if arguments.json:
        cases = {name: [row.as_json() for row in rows] for name, rows in results.items()}
        print(json.dumps({"version": 1, "machine": machine(plan).strip(), "cases": cases}, indent=2))
    else:
        print(machine(plan), end="")
    missed = [f"{name}: {row.what}" for name, rows in results.items() for row in rows if row.met() is False]
    print("".join(f"missed {each}\n" for each in missed) or "No target was missed.\n", end="", file=sys.stderr)
    return 1 if missed else 0


sys.exit(main())
