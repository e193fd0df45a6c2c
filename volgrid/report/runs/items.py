"""A run's items in memory, with the score that each is listed by."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np
import polars as pl

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions
from volgrid.metrics.scores import Score
from volgrid.runs import Run, open_run
from volgrid.runs.reviews import Review, answer_mark
from volgrid.runs.run import BOXES, SUMMARY, labels_of
from volgrid.suite_registry import suite_named

MOST_ITEMS = 1_000_000
_DRAWN_LABELS = 24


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
    run = open_run(run.path if isinstance(run, Run) else run)
    try:
        msgspec.convert(run.summary, _Summary)
    except msgspec.ValidationError as error:
        raise InputError(f"{run.path / SUMMARY} is damaged: {error}. Run `volgrid score` again.") from None
    declared = suite_named(run.summary["suite"]).labels(run.summary["scores"])  # for a run that holds no labels
    run.summary.setdefault("labels", {name: score._asdict() for name, score in declared.items()})
    return run


def refuse_too_many(runs: Sequence[Run]) -> None:
    if (count := sum(run.summary["items"] for run in runs)) > MOST_ITEMS:
        raise InputError(
            f"{', '.join(str(run.path) for run in runs)}: {count:,} items pass a page's limit of {MOST_ITEMS:,}. "
            "Give fewer runs or score a sample; `volgrid compare` gives the tables for any number."
        )


class RunItems:
    """It is a snapshot, so scoring into the folder again does not change it."""

    def __init__(self, run: Run, name: str) -> None:
        self.name, self.summary, self.table = name, run.summary, run.items
        self.boxes = run.read(BOXES) if BOXES in run.summary["files"] else None
        owners = np.empty(0, int) if self.boxes is None else self.boxes["row"].to_numpy()
        self._box_order = np.argsort(owners, kind="stable")  # sorting the table itself would hold it twice
        self._box_edges = np.concatenate([[0], np.bincount(owners, minlength=len(self)).cumsum()])
        self.suite, self.labels = suite_named(run.summary["suite"]), labels_of(run.summary)
        own = [name for name in self.suite.listed_by if name in self.table and self.table[name].count()]
        self.labels = {name: Score.named(name) for name in own} | self.labels
        self.score_names = [name for name in dict.fromkeys((*run.summary["scores"], *own)) if name in self.table]
        ranked = dict.fromkeys((*self.suite.listed_by, *run.summary["headline"], *self.score_names))
        names = [name for name in ranked if name in self.score_names]
        self.score, self.scored_by = self.table.with_columns(
            _score=pl.coalesce(*(pl.col(name).cast(pl.Float64) for name in names), pl.lit(None, pl.Float64)),
            _by=pl.coalesce(
                *(pl.when(pl.col(name).is_not_null()).then(pl.lit(name)) for name in names), pl.lit(None, pl.String)
            ),
        ).select("_score", "_by")
        self._merit = self.score.to_numpy() * (-1 if names and self.labels[names[0]].lower_is_better else 1)
        self._leading = (
            names[:1] if self.boxes is not None or (self.suite.shows_masks and "label" in self.table) else names
        )

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.table["item_id"].to_list())}

    def rows_of(self, ids: Sequence[str]) -> dict[str, int]:
        """Those of a few ids that the run has, without indexing all the others."""
        rows = self.table["item_id"].is_in(pl.Series(ids, dtype=pl.String).implode()).arg_true()
        return dict(zip(self.table["item_id"].gather(rows), rows, strict=True))

    def mark(self, row: int) -> str:
        return answer_mark(self.table["output"][row] if "output" in self.table else None)

    def standing(self, reviews: Iterable[Review]) -> dict[int, Review]:
        """By row, the latest of each item's reviews, if it was given on this answer."""
        latest = {self.rows[review.item_id]: review for review in reviews if review.item_id in self.rows}
        return {row: review for row, review in latest.items() if review.answer_mark in (None, self.mark(row))}

    @property
    def store(self) -> str | None:
        """For a run of masks, the store that holds them, if they were not scored from files."""
        return self.summary["settings"].get("store") if self.suite.shows_masks else None

    @property
    def read_options(self) -> ReadOptions:
        """For a run of masks, how its files were read."""
        settings = self.summary["settings"]
        return ReadOptions.of(settings.get("spacing"), settings.get("trust"))

    def worst_by_label(self) -> list[int]:
        """In a run of masks, each label's worst row, with the lowest first. One that both masks lack has no score."""
        if not self.suite.shows_masks or "label" not in self.table:
            return []
        ranked = self.table.select("label", merit=pl.Series(self._merit)).with_row_index()
        ranked = ranked.filter(self.scored_by.is_in(self._leading)).sort("merit", "index")
        return ranked.unique("label", keep="first", maintain_order=True)["index"].to_list()

    def boxes_of(self, row: int) -> pl.DataFrame:
        if self.boxes is None:
            return pl.DataFrame()
        places = self._box_order[self._box_edges[row] : self._box_edges[row + 1]]
        first, last = places[[0, -1]] if len(places) else (0, -1)
        return self.boxes[first : last + 1][places - first]  # polars would join the whole table's chunks to gather

    def examples(self, count: int) -> dict[int, str]:
        """Rows, each "worst", "label's worst", "best" or "random". The kinds take turns, so any first few are a mix.

        In a run with boxes, worst and best are among the items that are about boxes, and of two equal scores the
        one with more boxes is the worse. In a run of masks, the worst case of each of the worst labels is an example.
        """
        rng = np.random.default_rng(0)
        scored = rng.permutation(self.scored_by.is_in(self._leading).arg_true().to_numpy())
        drawn = np.diff(self._box_edges)
        ranked = scored[np.lexsort((-drawn[scored], self._merit[scored]))].tolist()
        lower = (len(ranked) + 1) // 2
        values = self._merit
        if (
            ranked and values[ranked[0]] < values[ranked[-1]]
        ):  # neither kind takes an item with the other's extreme score
            ends = [int((values[ranked] == values[ranked[end]]).sum()) for end in (0, -1)]
            lower = min(max(lower, ends[0]), len(ranked) - ends[1])
        elif ranked:  # all have one score
            lower = 0 if self._is_perfect(ranked[0]) else len(ranked)
        worst, best = ranked[:lower][:count], ranked[lower:][::-1][:count]
        drawn_labels = max(count, _DRAWN_LABELS) if count else 0
        of_labels = [row for row in self.worst_by_label()[:drawn_labels] if row not in worst and row not in best]
        others = np.delete(np.arange(len(self)), np.array(worst + of_labels + best, int))
        random = rng.permutation(others)[:count].tolist()
        kinds = {"worst": worst, "label's worst": of_labels, "best": best, "random": random}
        turns = [(turn, row, kind) for kind, rows in kinds.items() for turn, row in enumerate(rows)]
        return {row: kind for _, row, kind in sorted(turns, key=lambda one: one[0])}

    def _is_perfect(self, row: int) -> bool:
        score = self.labels[self.scored_by[row]]
        return bool(self.score[row] == (0 if score.lower_is_better else 1))
