"""Runs cases one after another, so that what one of them does costs no other its result."""

import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bench.load import Plan
from bench.report import Row, markdown
from bench.results import Result

Case = Callable[[Plan], list[Row]]
INTERRUPTED = "interrupted"


class _Interruptions:
    """Ctrl-C and its like. They are noted too, as a clean-up that fails hides the exception."""

    def __init__(self) -> None:
        self.last: float | None = None

    @contextmanager
    def raised(self) -> Iterator[None]:
        with ExitStack() as handlers:
            for how in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                if signal.getsignal(how) != signal.SIG_IGN:  # As under nohup.
                    handlers.callback(signal.signal, how, signal.signal(how, self._on_signal))
            yield

    def _on_signal(self, *_: object) -> None:
        # timeout(1) signals twice, and the second would cut the clean-up short.
        if self.last is None or time.monotonic() > self.last + 1:
            self.last = time.monotonic()
            raise KeyboardInterrupt


def _measure(case: Case, plan: Plan, interruptions: _Interruptions) -> Result:
    try:
        rows = case(plan)
        markdown(rows)  # A row with no samples fails here, as this case's fault.
        return Result.of(plan, rows)
    except (Exception, KeyboardInterrupt, SystemExit):
        return Result.of(plan, [], traceback.format_exc() if interruptions.last is None else INTERRUPTED)


def run_cases(cases: Mapping[str, Case], plan: Plan, on_result: Callable[[str, Result], None]) -> None:
    """Raises KeyboardInterrupt, once `on_result` has had what the interrupted case had measured."""
    interruptions = _Interruptions()
    with interruptions.raised(), ExitStack() as peers:
        for peer in plan.peers.values():
            peers.enter_context(peer.stopped())
        for number, (name, case) in enumerate(cases.items(), 1):
            plan.progress.begin_case(number, len(cases), name, summary(case))
            result = _measure(case, replace(plan, series=[]), interruptions)
            plan.progress.clear()
            on_result(name, result)
            if interruptions.last is not None:
                raise KeyboardInterrupt


def summary(case: Case) -> str:
    return (case.__doc__ or "").partition("\n")[0]
