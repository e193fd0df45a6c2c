"""Downloads the masks of the next jobs from slow storage, while the jobs before them are scored."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from volgrid.errors import VolgridError
from volgrid.scoring.suite import Batch
from volgrid.store import Store
from volgrid.store.fast_reads import prefetch_voxels
from volgrid.store.listing import find_scan, requests_at_once

_JOBS_AHEAD = 16

Job = Callable[[], Batch]


@dataclass(frozen=True)
class StoreJob:
    """A job that reads the whole of the scans `keys`."""

    run: Job
    store: Store
    keys: Sequence[str]

    def __call__(self) -> Batch:
        return self.run()

    def prefetch(self) -> object:
        held = []
        for key in self.keys:
            with suppress(VolgridError):  # the job itself reports it
                scan = find_scan(self.store, key)
                if scan is not None:
                    held.append(prefetch_voxels(scan))
        return held


def reading_ahead(jobs: Iterable[Job]) -> Iterator[Job]:
    """The same jobs in the same order. Each holds its downloads, which are still compressed, until it is done."""
    waiting = deque[Job]()
    for job in jobs:
        if isinstance(job, StoreJob) and requests_at_once(job.store) > 1:
            waiting.append(partial(_run_holding, job, job.prefetch()))
            if len(waiting) <= _JOBS_AHEAD:
                continue
        else:
            waiting.append(job)
        yield waiting.popleft()
    yield from waiting


def _run_holding(job: Job, downloads: object) -> Batch:
    return job()
