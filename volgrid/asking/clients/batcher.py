"""Jobs that each send requests one by one, answered together."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from volgrid.progress import Advance

T = TypeVar("T")
R = TypeVar("R")


class _Waiting(NamedTuple):
    request: Any
    reply: Future[Any]


class Batcher:
    """`answer` gets a list of requests and gives their replies. It runs on the caller's thread, so it can be
    interrupted, and only when every job under way is waiting for it.
    """

    def __init__(self, answer: Callable[[list[Any]], list[Any]], size: int) -> None:
        self._answer = answer
        self._size = size
        self._events = SimpleQueue[_Waiting | None]()  # a request, or None for a job's end

    def send(self, request: Any) -> Any:
        """For a job of `each` to call."""
        reply = Future[Any]()
        self._events.put(_Waiting(request, reply))
        return reply.result()

    def each(self, work: Callable[[T], R], jobs: Sequence[T], advance: Advance | None) -> list[R]:
        """One job at a time runs up to its next request, so the batches are the same on every run."""
        started: list[Future[R]] = []
        waiting: list[_Waiting] = []
        running = 0
        ended = 0

        def await_running_job() -> None:
            """Until it sends a request or ends."""
            nonlocal running, ended
            event = self._events.get()
            running -= 1
            if event:
                waiting.append(event)
                return
            ended += 1
            if advance:
                advance(ended, len(jobs))

        with ThreadPoolExecutor(self._size) as pool:
            try:
                while waiting or len(started) < len(jobs):
                    if len(started) < len(jobs) and len(waiting) < self._size:
                        running += 1
                        started.append(pool.submit(work, jobs[len(started)]))
                        started[-1].add_done_callback(lambda _: self._events.put(None))
                        await_running_job()
                        continue
                    for reply in self._answer([one.request for one in waiting]):
                        running += 1
                        waiting.pop(0).reply.set_result(reply)
                        await_running_job()
            finally:
                # After an interrupt, every job has to be let go, or the pool would wait for it for ever.
                for _ in range(running):
                    if event := self._events.get():
                        waiting.append(event)
                for one in waiting:
                    one.reply.cancel()
        return [job.result() for job in started]
