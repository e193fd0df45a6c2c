"""Overlaps work that mostly waits, such as requests to slow storage.

Each piece has a daemon thread of its own. So nothing is left for a forked child to inherit, and Ctrl-C ends the process
even while requests wait out an outage. A pool's threads would hold it up.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[], R]) -> Future[R]:
    """An error is raised only to whoever asks for the result."""
    future = Future[R]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def overlapped(work: Callable[[T], R], items: Iterable[T], at_once: int) -> Iterator[R]:
    """As `map`, with `at_once` items under way. One at once runs on the calling thread."""
    if at_once == 1:
        yield from map(work, items)
        return
    running = deque[Future[R]]()
    for item in items:
        running.append(in_background(partial(work, item)))
        if len(running) == at_once:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
