"""The sweep as three SVG figures. The same results give the same bytes."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

from bench.report import Row
from bench.results import Result
from bench.sweep_cases import DIRECTIONS, QUEUED, SERIAL, SIZES, row_name, size_name


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    unit: str
    depth: int
    in_units: Callable[[float, int], float]  # From a sample and its request size.


CHARTS = (
    Chart("throughput", "Throughput", "MB/s", QUEUED, lambda iops, size: iops * size / 1e6),
    Chart("rate", "I/O rate", "thousands of commands a second", QUEUED, lambda iops, _: iops / 1e3),
    Chart("latency", "Latency", "median µs", SERIAL, lambda microseconds, _: microseconds),
)
# Markers differ as well as colours, which are Okabe and Ito's for the colour-blind.
_LINES: dict[str, dict[str, Any]] = {
    "svcnode": {"color": "#0072b2", "marker": "o", "linewidth": 2.2, "zorder": 3},
    "tgt": {"color": "#009e73", "marker": "s"},
    "limit": {"color": "#555555", "linestyle": "--"},
}
_PEER_LINES = [
    {"color": "#d55e00", "marker": "^"},
    {"color": "#cc79a7", "marker": "D"},
    {"color": "#e69f00", "marker": "v"},
]
_STYLE = {
    "svg.fonttype": "none",  # Text, not outlines.
    "svg.hashsalt": "svcnode",  # Or the IDs are random.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "lines.markersize": 4.5,
    "axes.grid": True,
    "grid.color": "#e4e4e4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.bottom": False,
    "ytick.left": False,
}


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def _plot(axes: Any, chart: Chart, rows: list[Row]) -> None:
    """A line through each target's medians, in a band from its least sample to its greatest."""
    peer_lines = cycle(_PEER_LINES)
    for name in "svcnode", *rows[0].baselines:
        points = [
            [chart.in_units(sample, size) for sample in row.baselines.get(name, row.samples)]
            for size, row in zip(SIZES, rows, strict=True)
        ]
        line = _LINES.get(name) or next(peer_lines)
        axes.plot(SIZES, [median(each) for each in points], label=name, **line)
        least, greatest = [min(each) for each in points], [max(each) for each in points]
        axes.fill_between(SIZES, least, greatest, color=line["color"], alpha=0.12, linewidth=0)
    axes.set_xscale("log", base=2)
    axes.set_xticks(SIZES, [*map(size_name, SIZES)])


def _compose(figure: Any, chart: Chart, result: Result) -> None:
    rows = {row.what: row for row in result.rows}
    panels = figure.subplots(1, len(DIRECTIONS), sharey=True)
    for axes, direction in zip(panels, DIRECTIONS, strict=True):
        _plot(axes, chart, [rows[row_name(direction, size, chart.depth)] for size in SIZES])
        axes.set_title(f"{direction}s")
    first = panels[0]
    if chart.depth == SERIAL:
        low, high = first.dataLim.intervaly
        first.set_yscale("log")
        ticks = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]
        first.set_yticks([tick for tick in ticks if low / 1.5 <= tick <= high * 1.5])
    else:
        first.set_ylim(bottom=0)
    for axes in panels:
        axes.minorticks_off()
    first.yaxis.set_major_formatter("{x:,g}")
    first.set_ylabel(chart.unit)
    lines, names = first.get_legend_handles_labels()
    figure.legend(lines, names, loc="lower center", ncols=len(names), frameon=False)
    figure.suptitle(f"{chart.title} by request size, at depth {chart.depth}", fontweight="bold")
    figure.subplots_adjust(left=0.09, right=0.97, top=0.84, bottom=0.17, wspace=0.1)


def draw(result: Result, beside: Path) -> dict[str, Path]:
    """Beside NAME.json or NAME.md go NAME-throughput.svg and the others. Returns them by title."""
    import matplotlib.figure  # Only here, as nothing else needs it installed.
    import matplotlib.style

    files = {}
    with matplotlib.style.context(["default", _STYLE]):
        for chart in CHARTS:
            figure = matplotlib.figure.Figure(figsize=(8.5, 3.5))
            _compose(figure, chart, result)
            files[chart.title] = beside.with_name(f"{beside.stem}-{chart.name}.svg")
            figure.savefig(files[chart.title], metadata={"Date": None, "Description": result.conditions()})
    return files
