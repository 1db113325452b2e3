"""Other iSCSI targets, which the user has started, to measure beside svcnode."""

import contextlib
import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

BUILT_IN = ("svcnode", "tgt", "limit")
_URL = re.compile(r"iscsi://\d+(\.\d+){3}:\d+/[^/]+/\d+")


@dataclass(frozen=True)
class Peer:
    """`pidfd` is for one that polls, and so would take the core from whichever target is being measured."""

    url: str
    pidfd: int | None = None

    def stopped(self) -> contextlib.AbstractContextManager[None]:
        return self._between(signal.SIGSTOP, signal.SIGCONT)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Within `stopped`."""
        return self._between(signal.SIGCONT, signal.SIGSTOP)

    @contextlib.contextmanager
    def _between(self, first: signal.Signals, last: signal.Signals) -> Iterator[None]:
        try:
            self._send(first)
            yield
        finally:
            self._send(last)

    def _send(self, how: signal.Signals) -> None:
        if self.pidfd is not None:
            with contextlib.suppress(ProcessLookupError):  # Its next run will fail, and say so.
                signal.pidfd_send_signal(self.pidfd, how)


def _by_name(option: str, words: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not re.fullmatch(r"[^\W_][\w .+-]*", name):
            raise ValueError(f"{option} {word}: begin with a plain name and =")
        if name in values or name in BUILT_IN:
            raise ValueError(f"{option} {word}: the name {name} is taken")
        values[name] = value
    return values


def _open_process(pid: str) -> int:
    if not pid.isdecimal() or int(pid) in (0, 1, os.getpid(), os.getppid()):
        raise ValueError(f"--peer-pid: {pid!r} is not a target's process ID")
    try:
        pidfd = os.pidfd_open(int(pid))
        signal.pidfd_send_signal(pidfd, 0)
    except (OSError, OverflowError) as error:
        raise ValueError(f"--peer-pid: cannot signal process {pid}: {error}") from None
    return pidfd


def parse_peers(url_words: list[str], pid_words: list[str]) -> dict[str, Peer]:
    """From NAME=URL and NAME=PID. Raises ValueError."""
    urls, pids = _by_name("--peer", url_words), _by_name("--peer-pid", pid_words)
    for name, url in urls.items():
        if not _URL.fullmatch(url):
            raise ValueError(f"--peer {name}: {url!r} is not iscsi://IPV4:PORT/IQN/LUN")
    if unknown := pids.keys() - urls.keys():
        raise ValueError(f"--peer-pid: no --peer is named {min(unknown)}")
    return {name: Peer(url, _open_process(pids[name]) if name in pids else None) for name, url in urls.items()}
