"""What is being measured now, on standard error: one changing line on a terminal, and whole lines in a log."""

import os
import sys
import time
from typing import TextIO


class Progress:
    def __init__(self, stream: TextIO = sys.stderr) -> None:
        self._stream = stream
        self._on_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._started = time.monotonic()
        self._case = ""

    def begin_case(self, number: int, count: int, name: str, summary: str) -> None:
        self._case = f" [{number}/{count}] {name}"
        self.say(summary)

    def say(self, text: str) -> None:
        """A line that stays."""
        self.clear()
        print(self._headed(text), file=self._stream, flush=True)

    def show(self, text: str) -> None:
        """On a terminal, until the next line. A log leaves it out."""
        if self._on_terminal:
            columns = os.get_terminal_size(self._stream.fileno()).columns or 80
            self.clear()
            print(self._headed(text)[: columns - 1], end="", file=self._stream, flush=True)

    def log(self, text: str) -> None:
        """A line that stays only in a log."""
        (self.show if self._on_terminal else self.say)(text)

    def clear(self) -> None:
        """Before anything else is printed."""
        if self._on_terminal:
            print("\r\x1b[K", end="", file=self._stream, flush=True)

    def _headed(self, text: str) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return f"{minutes:2}:{seconds:02}{self._case}: {text}"
