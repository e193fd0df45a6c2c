"""From a file of answers to a run folder, for any suite."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

import polars as pl

from volgrid.answers import DIALECTS, Dialect, get_dialect
from volgrid.answers.dialect import checked_size
from volgrid.chat import Server
from volgrid.chat.judge import Judge
from volgrid.cluster import executor
from volgrid.errors import InputError
from volgrid.formats.tables import column_name
from volgrid.runs import Run
from volgrid.runs.reviews import read_reviews, with_reviews
from volgrid.runs.writing import describe_input, writing_run
from volgrid.suites.answer_tables import asked_with
from volgrid.suites.registry import choose_suite, refuse_unused
from volgrid.suites.suite import PUBLISHED, Batch, Request, Suite, checked_protocol
from volgrid.suites.summary import common_summary
from volgrid.suites.wording import Wording

JUDGE_AUDIT = "judge.jsonl"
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
    judge: Server | None = None,
    prompts: Path | str | None = None,
    text: bool = False,
    bert_model: str | None = None,
    review: Path | str | None = None,
    step_labels: Path | str | None = None,
    cluster: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Score a file of answers or boxes, and write the run to the folder `out`. `volgrid score` has the same options.

    `progress` is called with (done, total) while the judge works.
    """
    given = {"answers": answers, "truth": truth, "review": review, "step_labels": step_labels, "prompts": prompts}
    inputs, out = {role: Path(path) for role, path in given.items() if path is not None}, Path(out)
    chosen = choose_suite([inputs[role] for role in ("answers", "truth") if role in inputs], suite)
    refuse_unused(
        chosen, dialect=dialect, image_size=image_size, store=store, by_label=by_label, volume=volume, gap=gap
    )
    refuse_unused(chosen, judge=judge, text=text, bert_model=bert_model, step_labels=step_labels)
    if image_size is not None:
        checked_size(image_size, DIALECTS["tags"])
    asked, protocol = asked_with(inputs["answers"]), checked_protocol(protocol)
    dialect = dialect or (asked.get("dialect") if protocol != PUBLISHED else None)
    request = Request(
        answers=inputs["answers"],
        truth=inputs.get("truth"),
        protocol=protocol,
        dialect=None if dialect is None else get_dialect(dialect),
        image_size=image_size,
        store=None if store is None else str(store),
        model=model,
        by_label=by_label,
        volume=volume,
        gap=gap,
        by=tuple(map(column_name, by)),
        resample_by=resample_by and column_name(resample_by),
        judge=Judge(judge, out / JUDGE_AUDIT, progress) if judge else None,
        wording=Wording.load(chosen.prompts, prompts),
        text=text,
        bert_model=bert_model,
        step_labels=inputs.get("step_labels"),
        asked=asked,
    )
    return _run(chosen, request, inputs, out, cluster)


def _run(suite: Suite, request: Request, inputs: dict[str, Path], out: Path, cluster: str | None) -> Run:
    with (
        writing_run(out, list(inputs.values())) as writer,
        ThreadPoolExecutor(1) as hasher,
        executor(cluster) if cluster else ThreadPoolExecutor(_LOCAL_JOBS) as pool,
    ):
        hashes = {role: hasher.submit(describe_input, path) for role, path in inputs.items()}
        reviews = read_reviews(out, inputs.get("review"))
        grading = suite.grade(request, writer.scratch)
        counts, tally = Counter(verdicts_on_other_answers=len(reviews)), None
        for batch in _in_order(pool, grading.jobs, _CLUSTER_JOBS if cluster else _LOCAL_JOBS):
            items = batch.items
            counts.update(batch.counts)
            if reviews or grading.finish:
                items = with_reviews(items, reviews)
                counts["verdicts_on_other_answers"] -= items["person_correct"].count()
            items = grading.finish(items, counts) if grading.finish else items
            _check_columns(request, items)
            writer.add(items, batch.boxes)
            if tally and batch.tally:
                tally.add(batch.tally)
            tally = tally or batch.tally
        if not writer.count:
            raise InputError(f"{request.answers}: there is nothing to score. Check that this is the right file.")
        written = writer.close_items()
        summary = {"suite": suite.name, "items": writer.count} | common_summary(
            request, grading, written, tally, counts
        )
        suite.summarise(request, written, summary)
        summary["inputs"] = {role: digest.result() for role, digest in hashes.items()}
        return writer.commit(summary, suite.worksheets(written))


def _in_order(pool: Executor, jobs: Iterable[Callable[[], Batch]], most: int) -> Iterator[Batch]:
    running: deque[Future[Batch]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _check_columns(request: Request, items: pl.DataFrame) -> None:
    for column in request.grouped_by:
        if column not in items.columns or items[column].dtype.is_nested():
            known = ", ".join(items.select(pl.col(pl.String)).columns)
            raise InputError(f"The items have no column {column!r} to group by. Choose from: {known}.")
