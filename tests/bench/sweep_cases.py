"""Speed from cache by request size: the load behind figures 5 to 7 of Guthridge's paper."""

from functools import partial

from bench.load import Plan
from bench.node_cases import contest
from bench.report import Row
from harness.system import KIB

SIZES = (512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB)  # `limit` takes none larger.
DIRECTIONS = ("read", "write")
QUEUED = 64  # The paper's 8 hosts each queue 16 commands, over two nodes.
SERIAL = 1
SHORTER_RUNS = 6  # There are 60 runs in a round.


def size_name(size: int) -> str:
    return f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def row_name(direction: str, size: int, depth: int) -> str:
    return f"{size_name(size)} {direction}s, depth {depth}, {'median µs' if depth == SERIAL else 'IOPS'}"


def sweep(plan: Plan) -> list[Row]:
    """Throughput, rate and latency by request size, beside the same targets. It is drawn as three figures."""
    with contest(plan) as (names, run):

        def measure(name: str, direction: str, size: int, depth: int) -> dict[str, float]:
            figures = run(name, direction, size, depth, plan.seconds / SHORTER_RUNS, 0.1)
            return {name: figures.p50_us if depth == SERIAL else figures.iops}

        rows = []
        for direction in DIRECTIONS:
            for depth in QUEUED, SERIAL:
                for size in SIZES:
                    what = row_name(direction, size, depth)
                    samples = plan.alternate(what, *(partial(measure, name, direction, size, depth) for name in names))
                    rows.append(Row(what, samples.pop("svcnode"), samples))
        return rows
