"""Cables between a node and an `Array`, played by the program in tests/relay.

    with Array() as array, Relay() as relay:
        lun = array.add_lun()
        left, right = relay.cable(array), relay.cable(array)
        node = Node(mdisks=0, paths=[left.url(lun), right.url(lun)])
        ...
        left.cut()

A cable is one portal. All connections through it share its rate and its fate. Each method is in force
when it returns. The methods of `Relay` change the array itself, as seen through any of its cables.
"""

import itertools
import subprocess
import threading
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from harness import iscsi
from harness.arrays import TARGET, Array
from harness.system import BIN, DIE_WITH_PARENT

READS, WRITES = (0x28, 0xA8, 0x88), (0x2A, 0xAA, 0x8A)
ALWAYS = 1 << 62


@dataclass(frozen=True)
class Answer:
    status: int
    sense: iscsi.Sense = (0, 0, 0)


BUSY = Answer(iscsi.BUSY)
TASK_SET_FULL = Answer(iscsi.TASK_SET_FULL)
RESET_ATTENTION = Answer(iscsi.CHECK_CONDITION, (0x6, 0x29, 0x00))
MODE_ATTENTION = Answer(iscsi.CHECK_CONDITION, (0x6, 0x2A, 0x01))
LUNS_CHANGED_ATTENTION = Answer(iscsi.CHECK_CONDITION, (0x6, 0x3F, 0x0E))
MEDIUM_ERROR = Answer(iscsi.CHECK_CONDITION, (0x3, 0x11, 0x00))
UNKNOWN_COMMAND = Answer(iscsi.CHECK_CONDITION, (0x5, 0x20, 0x00))


class Alua(IntEnum):
    OPTIMIZED = 0x0
    NON_OPTIMIZED = 0x1
    STANDBY = 0x2
    UNAVAILABLE = 0x3
    TRANSITIONING = 0xF


class Relay:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [*DIE_WITH_PARENT, str(BIN / "relay")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self.cables: list[Cable] = []

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def cable(self, array: Array) -> "Cable":
        self.cables.append(Cable(self, next(self._numbers), array))
        return self.cables[-1]

    def tunnel(self, port: int) -> "Tunnel":
        return Tunnel(self, next(self._numbers), port)

    def set_limits(self, array: Array, transfer_sectors: int = 0, unmap_sectors: int = 0) -> None:
        """States these limits in VPD page B0h, and refuses commands that exceed them."""
        self.order("limits", self._any_cable_to(array), transfer_sectors, unmap_sectors)

    def allow_explicit_alua(self, array: Array) -> None:
        """Lets SET TARGET PORT GROUPS change the states that `Cable.set_alua` gave."""
        self.order("explicit", self._any_cable_to(array))

    def model_disk(
        self, array: Array, lun: int, actuators: int, seek_ms: float, megabytes_per_second: float, command_ms: float = 0
    ) -> None:
        """Gives a LUN a hard disk's service times, for each actuator, a shared queue of 32, and VPD page B9h."""
        sectors = array.files[lun].stat().st_size // array.sector_bytes[lun]
        times = command_ms * 1e3, seek_ms * 1e3, megabytes_per_second * 1e6
        self.order("disk", self._any_cable_to(array), lun, sectors, actuators, *times)

    def order(self, word: str, *numbers: float) -> str:
        assert self._process.stdin
        assert self._process.stdout
        with self._lock:
            print(word, *(round(number) for number in numbers), file=self._process.stdin, flush=True)
            reply: str = self._process.stdout.readline()
        assert reply, f"the relay died on {word} {numbers}"
        return reply

    def _any_cable_to(self, array: Array) -> int:
        return next(cable.number for cable in self.cables if cable.array is array)


class Line:
    """What every cable can do. `portal` leads to `port` on loopback."""

    def __init__(self, relay: Relay, number: int, port: int) -> None:
        self._relay, self.number = relay, number
        self.portal = f"127.0.0.1:{int(self._order('plug', port))}"

    def set_rate(self, megabytes_per_second: float) -> None:
        """In each direction, headers included. 0 is no limit."""
        self._order("rate", megabytes_per_second * 1e6)

    def set_delay(self, milliseconds: float) -> None:
        """In each direction."""
        self._order("delay", milliseconds * 1e3)

    def cut(self) -> None:
        """Resets every connection, and each new one. What was in the cable is lost."""
        self._order("cut")

    def stall(self) -> None:
        """Passes nothing, not even a close, and says nothing. New connections open, and hang."""
        self._order("stall")

    def mend(self) -> None:
        """Ends a cut or a stall."""
        self._order("mend")

    def counts(self) -> Counter[str]:
        """Since the start: `connections`, `task_management`, `answered` (by the relay), `fua_writes`, `held_writes`,
        and, of writes whose sender had gone, `late_writes_landed` and `late_writes_refused`."""
        pairs = (word.split("=") for word in self._order("counts").split())
        return Counter({name: int(count) for name, count in pairs})

    def _order(self, word: str, *numbers: float) -> str:
        return self._relay.order(word, self.number, *numbers)


class Tunnel(Line):
    """A cable for any protocol."""

    def __init__(self, relay: Relay, number: int, port: int) -> None:
        super().__init__(relay, number, port)
        self._order("opaque")

    def bytes_carried(self) -> int:
        """In both directions together."""
        return self.counts()["tunnelled_bytes"]


class Cable(Line):
    def __init__(self, relay: Relay, number: int, array: Array) -> None:
        super().__init__(relay, number, array.port)
        self.array = array

    def url(self, lun: int = 1) -> str:
        return f"iscsi://{self.portal}/{TARGET}/{lun}"

    def login(self, lun: int = 1, **options: Any) -> iscsi.Session:
        return iscsi.Session(self.portal, TARGET, lun, block_size=self.array.sector_bytes[lun], **options)

    def hold_next_write(self) -> None:
        """Stalls as the next WRITE enters. `mend` delivers it, even if its sender has closed the connection."""
        self._order("hold")

    def plug_into(self, array: Array) -> None:
        """New connections go to this server."""
        self.array = array
        self._order("plug", array.port)

    def swap_lun(self, asked: int, reached: int) -> None:
        """From now on, commands for one LUN go to another."""
        self._order("swap", asked, reached)

    def answer(
        self,
        answer: Answer,
        count: int = ALWAYS,
        *,
        every: int = 1,
        opcodes: Collection[int] = READS + WRITES,
        lbas: range = range(ALWAYS),
    ) -> None:
        """Of the commands that match, on any LUN, answers the first and each `every`th, `count` times in all."""
        key, asc, ascq = answer.sense
        self._order("fault", answer.status, key, asc << 8 | ascq, count, every, lbas[0], lbas[-1], *opcodes)

    def stop_answering(self) -> None:
        self._order("heal")

    def set_alua(self, state: Alua, attention: bool = True) -> None:
        """Makes this cable a target port group of implicit ALUA. A port that is not active refuses I/O."""
        self._order("alua", state, attention)

    def commands(self, opcodes: Collection[int] = READS + WRITES, lun: int = 1) -> int:
        """How many have reached the array."""
        counts = self.counts()
        return sum(counts[f"commands.{lun}.{opcode}"] for opcode in opcodes)

    def bytes_moved(self, opcodes: Collection[int] = READS + WRITES, lun: int = 1) -> int:
        counts = self.counts()
        return sum(counts[f"bytes.{lun}.{opcode}"] for opcode in opcodes)
