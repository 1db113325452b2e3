"""Waiting, ports and commands, in ways that hold on a loaded machine."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("SVC_BIN", ROOT / "build/bin")).resolve()
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PATIENCE_SECONDS = 120.0
# Put before a command, so that it cannot outlive the thread that started it.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")

T = TypeVar("T")
_ports_given: set[int] = set()


class CommandError(Exception):
    """A command exited with a status other than 0."""


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = PATIENCE_SECONDS) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def free_port() -> int:
    """A TCP port below the ephemeral range, so that no outgoing connection takes it during a restart.

    Test processes that run side by side draw from different ones.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    while True:
        port = random.SystemRandom().randrange(10000 + worker, 32000, workers)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def run(command: Sequence[object], seconds: float = PATIENCE_SECONDS) -> "subprocess.CompletedProcess[str]":
    """Runs a command to its end, whatever its status."""
    return subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=seconds,
        check=False,
    )


def output_of(done: "subprocess.CompletedProcess[str]") -> str:
    """The standard output of a command that must have succeeded."""
    if done.returncode != 0:
        raise CommandError(f"{' '.join(done.args)}\nexited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout
