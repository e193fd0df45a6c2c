"""From a file of answers to a run folder, for any suite."""

import platform
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

import volgrid
from volgrid.answers import DIALECTS, Dialect, Status, get_dialect
from volgrid.answers.dialect import checked_size
from volgrid.cluster import executor
from volgrid.errors import InputError
from volgrid.metrics.evaluation import Tally
from volgrid.metrics.failures import summarise_failures
from volgrid.metrics.intervals import summarise
from volgrid.runs import Run
from volgrid.runs.writing import describe_input, writing_run
from volgrid.suites.registry import choose_suite
from volgrid.suites.suite import CORRECTED, PUBLISHED, Batch, Grading, Request, Suite

_LOCAL_JOBS, _CLUSTER_JOBS = 2, 16  # in flight at once, which bounds memory


def score(
    answers: Path | str,
    out: Path | str,
    *,
    suite: str | Suite | None = None,
    truth: Path | str | None = None,
    protocol: str | None = None,
    dialect: str | Dialect | None = None,
    image_size: tuple[float, float] | None = None,
    store: Path | str | None = None,
    model: str | None = None,
    by_label: bool = False,
    volume: bool = False,
    gap: int = 0,
    by: Sequence[str] = (),
    resample_by: str | None = None,
    cluster: str | None = None,
) -> Run:
    """Score a file of answers or boxes, and write the run to the folder `out`. `volgrid score` has the same options."""
    if protocol is not None and (protocol := protocol.strip().casefold()) not in (PUBLISHED, CORRECTED):
        raise InputError(f"There is no protocol {protocol!r}. Choose {PUBLISHED} or {CORRECTED}.")
    if image_size is not None:
        checked_size(image_size, DIALECTS["tags"])
    request = Request(
        Path(answers),
        None if truth is None else Path(truth),
        protocol,
        None if dialect is None else get_dialect(dialect),
        image_size,
        None if store is None else str(store),
        model,
        by_label,
        volume,
        gap,
        tuple(by),
        resample_by,
    )
    chosen = choose_suite(request, suite)
    inputs = {role: path for role, path in (("answers", request.answers), ("truth", request.truth)) if path}
    with (
        writing_run(Path(out), list(inputs.values())) as writer,
        ThreadPoolExecutor(1) as hasher,
        executor(cluster) if cluster else ThreadPoolExecutor(_LOCAL_JOBS) as pool,
    ):
        hashes = {role: hasher.submit(describe_input, path) for role, path in inputs.items()}
        grading = chosen.grade(request, writer.scratch)
        counts, tally = Counter[str](), Tally()
        for batch in _in_order(pool, grading.jobs, _CLUSTER_JOBS if cluster else _LOCAL_JOBS):
            _check_columns(request, batch.items)
            writer.add(batch.items, batch.boxes)
            counts.update(batch.counts)
            tally.add(batch.tally or Tally())
        if not writer.count:
            raise InputError(f"{request.answers}: there is nothing to score. Check that this is the right file.")
        items = writer.close_items()
        summary = {"suite": chosen.name, "items": writer.count} | _summary(request, grading, items, tally)
        summary["counts"] = dict(sorted((+counts).items()))
        chosen.summarise(request, items, summary)
        return writer.commit(summary | {"inputs": {role: digest.result() for role, digest in hashes.items()}})


def _in_order(pool: Executor, jobs: Iterable[Callable[[], Batch]], most: int) -> Iterator[Batch]:
    running: deque[Future[Batch]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _check_columns(request: Request, items: pl.DataFrame) -> None:
    for column in filter(None, (*request.by, request.resample_by)):
        if column not in items.columns:
            known = ", ".join(items.select(pl.col(pl.String)).columns)
            raise InputError(f"The items have no column {column!r} to group by. Choose from: {known}.")


def _summary(request: Request, grading: Grading, items: pl.LazyFrame, tally: Tally) -> dict[str, Any]:
    columns = items.collect_schema().names()
    resample_by = request.resample_by or grading.resample_by
    breakdowns = [name for name in dict.fromkeys((*grading.breakdowns, *request.by)) if name in columns]
    scores, by_group = summarise(items, [name for name in grading.scores if name in columns], breakdowns, resample_by)
    statuses = dict(items.group_by("status").len().collect(engine="streaming").rows())
    settings = {name: getattr(request, name) for name in ("image_size", "store", "by_label", "volume", "gap")}
    summary = {
        "protocol": grading.protocol,
        "model": request.model or grading.model,
        "headline": [name for name in grading.headline if name in scores],
        "scores": scores,
        "breakdowns": by_group,
        "resampled_by": resample_by,
        "statuses": dict.fromkeys(map(str, Status), 0) | statuses,
        "notes": grading.notes,
        "settings": settings | grading.settings,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"volgrid": volgrid.__version__, "python": platform.python_version()}
        | {package: version(package) for package in ("numpy", "numba", "polars")},
    }
    if tally.failures:
        summary["failures"] = summarise_failures(tally.failures)
    if ranking := tally.ranking():
        summary["ranking"] = ranking
    return summary
