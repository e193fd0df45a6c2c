"""Jobs that each send requests one by one, answered together."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Batcher:
    """`answer` gets a list of requests and gives their replies. It runs on the caller's thread, so it can be
    interrupted, and only when every job under way is waiting for it.
    """

    def __init__(self, answer: Callable[[list[Any]], list[Any]], size: int) -> None:
        self._answer, self._size = answer, size
        self._events = SimpleQueue[tuple[Any, Future[Any]] | None]()  # a request, or None for a job's end

    def send(self, request: Any) -> Any:
        """For a job of `each` to call."""
        self._events.put((request, reply := Future[Any]()))
        return reply.result()

    def each(self, work: Callable[[T], R], jobs: Sequence[T], progress: Callable[[int, int], None] | None) -> list[R]:
        """One job at a time runs up to its next request, so the batches are the same on every run."""
        started, waiting, running = list[Future[R]](), list[tuple[Any, Future[Any]]](), 0
        ended = count(1)

        def settle() -> None:
            nonlocal running
            event, running = self._events.get(), running - 1
            if event:
                waiting.append(event)
            elif progress:
                progress(next(ended), len(jobs))

        with ThreadPoolExecutor(self._size) as pool:
            try:
                while waiting or len(started) < len(jobs):
                    if len(started) < len(jobs) and len(waiting) < self._size:
                        running += 1
                        started.append(pool.submit(work, jobs[len(started)]))
                        started[-1].add_done_callback(lambda _: self._events.put(None))
                        settle()
                        continue
                    for reply in self._answer([request for request, _ in waiting]):
                        running += 1
                        waiting.pop(0)[1].set_result(reply)
                        settle()
            finally:
                waiting += filter(None, (self._events.get() for _ in range(running)))
                for _, reply in waiting:
                    reply.cancel()
        return [job.result() for job in started]
