"""What each case measured and where, and the JSON file that keeps it."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.load import Plan, Series
from bench.report import Row
from harness.system import GIB

VERSION = 2


@dataclass(frozen=True)
class Machine:
    processor: str
    cores: int
    memory_gib: int
    kernel: str

    @staticmethod
    def here() -> "Machine":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        memory_gib = round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB)
        return Machine(model[1] if model else platform.machine(), os.cpu_count() or 1, memory_gib, platform.release())

    def __str__(self) -> str:
        return f"{self.cores} cores of {self.processor}, {self.memory_gib} GiB, Linux {self.kernel}"


@dataclass(frozen=True)
class Result:
    """Of one case. If it did not finish there are no `rows`, but `series` has the samples that it had taken."""

    machine: Machine
    date: str
    rounds: int
    seconds: float
    rows: list[Row]
    series: list[Series]
    error: str = ""

    @staticmethod
    def of(plan: Plan, rows: list[Row], error: str = "") -> "Result":
        date = datetime.now(UTC).isoformat(timespec="seconds")
        return Result(Machine.here(), date, plan.rounds, plan.seconds, rows, plan.series, error)

    def conditions(self) -> str:
        return f"{self.machine}; `--rounds {self.rounds} --seconds {self.seconds:g}`"

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"rows": [row.as_json() for row in self.rows]}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Result":
        parts: dict[str, Any] = {
            "machine": Machine(**saved["machine"]),
            "rows": [Row.from_json(row) for row in saved["rows"]],
            "series": [Series(**series) for series in saved["series"]],
        }
        return Result(**saved | parts)


@dataclass
class ResultsFile:
    """The last finished run of each case, and any later one that did not finish."""

    path: Path
    cases: dict[str, Result] = field(default_factory=dict)
    unfinished: dict[str, Result] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "ResultsFile":
        """Raises OSError or ValueError."""
        try:
            saved = json.loads(path.read_text())
            if saved["version"] == VERSION:
                cases, unfinished = (
                    {name: Result.from_json(result) for name, result in saved[part].items()}
                    for part in ("cases", "unfinished")
                )
                return ResultsFile(path, cases, unfinished)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise ValueError(f"{path} does not hold results of this version of tools/bench")

    def add(self, name: str, result: Result) -> None:
        self.unfinished.pop(name, None)
        (self.unfinished if result.error else self.cases)[name] = result
        self.write()

    def write(self) -> None:
        saved: dict[str, Any] = {"version": VERSION}
        for part, results in ("cases", self.cases), ("unfinished", self.unfinished):
            saved[part] = {name: result.as_json() for name, result in results.items()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f"{self.path.name}.new")
        draft.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")
        draft.replace(self.path)
