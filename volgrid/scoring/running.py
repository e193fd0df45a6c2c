"""Running a suite: its jobs in order, then the summary, then the run folder."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.item_subset import require_some, scan_names
from volgrid.asking.scan_finder import ScanFinder
from volgrid.cluster import executor
from volgrid.errors import InputError
from volgrid.runs import Run
from volgrid.runs.reviews import read_reviews, review_notes, with_reviews
from volgrid.runs.writing import describe_input, writing_run
from volgrid.scoring.controls import add_controls
from volgrid.scoring.reading_ahead import reading_ahead
from volgrid.scoring.suite import Batch, Request, Suite, added_tally
from volgrid.scoring.summary import add_repeated_box, common_summary

_LOCAL_JOBS = 2  # in flight at once, which bounds memory
_CLUSTER_JOBS = 16


def run_suite(
    suite: Suite, request: Request, inputs: dict[str, Path], out: Path, cluster: str | None, *, force: bool = False
) -> Run:
    with (
        writing_run(out, list(inputs.values()), force=force) as writer,
        ThreadPoolExecutor(1) as hasher,
        executor(cluster) if cluster else ThreadPoolExecutor(_LOCAL_JOBS) as pool,
    ):
        hashed = {role: path for role, path in inputs.items() if suite.reads_tables or path.is_file()}
        hashes = {role: hasher.submit(describe_input, path) for role, path in hashed.items()}
        reviews = read_reviews(out, inputs.get("review"))
        grading = suite.grade(request, writer.scratch)
        counts = Counter(verdicts_on_other_answers=len(reviews))
        scans = ScanFinder(request.opened_store) if request.store and request.grouped_by else None
        tally = None
        if cluster:
            batches = _in_order(pool, grading.jobs, _CLUSTER_JOBS)
        else:
            batches = _in_order(pool, reading_ahead(grading.jobs), _LOCAL_JOBS)
        for batch in grading.gather(batches):
            items = batch.items
            counts.update(batch.counts)
            if reviews or grading.finish:
                items = with_reviews(items, reviews)
                counts["verdicts_on_other_answers"] -= items["person_correct"].count()
            if grading.finish:
                items = grading.finish(items, counts)
            writer.add(with_groups(items, request, scans), batch.boxes)
            tally = added_tally(tally, batch.tally)
        if request.subset:
            require_some(writer.count)
        if not writer.count:
            raise InputError(f"{request.answers}: there is nothing to score. Check that this is the right file.")

        written = writer.close_items()
        grading.notes += review_notes(len(reviews), counts)
        summary: dict[str, Any] = {"suite": suite.name, "items": writer.count}
        summary |= common_summary(suite, request, grading, written, tally, counts)
        for part, entries in grading.figures.items():
            summary[part] = summary.get(part, {}) | entries
        boxes = writer.boxes()
        if boxes is not None:
            add_repeated_box(summary, boxes)
        add_controls(summary, suite, written, boxes)
        if boxes is not None and tally and tally.has_scores:
            from volgrid.scoring.ranking import add_ranking  # only now is SciPy needed

            add_ranking(summary, written, boxes)
        suite.summarise(request, written, summary)
        summary["inputs"] = {
            role: hashes[role].result() if role in hashes else {"path": str(path)} for role, path in inputs.items()
        }
        return writer.commit(summary, suite.worksheets(written))


def _in_order(pool: Executor, jobs: Iterable[Callable[[], Batch]], most: int) -> Iterator[Batch]:
    running: deque[Future[Batch]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def with_groups(items: pl.DataFrame, request: Request, scans: ScanFinder | None) -> pl.DataFrame:
    """A column to group by that the items lack is taken from their scans' metadata."""
    for column in request.grouped_by:
        if column in items.columns and not items[column].dtype.is_nested():
            continue
        if not scans or column not in scans.fields:
            raise _no_such_column(column, items, scans)
        names = scan_names(items)
        values = {name: scans.field(name, column) for name in names.unique()}
        items = items.with_columns(names.replace_strict(values, return_dtype=pl.String).alias(column))
    return items


def _no_such_column(column: str, items: pl.DataFrame, scans: ScanFinder | None) -> InputError:
    known = items.select(pl.col(pl.String)).columns
    advice = ""
    if scans:
        known += scans.fields
    else:
        advice = " With --store, a field of the scans' metadata will do too."
    return InputError(f"The items have no column {column!r} to group by. Choose from: {', '.join(known)}.{advice}")
