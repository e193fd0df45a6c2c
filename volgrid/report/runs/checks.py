"""Whether runs can be shown on a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec

from volgrid.errors import InputError
from volgrid.runs import Run, open_run
from volgrid.runs.run import SUMMARY
from volgrid.suite_registry import suite_named

MOST_ITEMS = 1_000_000


class _Estimate(TypedDict):
    mean: float | None
    low: float | None
    high: float | None
    count: int


class _SummaryTable(TypedDict):
    headings: list[str]
    rows: list[list[str]]


class _Summary(TypedDict):
    model: str
    suite: str
    items: int
    headline: list[str]
    resampled_by: str
    scores: dict[str, _Estimate]
    breakdowns: dict[str, dict[str, dict[str, _Estimate]]]
    statuses: dict[str, int]
    counts: dict[str, int]
    tables: dict[str, _SummaryTable]
    notes: list[str]
    settings: dict[str, Any]
    failures: NotRequired[dict[str, Any]]


def checked_run(run: Run | Path | str) -> Run:
    """A `Run` is opened again, since its folder may have been scored into since."""
    run = open_run(run.path if isinstance(run, Run) else run)
    try:
        msgspec.convert(run.summary, _Summary)
    except msgspec.ValidationError as error:
        raise InputError(f"{run.path / SUMMARY} is damaged: {error}. Run `volgrid score` again.") from None
    declared = suite_named(run.summary["suite"]).labels(run.summary["scores"])  # for a run that holds no labels
    run.summary.setdefault("labels", {name: score._asdict() for name, score in declared.items()})
    return run


def refuse_too_many(runs: Sequence[Run]) -> None:
    count = sum(run.summary["items"] for run in runs)
    if count > MOST_ITEMS:
        raise InputError(
            f"{', '.join(str(run.path) for run in runs)}: {count:,} items pass a page's limit of {MOST_ITEMS:,}. "
            "Give fewer runs or score a sample; `volgrid compare` gives the tables for any number."
        )
