"""Load from iscsiblast, and the alternation of runs."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness.iscsi import HOST_IQN
from harness.system import BIN, DIE_WITH_PARENT, MIB, CommandError

Samples = list[float]


@dataclass(frozen=True)
class Figures:
    commands: int
    iops: float
    megabytes_per_second: float
    p50_us: float
    p99_us: float
    p999_us: float
    longest_pause_seconds: float
    errors: int


@dataclass(frozen=True)
class Load:
    """Random I/O on a range of a disk, unless `sequential` or `once`. `spin` takes CPU 1 for itself."""

    url: str
    direction: str
    size: int
    depth: int
    offset: int = 0
    span: int = 128 * MIB
    sequential: bool = False
    once: bool = False
    spin: bool = False

    def start(self, seconds: float, warmup: float = 0) -> "Running":
        """Returns as the first command is sent."""
        flags = {"--sequential": self.sequential, "--once": self.once, "--sleep": not self.spin}
        words = [
            *(flag for flag, chosen in flags.items() if chosen),
            *("--initiator", HOST_IQN, "--offset", self.offset, "--span", self.span, "--warmup", warmup),
            *(self.url, self.direction, self.size, self.depth, seconds),
        ]
        return Running([*DIE_WITH_PARENT, str(BIN / "iscsiblast"), *map(str, words)])

    def run(self, seconds: float, warmup: float = 0) -> Figures:
        return self.start(seconds, warmup).finish()


class Running:
    def __init__(self, command: list[str]) -> None:
        self._command = " ".join(command)
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)
        assert self._process.stdout
        self._first_line = self._process.stdout.readline()

    def finish(self) -> Figures:
        """A run in which any command failed has no figures."""
        output, _ = self._process.communicate()
        if self._process.returncode != 0:
            raise CommandError(f"{self._command}\n{(self._first_line + output).decode()}")
        return Figures(**json.loads(output))


def run_together(*loads: Load, seconds: float, warmup: float) -> list[Figures]:
    return [each.finish() for each in [load.start(seconds, warmup) for load in loads]]


def pass_once(url: str, direction: str, span: int, offset: int = 0) -> None:
    """Space that was never written reads as zeros without reaching any disk, so every case writes it first."""
    Load(url, direction, 256 * 1024, 8, offset, span, once=True).run(seconds=600)


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float  # Of each measurement, after its warm-up.

    def alternate(self, title: str, *runs: Callable[[], Mapping[str, float]]) -> dict[str, Samples]:
        """Does each run in turn, `rounds` times, so that a change in the machine's mood falls on all alike."""
        samples: dict[str, Samples] = defaultdict(list)
        for number in range(1, self.rounds + 1):
            print(f"  {title}, round {number} of {self.rounds}:", end="", file=sys.stderr, flush=True)
            for run in runs:
                for name, value in run().items():
                    samples[name].append(value)
                    print(f"  {name} {value:.6g}", end="", file=sys.stderr, flush=True)
            print(file=sys.stderr)
        return dict(samples)
