"""Runs inside the guest, and makes the calls that `harness.guest` sends over a virtio port."""

import pickle
import traceback
from io import BufferedReader, BufferedWriter, FileIO
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from harness.system import ROOT, run, wait_until

_objects: list[Any] = []  # A handle is an index.


def shell(script: str, seconds: float) -> "CompletedProcess[str]":
    functions = ROOT / "tools/in-guest/functions.sh"
    return run(["bash", "-eo", "pipefail", "-c", f'source "$0"; {script}', functions], seconds)


def create(kind: type, /, *arguments: Any, **options: Any) -> int:
    _objects.append(kind(*arguments, **options))
    return len(_objects) - 1


def find(handle: int) -> Any:
    return _objects[handle]


def use(handle: int, name: str, /, *arguments: Any, **options: Any) -> Any:
    """Calls a method, or reads an attribute."""
    member = getattr(_objects[handle], name)
    result = member(*arguments, **options) if callable(member) else member
    return None if result is _objects[handle] else result  # The object itself cannot travel.


def assign(handle: int, name: str, value: Any) -> None:
    setattr(_objects[handle], name, value)


def serve() -> None:
    port = wait_until(lambda: next(Path("/dev").glob("vport*"), None), "the virtio port")
    channel = FileIO(port, "r+")  # The port can be opened only once.
    requests, replies = BufferedReader(channel), BufferedWriter(channel)
    while requests.peek(1):
        try:
            function, arguments, options = pickle.load(requests)
            reply = pickle.dumps((function(*arguments, **options), None))
        except Exception as error:
            error.add_note(f"In the guest:\n{traceback.format_exc()}")
            reply = pickle.dumps((None, error))
        replies.write(reply)
        replies.flush()
