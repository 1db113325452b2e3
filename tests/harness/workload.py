"""Seeded, verified random I/O from several threads."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from harness.iscsi import IscsiError
from harness.oracle import Disk, Oracle
from harness.system import wait_until

HOT_SECTORS = 512  # A quarter of all commands start here, so that they overlap.


@dataclass(frozen=True)
class Mix:
    """The weight of each command, and the largest sizes in sectors, one of which each command draws."""

    read: int = 30
    write: int = 60
    fua: int = 4
    unmap: int = 4
    flush: int = 1
    sizes: tuple[int, ...] = (1, 8, 8, 64, 256, 1024)


class Workload:
    """Runs for the length of a `with` block, which raises what any thread met. Each thread calls `connect`.

    A test that spends long waiting for something else spares the CPU with `think_seconds`, between commands.
    """

    def __init__(
        self,
        connect: Callable[[], Disk],
        oracle: Oracle,
        *,
        seed: int = 0,
        threads: int = 4,
        mix: Mix | None = None,
        think_seconds: float = 0,
    ) -> None:
        self._oracle, self._mix, self._think_seconds = oracle, mix or Mix(), think_seconds
        self._completed = [0] * threads
        self._failures: list[Exception] = []
        self._stopping = self.errors_expected = False
        self._threads = [
            threading.Thread(target=self._work, args=(index, connect(), random.Random(f"{seed}.{index}")))
            for index in range(threads)
        ]

    def __enter__(self) -> "Workload":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        for thread in self._threads:
            thread.join()
        self._raise_failure()

    @property
    def completed(self) -> int:
        return sum(self._completed)

    def wait_for(self, commands: int) -> None:
        """Returns once this many more commands have succeeded."""
        goal = self.completed + commands
        wait_until(lambda: self._failures or self.completed >= goal, f"{commands} commands")
        self._raise_failure()

    def expect_errors(self) -> None:
        """From now on, a failed command or a lost connection only ends its thread. Wrong data still raises."""
        self.errors_expected = True

    def _raise_failure(self) -> None:
        if self._failures:
            failure, self._failures = self._failures[0], []
            raise failure

    def _work(self, index: int, disk: Disk, choices: random.Random) -> None:
        try:
            while not self._stopping:
                self._send_one(disk, choices)
                self._completed[index] += 1
                if self._think_seconds:
                    time.sleep(choices.uniform(0, 2 * self._think_seconds))
        except Exception as failure:
            if not (self.errors_expected and isinstance(failure, IscsiError)):
                self._failures.append(failure)
        finally:
            disk.close()

    def _send_one(self, disk: Disk, choices: random.Random) -> None:
        oracle, mix = self._oracle, self._mix
        lba = choices.randrange(min(HOT_SECTORS, oracle.sectors) if choices.random() < 0.25 else oracle.sectors)
        sectors = choices.choice(mix.sizes)
        if choices.random() < 0.5:
            lba -= lba % sectors
        else:
            sectors = choices.randint(1, sectors)
        sectors = min(sectors, oracle.sectors - lba)
        commands: list[Callable[[], None]] = [
            lambda: oracle.read(disk, lba, sectors),
            lambda: oracle.write(disk, lba, sectors),
            lambda: oracle.write(disk, lba, sectors, fua=True),
            lambda: oracle.unmap(disk, lba, sectors),
            lambda: oracle.flush(disk),
        ]
        choices.choices(commands, [mix.read, mix.write, mix.fua, mix.unmap, mix.flush])[0]()
