"""A host that reaches a vdisk through several nodes, and changes path when Linux and dm-multipath would."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from harness.iscsi import CHECK_CONDITION, RESERVATION_CONFLICT, ScsiError, Session, SessionError
from harness.system import PATIENCE_SECONDS

NOT_READY, MEDIUM_ERROR, HARDWARE_ERROR, ILLEGAL_REQUEST, ABORTED_COMMAND = 0x2, 0x3, 0x4, 0x5, 0xB
DATA_PROTECT, MISCOMPARE = 0x7, 0xE
NO_SUCH_LUN, TRANSITIONING = (ILLEGAL_REQUEST, 0x25, 0x00), (NOT_READY, 0x04, 0x0A)
RETRY_SECONDS = 0.01
CHECK_SECONDS = 0.1  # How long a failed path rests while another works.

T = TypeVar("T")


@dataclass(frozen=True)
class Path:
    portal: str
    target: str

    def login(self, lun: int = 0, **options: Any) -> Session:
        return Session(self.portal, self.target, lun, **options)

    def url(self, lun: int = 0) -> str:
        """For libiscsi's tools."""
        return f"iscsi://{self.portal}/{self.target}/{lun}"


def reaches_the_application(error: ScsiError) -> bool:
    """Linux blames these on the disk, so dm-multipath tries no other path."""
    if error.status != CHECK_CONDITION:
        return error.status == RESERVATION_CONFLICT
    fatal = MEDIUM_ERROR, HARDWARE_ERROR, ILLEGAL_REQUEST, DATA_PROTECT, MISCOMPARE
    return error.sense[0] in fatal and error.sense != NO_SUCH_LUN


def is_retried_in_place(error: ScsiError) -> bool:
    return error.status != CHECK_CONDITION or error.sense[0] == ABORTED_COMMAND or error.sense == TRANSITIONING


class Multipath:
    """A `Disk` for one thread. It uses the first of `paths` that works, and goes back to an earlier one that returns.

    A command that fails on one path is sent again on the next, so to the oracle it is one command: once it is
    acknowledged, no earlier attempt may land. A path that is silent for `path_seconds` has failed. With no path,
    a command waits for `queue_seconds`. `options` are those of `Session`.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        lun: int = 0,
        *,
        path_seconds: float = PATIENCE_SECONDS,
        queue_seconds: float = PATIENCE_SECONDS,
        **options: Any,
    ) -> None:
        self.paths, self.lun, self.queue_seconds = list(paths), lun, queue_seconds
        self.served: Counter[Path] = Counter()
        self.setbacks: list[tuple[Path, Exception]] = []  # What was hidden from the application, but for logins.
        self.longest_seconds = 0.0  # Of any one command, with its retries.
        self._options = options | {"seconds": path_seconds}
        self._sessions: dict[Path, Session] = {}
        self._failed_at: dict[Path, float] = {}

    def __enter__(self) -> "Multipath":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def read(self, lba: int, blocks: int) -> bytes:
        return self.send(lambda session: session.read(lba, blocks))

    def write(self, lba: int, data: bytes, fua: bool = False) -> None:
        self.send(lambda session: session.write(lba, data, fua))

    def unmap(self, lba: int, blocks: int) -> None:
        self.send(lambda session: session.unmap(lba, blocks))

    def flush(self) -> None:
        self.send(Session.flush)

    def send(self, command: Callable[[Session], T]) -> T:
        began = time.monotonic()
        while True:
            path = self._choose()
            try:
                result = command(self._session(path))
            except (ScsiError, SessionError, TimeoutError) as error:
                if isinstance(error, ScsiError) and reaches_the_application(error):
                    raise
                if time.monotonic() - began >= self.queue_seconds:
                    raise SessionError(f"no path has worked for {self.queue_seconds:g} s") from error
                self._note(path, error)
            else:
                self._failed_at.pop(path, None)
                self.served[path] += 1
                self.longest_seconds = max(self.longest_seconds, time.monotonic() - began)
                return result

    def _choose(self) -> Path:
        for path in self.paths:
            if self._failed_at.get(path, 0) + CHECK_SECONDS < time.monotonic():
                return path
        time.sleep(RETRY_SECONDS)
        return min(self.paths, key=self._failed_at.__getitem__)

    def _session(self, path: Path) -> Session:
        if path not in self._sessions:
            self._sessions[path] = path.login(self.lun, **self._options)
        return self._sessions[path]

    def _note(self, path: Path, error: Exception) -> None:
        if path in self._sessions:
            self.setbacks.append((path, error))
        if isinstance(error, ScsiError) and is_retried_in_place(error):
            time.sleep(RETRY_SECONDS)
            return
        if not isinstance(error, ScsiError):
            self._sessions.pop(path, None)  # It has closed itself.
        # Trying a silent path costs a whole timeout, so it rests for longer.
        rest = 5 * self._options["seconds"] if isinstance(error, TimeoutError) else 0
        self._failed_at[path] = time.monotonic() + rest
