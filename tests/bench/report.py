"""Results, and their rendering as Markdown and JSON."""

import math
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from bench.load import Samples


@dataclass(frozen=True)
class Target:
    least: float = -math.inf
    most: float = math.inf

    def __str__(self) -> str:
        if self.most == math.inf:
            return f"≥ {self.least:g}"
        return f"≤ {self.most:g}" if self.least == -math.inf else f"{self.least:g} to {self.most:g}"


@dataclass(frozen=True)
class Row:
    """`target` is for the ratio to the baseline named `against` or, without one, for the figure itself."""

    what: str
    samples: Samples
    baselines: dict[str, Samples] = field(default_factory=dict)
    target: Target | None = None
    against: str = ""

    def ratio(self, baseline: str) -> float:
        divisor = median(self.baselines[baseline])
        return median(self.samples) / divisor if divisor else math.inf

    def met(self) -> bool | None:
        if not self.target:
            return None
        return (
            self.target.least
            <= (self.ratio(self.against) if self.against else median(self.samples))
            <= self.target.most
        )

    def goal(self) -> str:
        return f"{self.target or ''}{f' times {self.against}' if self.against else ''}"

    def as_json(self) -> dict[str, Any]:
        baselines = {
            name: {"median": median(samples), "samples": samples, "ratio": self.ratio(name) if any(samples) else None}
            for name, samples in self.baselines.items()
        }
        return {
            "what": self.what,
            "median": median(self.samples),
            "samples": self.samples,
            "baselines": baselines,
            "target": self.goal() or None,
            "met": self.met(),
        }


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(rows: list[Row]) -> str:
    """One table. Beside each baseline stands svcnode's ratio to it."""
    names = list(dict.fromkeys(name for row in rows for name in row.baselines))
    lines = [["", "svcnode", *(f"{name} (ratio)" for name in names), "target", "met"]]
    lines.append(["---", *["---:"] * (1 + len(names)), "---", "---"])
    for row in rows:
        baselines = [
            f"{_figure(median(row.baselines[name]))} ({row.ratio(name):.2f})" if name in row.baselines else ""
            for name in names
        ]
        verdict = {None: "", True: "yes", False: "**no**"}[row.met()]
        lines.append([row.what, _figure(median(row.samples)), *baselines, row.goal(), verdict])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
