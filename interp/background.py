"""Moving bytes on another thread, so that the model need not wait for it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
Chore = tuple[int, Callable[[], Result]]
"""The bytes that a function or its result holds, and the function."""

MOST_BYTES_WAITING = 2**28


def in_background(chores: Iterable[Chore[Result]]) -> Generator[Result, None, None]:
    """The chores' results, in order. Another thread does each while this one makes the next."""
    waiting: deque[tuple[int, Future[Result]]] = deque()

    def results(most_bytes: int) -> Iterator[Result]:
        while waiting and (waiting[0][1].done() or sum(size for size, _ in waiting) > most_bytes):
            waiting[0][1].result()  # a failed chore stays first, since later ones may rest on it
            yield waiting.popleft()[1].result()

    with ThreadPoolExecutor(1) as thread:
        try:
            for size, chore in chores:
                waiting.append((size, thread.submit(chore)))
                del chore  # or what it holds would stay in memory while the next one is made
                yield from results(MOST_BYTES_WAITING)
        except Exception:  # as when a GPU runs out of memory: what was finished is not lost
            yield from results(-1)
            raise
        yield from results(-1)
