"""Results, and their rendering as Markdown and JSON."""

import math
from dataclasses import asdict, dataclass, field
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
            name: {
                "median": median(samples),
                "samples": samples,
                "ratio": self.ratio(name) if median(samples) else None,
            }
            for name, samples in self.baselines.items()
        }
        bounds = asdict(self.target) if self.target else {}
        return {
            "what": self.what,
            "median": median(self.samples),
            "samples": self.samples,
            "baselines": baselines,
            "target": {name: bound for name, bound in bounds.items() if math.isfinite(bound)} or None,
            "against": self.against,
            "met": self.met(),
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Row":
        baselines = {name: baseline["samples"] for name, baseline in saved["baselines"].items()}
        target = Target(**saved["target"]) if saved["target"] else None
        return Row(saved["what"], saved["samples"], baselines, target, saved["against"])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(rows: list[Row], corner: str = "") -> str:
    """One table. Beside each baseline stands svcnode's ratio to it."""
    names = list(dict.fromkeys(name for row in rows for name in row.baselines))
    lines = [[corner, "svcnode", *(f"{name} (ratio)" for name in names), "target", "met"]]
    lines.append(["---", *["---:"] * (1 + len(names)), "---", "---"])
    for row in rows:
        baselines = [
            f"{_figure(median(row.baselines[name]))} ({row.ratio(name):.2f})" if name in row.baselines else ""
            for name in names
        ]
        verdict = {None: "", True: "yes", False: "**no**"}[row.met()]
        lines.append([row.what, _figure(median(row.samples)), *baselines, row.goal(), verdict])
    if not any(row.target for row in rows):
        lines = [cells[:-2] for cells in lines]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
