"""Runs an ingest's jobs side by side, on threads or on a cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from volgrid import cluster as clusters
from volgrid.errors import InputError
from volgrid.ingest.plan import FoundScan
from volgrid.ingest.storing import FailedKey, KeyOutcome, store_scan
from volgrid.progress import Advance
from volgrid.store import Store, importing
from volgrid_kernels.threads import thread_count

T = TypeVar("T")


@contextmanager
def executor(workers: int | None, cluster: str | None) -> Iterator[Executor]:
    """Threads do here: decompressing, compressing, hashing and registering all release the GIL."""
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    with clusters.executor(cluster) if cluster else ThreadPoolExecutor(workers or thread_count()) as pool:
        yield pool


def run_jobs(
    pool: Executor, jobs: Mapping[str, Callable[[], T]], advance: Advance | None = None
) -> dict[str, T | BaseException]:
    """Each job's result or what it raised, in the order given."""
    futures = {name: pool.submit(job) for name, job in jobs.items()}
    try:
        for done, _ in enumerate(as_completed(futures.values()), start=1):
            if advance is not None:
                advance(done, len(futures))
    except BaseException:
        for future in futures.values():
            future.cancel()
        raise
    return {name: future.exception() or future.result() for name, future in futures.items()}


def store_batch(
    pool: Executor,
    store: Store,
    batch: Sequence[FoundScan],
    *,
    even_slices: bool,
    force: bool = False,
    advance: Advance | None = None,
) -> list[KeyOutcome]:
    jobs = {found.key: partial(store_scan, store, found, even_slices=even_slices, force=force) for found in batch}
    with importing.announcing(store, jobs):
        results = run_jobs(pool, jobs, advance)
    outcomes: list[KeyOutcome] = []
    for key, result in results.items():
        if isinstance(result, BaseException):
            outcomes.append(FailedKey(key, f"{key}: not stored ({result!r}). Run this again."))
        else:
            outcomes += result
    return outcomes


def store_found(store: Store, found: Sequence[FoundScan], notes: list[str], *, even_slices: bool) -> dict[str, str]:
    """Stores scans that a `Discovery` has identified, and nothing else. Gives the reason by key for each failure."""
    with executor(None, None) as pool:
        outcomes = store_batch(pool, store, found, even_slices=even_slices)
    failed = {}
    for outcome in outcomes:
        if isinstance(outcome, FailedKey):
            failed[outcome.key] = outcome.message
        else:
            notes += outcome.notes
    return failed
