"""A model of what each sector of a vdisk may hold, under concurrent commands, crashes and power cuts.

Every sector written is stamped with its vdisk, LBA and write number. The model holds reads to three rules:
a sector shows the last acknowledged write, or one concurrent with it or of unknown outcome; once a read
has seen a value, no later read sees an older one; no sector shows another sector's or vdisk's stamp.
"""

import math
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count, groupby
from typing import Protocol

SECTOR = 512
_STAMP = struct.Struct("<8sQQQ")
_MAGIC = b"svcstamp"
_ZEROS = bytes(SECTOR)


class Disk(Protocol):
    """A path to a vdisk of 512-byte sectors, such as an iSCSI `Session`."""

    def read(self, lba: int, blocks: int) -> bytes: ...
    def write(self, lba: int, data: bytes, fua: bool = False) -> None: ...
    def unmap(self, lba: int, blocks: int) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class WrongDataError(AssertionError):
    """A read returned what it must not."""


def stamp(vdisk: int, lba: int, number: int) -> bytes:
    """One sector. Write number 0 stands for zeros."""
    return _STAMP.pack(_MAGIC, vdisk, lba, number) * (SECTOR // _STAMP.size) if number else _ZEROS


@dataclass(eq=False)
class _Write:
    number: int
    lba: int
    sectors: int
    start: float
    end: float = math.inf  # From then on, it has landed or never will.


_Candidates = tuple[_Write, ...]


@dataclass(eq=False)
class _Read:
    lba: int
    start: float
    candidates: list[_Candidates]
    concurrent: list[_Write] = field(default_factory=list)


def _update(table: list[_Candidates], lba: int, sectors: int, change: Callable[[_Candidates], _Candidates]) -> None:
    for candidates, run in groupby(table[lba : lba + sectors]):
        length = len(list(run))
        table[lba : lba + length] = [change(candidates)] * length
        lba += length


def _extend(table: list[_Candidates], write: _Write) -> None:
    _update(table, write.lba, write.sectors, lambda old: (*old, write))


def _supersede(table: list[_Candidates], write: _Write) -> None:
    _update(table, write.lba, write.sectors, lambda old: tuple(each for each in old if each.end > write.start))


class Oracle:
    """Sends commands to a vdisk that starts as zeros, and checks every read. Any thread may call it.

    `vdisk` is any number that tells this vdisk from the test's others. A command that raises has an
    unknown outcome, and may land at any time until `node_crashed` or `power_lost` is called.
    """

    def __init__(self, sectors: int, vdisk: int = 1) -> None:
        self.vdisk = vdisk
        self._lock = threading.Lock()
        self._clock = count(1)
        self._readable: list[_Candidates] = []  # By sector: what a read that starts now may see.
        self._stable: list[_Candidates] = []  # By sector: what a power cut may leave.
        self._unfinished: set[_Write] = set()
        self._unflushed: list[_Write] = []
        self._reads: set[_Read] = set()
        self.grow(sectors)

    @property
    def sectors(self) -> int:
        return len(self._readable)

    def grow(self, sectors: int) -> None:
        """The vdisk has gained this many sectors of zeros."""
        with self._lock:
            zeros: list[_Candidates] = [(_Write(0, self.sectors, sectors, start=0, end=0),)] * sectors
            self._readable += zeros
            self._stable += zeros

    def write(self, disk: Disk, lba: int, sectors: int, fua: bool = False) -> None:
        write = self._begin_write(lba, sectors, zeros=False)
        disk.write(lba, b"".join(stamp(self.vdisk, lba + i, write.number) for i in range(sectors)), fua)
        self._acknowledge(write, fua)

    def unmap(self, disk: Disk, lba: int, sectors: int) -> None:
        write = self._begin_write(lba, sectors, zeros=True)
        disk.unmap(lba, sectors)
        self._acknowledge(write, fua=False)

    def flush(self, disk: Disk) -> None:
        with self._lock:
            start = next(self._clock)
        disk.flush()
        with self._lock:
            for write in self._unflushed:
                if write.end < start:
                    _supersede(self._stable, write)
            self._unflushed = [write for write in self._unflushed if write.end > start]

    def read(self, disk: Disk, lba: int, sectors: int) -> None:
        with self._lock:
            read = _Read(lba, next(self._clock), self._readable[lba : lba + sectors])
            self._reads.add(read)
        try:
            data = disk.read(lba, sectors)
        finally:
            with self._lock:
                self._reads.remove(read)
        if len(data) != sectors * SECTOR:
            raise WrongDataError(f"a read of {sectors} sectors at LBA {lba} returned {len(data)} bytes")
        numbers = [self._number_in(data[i * SECTOR : (i + 1) * SECTOR], lba + i) for i in range(sectors)]
        with self._lock:
            for (number, candidates), run in groupby(zip(numbers, read.candidates, strict=True)):
                length = len(list(run))
                self._observe(read, lba, length, number, candidates)
                lba += length

    def fill(self, disk: Disk, step: int = 1024) -> None:
        """Writes the whole vdisk."""
        for lba in range(0, self.sectors, step):
            self.write(disk, lba, min(step, self.sectors - lba))

    def verify(self, disk: Disk, step: int = 1024) -> None:
        """Reads the whole vdisk."""
        for lba in range(0, self.sectors, step):
            self.read(disk, lba, min(step, self.sectors - lba))

    @contextmanager
    def copied_to(self, target: "Oracle") -> Iterator[None]:
        """`target`, which must be idle, stably takes this vdisk's contents at some instant in the block."""
        with self._lock:
            read = _Read(0, next(self._clock), self._readable.copy())
            self._reads.add(read)
        try:
            yield
        finally:
            with self._lock:
                self._reads.remove(read)
                now = next(self._clock)
        for write in read.concurrent:
            _extend(read.candidates, write)

        @cache
        def ended(writes: _Candidates) -> _Candidates:
            return tuple(_Write(each.number, each.lba, each.sectors, each.start, now) for each in writes)

        # With one clock, the two never give out the same write number.
        target.vdisk, target._clock = self.vdisk, self._clock
        target._readable = list(map(ended, read.candidates))
        target._stable, target._unflushed = target._readable.copy(), []

    def node_crashed(self) -> None:
        """Every unanswered write has by now landed or been lost."""
        with self._lock:
            for write in self._unfinished:
                write.end = next(self._clock)
            self._unfinished.clear()

    def power_lost(self) -> None:
        """As `node_crashed`, and writes that no flush or FUA covered may be gone too."""
        self.node_crashed()
        with self._lock:
            self._readable = self._stable.copy()
            self._unflushed.clear()

    def _begin_write(self, lba: int, sectors: int, zeros: bool) -> _Write:
        with self._lock:
            now = next(self._clock)
            write = _Write(0 if zeros else now, lba, sectors, start=now)
            self._unfinished.add(write)
            for table in self._readable, self._stable:
                _extend(table, write)
            for read in self._reads:
                read.concurrent.append(write)
            return write

    def _acknowledge(self, write: _Write, fua: bool) -> None:
        with self._lock:
            write.end = next(self._clock)
            self._unfinished.discard(write)
            _supersede(self._readable, write)
            if fua:
                _supersede(self._stable, write)
            else:
                self._unflushed.append(write)

    def _number_in(self, sector: bytes, lba: int) -> int:
        magic, vdisk, stamped_lba, number = _STAMP.unpack_from(sector)
        if sector == stamp(self.vdisk, lba, number):
            return int(number)
        found = f"torn or foreign data, {sector[:32].hex()}...{sector[-32:].hex()}"
        if magic == _MAGIC and sector == stamp(vdisk, stamped_lba, number):
            found = f"write {number} to vdisk {vdisk}, LBA {stamped_lba}"
        raise WrongDataError(f"vdisk {self.vdisk}, LBA {lba} holds {found}")

    def _observe(self, read: _Read, lba: int, sectors: int, number: int, candidates: _Candidates) -> None:
        """Checks a run of sectors that showed `number`, and rules out for later reads what it replaced."""
        sources = [write for write in candidates if write.number == number]
        late = [write for write in read.concurrent if write.number == number]
        if not sources:
            for sector in range(lba, lba + sectors):
                if not any(write.lba <= sector < write.lba + write.sectors for write in late):
                    allowed = [(write.number, write.start, write.end) for write in candidates]
                    raise WrongDataError(
                        f"vdisk {self.vdisk}, LBA {sector} (a run of {sectors} from {lba}) holds write {number} "
                        f"at time {read.start}; allowed (number, start, end): {allowed}; number 0 is zeros"
                    )
        replaced_before = max(read.start, min(write.start for write in sources + late))
        _update(
            self._readable,
            lba,
            sectors,
            lambda old: tuple(each for each in old if each.number == number or each.end > replaced_before),
        )
