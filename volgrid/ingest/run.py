"""One ingest from start to end."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from volgrid import cluster as clusters
from volgrid.errors import InputError
from volgrid.ingest.finding import find
from volgrid.ingest.plan import Report
from volgrid.ingest.storing import Outcome, store_scan
from volgrid.store import catalog, writing
from volgrid.store.groups import is_store
from volgrid.store.mapping import Store
from volgrid.store.storage import Storage, storage_at
from volgrid_kernels.threads import thread_count

T = TypeVar("T")
Location = str | os.PathLike[str]
Progress = Callable[[int, int], None]


def ingest(
    sources: Location | Sequence[Location],
    store: Location,
    *,
    key: str | None = None,
    annotations: Location | Sequence[Location] | None = None,
    register: bool = False,
    reference: str | None = None,
    transforms: Mapping[str, Location] | None = None,
    resample: bool = False,
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Bring scan files, folders and manifests into a store, as `volgrid ingest` does.

    A scan that cannot be read is listed in the report's `failed`, and the rest go on. A fault in the arguments, a
    manifest or an annotation file raises `InputError`. `progress` is called with (done, total).
    """
    storage, report = storage_at(store), Report()
    paths, tables = _paths(sources), _paths(annotations)
    register = register or bool(reference or transforms)
    if not paths and not ((tables or register) and is_store(storage)):
        raise InputError("Give scans to ingest, or give --annotations or --register with a store that exists.")
    if tables:
        from volgrid.ingest import annotating

        findings = annotating.read_files(tables)
    report.found = find(paths, storage, report, key=key, dry_run=dry_run)
    if register := register or any(found.transform for found in report.found):
        from volgrid.ingest import aligning

        given = aligning.given_transforms(report.found, transforms or {})
    if dry_run:
        return report

    with _executor(workers, cluster) as pool:
        if report.found or tables or register:
            writing.create_store(storage)
        _store_scans(pool, storage, report, resample, force, progress)
        if tables:
            annotating.annotate(storage, findings, report)
        if register:
            subjects = sorted({key.partition("/")[0] for key in report.stored}) if paths else Store(storage).subjects
            for subject, result in _run(pool, aligning.jobs(storage, subjects, reference, given), progress).items():
                _add_alignment(report, subject, result)
    return report


def _store_scans(
    pool: Executor, storage: Storage, report: Report, resample: bool, force: bool, progress: Progress | None
) -> None:
    jobs = {found.key: partial(store_scan, storage, found, resample=resample, force=force) for found in report.found}
    with catalog.changing(storage, jobs):
        outcomes = _run(pool, jobs, progress)
    for key, outcome in outcomes.items():
        if not isinstance(outcome, Outcome):
            report.failed.append(f"{key}: not stored ({outcome!r}). Run this again.")
        elif outcome.status == "failed":
            report.failed += outcome.messages
        else:
            getattr(report, outcome.status).append(key)
            report.notes += outcome.messages


def _add_alignment(report: Report, subject: str, result: Report | BaseException) -> None:
    if isinstance(result, BaseException):
        report.failed.append(f"{subject}: not registered: {result}")
        return
    report.registered += result.registered
    report.doubtful |= result.doubtful
    report.failed += result.failed
    report.notes += result.notes


def _run(
    pool: Executor, jobs: Mapping[str, Callable[[], T]], progress: Progress | None
) -> dict[str, T | BaseException]:
    """Each job's result or what it raised, in the order given."""
    futures = {name: pool.submit(job) for name, job in jobs.items()}
    try:
        for done, _ in enumerate(as_completed(futures.values()), start=1):
            if progress:
                progress(done, len(futures))
    except BaseException:
        for future in futures.values():
            future.cancel()
        raise
    return {name: future.exception() or future.result() for name, future in futures.items()}


@contextmanager
def _executor(workers: int | None, cluster: str | None) -> Iterator[Executor]:
    """Threads do here: decompressing, compressing, hashing and registering all release the GIL."""
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    with clusters.executor(cluster) if cluster else ThreadPoolExecutor(workers or thread_count()) as pool:
        yield pool


def _paths(given: Any) -> list[Path]:
    listed = [] if given is None else [given] if isinstance(given, str | os.PathLike) else given
    return [Path(os.path.abspath(Path(path).expanduser())) for path in listed]  # noqa: PTH100 - links keep their names
