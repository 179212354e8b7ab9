"""Progress and notices, on standard error so that standard output holds results alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

Advance = Callable[[int], None]
Show = Callable[[int, timedelta], None]
"""Takes the number of items done, and the time left."""

SECONDS_BETWEEN_LOG_LINES = 15


class _Meter:
    def __init__(self, total: int, show: Show) -> None:
        self._total, self._show, self._start = total, show, monotonic()
        self._finished, self._parts = 0, 0.0

    def advance(self, finished: int, part: float = 0) -> None:
        self._finished += finished
        self._parts += part
        if done := min(max(self._finished, self._parts), self._total):
            left = (monotonic() - self._start) * (self._total - done) / done
            self._show(int(done), timedelta(seconds=round(left)))


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with the number of items just finished.

    A terminal or notebook gets a bar and a log file gets a line now and then, both with the time
    left. Only the outermost of nested contexts shows anything.
    """
    if _meter.get() or total == 0:
        yield lambda count: None
        return
    console = Console(stderr=True)
    is_live = console.is_terminal or console.is_jupyter
    with _bar(description, total, console) if is_live else _log_lines(description, total) as show:
        token = _meter.set(meter := _Meter(total, show))
        try:
            yield meter.advance
        finally:
            _meter.reset(token)


def advance_partly(part: float) -> None:
    """Count work on unfinished items too, in the progress that is showing.

    A batch's replies tend to finish together, so until then their count says nothing of the time.
    """
    if meter := _meter.get():
        meter.advance(0, part)


@contextmanager
def _bar(description: str, total: int, console: Console) -> Iterator[Show]:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "{task.fields[left]}")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, left="")
        yield lambda done, left: bar.update(task, completed=done, left=f"about {left} left")


@contextmanager
def _log_lines(description: str, total: int) -> Iterator[Show]:
    last_line = monotonic()

    def show(done: int, left: timedelta) -> None:
        nonlocal last_line
        if monotonic() - last_line >= SECONDS_BETWEEN_LOG_LINES:
            last_line = monotonic()
            notice(f"{description}: {done}/{total}, about {left} left")

    yield show
