"""Jobs, and the threads that read the coming ones and write the finished ones while the network works."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import torch

from volgrid.data.workers.memory import memory_limit
from volgrid.predict.outcomes import CaseStatus, failure_message
from volgrid.predict.volumes import InputVolume
from volgrid_kernels.threads import thread_count

_CPU_WAITING_BYTES = 128 << 20  # a CPU is busy with the network, so reading a large case early gains it nothing
_MOST_WAITING, _MOST_THREADS = 16, 8


class Collector(Protocol):
    """Takes what the model gives for each window of one volume, in the order of its tiling."""

    def add(self, start: Sequence[int], output: Any, logits: bool, /) -> None:
        """`output` is a segmenter's scores, which may be `logits`, or a detector's boxes."""

    def finish(self) -> None:
        """Brings what it has to the host. An InputError here or in `add` says that the scores were unusable."""

    def result(self) -> Any:
        """On the scan's own voxels. It is called once, on a writing thread."""


class Work(NamedTuple):
    """A job that has been read. `save` gets its collector's result. It takes about `nbytes` of the host's memory."""

    volume: InputVolume
    collector: Callable[[InputVolume, torch.device], Collector]
    save: Callable[[Any], None]
    nbytes: int
    sentence: str | None = None


class Job(NamedTuple):
    """`read` gets the network's device, on a reading thread. It gives a status if there is nothing to do."""

    name: str
    read: Callable[[torch.device], Work | CaseStatus]


class JobQueue:
    """`report` gets a job's name, its status and any message, always on the calling thread. Whatever reading or
    writing a job raises fails that job alone."""

    def __init__(
        self, jobs: Iterable[Job], device: torch.device, report: Callable[[str, CaseStatus, str], None]
    ) -> None:
        on_cpu = device.type == "cpu"
        threads = self._threads = 1 if on_cpu else min(max(thread_count() // 2, 1), _MOST_THREADS)
        self._jobs, self._device, self._report = iter(jobs), device, report
        self._readers, self._writers = ThreadPoolExecutor(threads), ThreadPoolExecutor(threads)
        self._reads = deque[tuple[str, Future[Work | CaseStatus]]]()
        self._writes = deque[tuple[str, Future[None]]]()
        self._room = _CPU_WAITING_BYTES if on_cpu else memory_limit() // 8
        self._largest = 0

    def __enter__(self) -> "JobQueue":
        return self

    def __exit__(self, *_: Any) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writers.shutdown()

    @property
    def most_waiting(self) -> int:
        """How many jobs may be read early, and how many may wait to be written. 0 until the size of one is known."""
        return min(self._room // self._largest, _MOST_WAITING) if self._largest else 0

    def next_work(self) -> tuple[str, Work] | None:
        self.report_written(self.most_waiting)
        while self._reads or self._start_reading():
            name, future = self._reads.popleft()
            if error := future.exception():
                self._report(name, CaseStatus.FAILED, failure_message(error))
            elif isinstance(work := future.result(), CaseStatus):
                self._report(name, work, "")
            else:
                self._largest = max(self._largest, work.nbytes)
                self.read_ahead()
                return name, work
        return None

    def read_ahead(self) -> None:
        """No more are begun than there are threads, since the next job may be far larger than any before it."""
        done = [future for _, future in self._reads if future.done()]
        results = [future.result() for future in done if not future.exception()]
        self._largest = max([self._largest, *(work.nbytes for work in results if isinstance(work, Work))])
        idle_threads = self._threads - (len(self._reads) - len(done))
        for _ in range(min(idle_threads, self.most_waiting - len(self._reads))):
            self._start_reading()

    def write(self, name: str, collector: Collector, save: Callable[[Any], None]) -> None:
        self._writes.append((name, self._writers.submit(lambda: save(collector.result()))))

    def report_written(self, most_left: int) -> None:
        """Reports those that are done, and waits for as many others as it takes to leave that many."""
        while self._writes and (len(self._writes) > most_left or self._writes[0][1].done()):
            name, future = self._writes.popleft()
            if error := future.exception():
                self._report(name, CaseStatus.FAILED, failure_message(error))
            else:
                self._report(name, CaseStatus.WRITTEN, "")

    def _start_reading(self) -> bool:
        job = next(self._jobs, None)
        if job:
            self._reads.append((job.name, self._readers.submit(job.read, self._device)))
        return job is not None
