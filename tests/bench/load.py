"""Load from iscsiblast, and the alternation of runs."""

import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bench.peers import Peer
from bench.progress import Progress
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
    initiator: str = HOST_IQN

    def start(self, seconds: float, warmup: float = 0) -> "Running":
        """Returns as the first command is sent."""
        flags = {"--sequential": self.sequential, "--once": self.once, "--sleep": not self.spin}
        words = [
            *(flag for flag, chosen in flags.items() if chosen),
            *("--initiator", self.initiator, "--offset", self.offset, "--span", self.span, "--warmup", warmup),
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
        self.pid = self._process.pid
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
class Series:
    title: str
    samples: dict[str, Samples]


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float  # Of each measurement, after its warm-up.
    peers: Mapping[str, Peer] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    series: list[Series] = field(default_factory=list)  # All that `alternate` has measured for this case.

    def alternate(self, title: str, *runs: Callable[[], Mapping[str, float]]) -> dict[str, Samples]:
        """Does each run in turn, `rounds` times, so that a change in the machine's mood falls on all alike."""
        samples: dict[str, Samples] = {}
        self.series.append(Series(title, samples))
        for number in range(1, self.rounds + 1):
            heading, figures = f"{title}, round {number}/{self.rounds}", ""
            for place, run in enumerate(runs, 1):
                self.progress.show(f"{heading}, run {place}/{len(runs)}{figures}")
                for name, value in run().items():
                    samples.setdefault(name, []).append(value)
                    figures += f"  {name} {value:.6g}"
            self.progress.log(f"{heading}:{figures}")
        return {name: list(values) for name, values in samples.items()}
