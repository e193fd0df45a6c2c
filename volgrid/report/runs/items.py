"""A run's items in memory, with the score that each is listed by."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.formats.scans.volume import ReadOptions
from volgrid.metrics.scores import Score
from volgrid.runs import Run
from volgrid.runs.reviews import Review, answer_mark
from volgrid.runs.run import BOXES, labels_of
from volgrid.suite_registry import suite_named


class ItemTables(NamedTuple):
    """Each box has the `row` of its item."""

    items: pl.DataFrame
    boxes: pl.DataFrame | None


class RunItems:
    """All of a run's items, or those in `tables`. It is a snapshot, so scoring into the folder does not change it.

    `score` is the value that each item is listed by, `scored_by` the name of that score, and `merit` the same value
    signed so that lower is worse.
    """

    def __init__(self, run: Run, name: str, tables: ItemTables | None = None) -> None:
        if tables is None:
            tables = ItemTables(run.items, run.read(BOXES) if BOXES in run.summary["files"] else None)
        self.run = run
        self.name = name
        self.summary = run.summary
        self.table, self.boxes = tables
        self.suite = suite_named(run.summary["suite"])

        owners = np.empty(0, int) if self.boxes is None else self.boxes["row"].to_numpy()
        self._box_order = np.argsort(owners, kind="stable")  # sorting the table itself would hold it twice
        self._box_edges = np.concatenate([[0], np.bincount(owners, minlength=len(self)).cumsum()])

        listed_by = [name for name in self.suite.listed_by if name in self.table and self.table[name].count()]
        self.labels = {name: Score.named(name) for name in listed_by} | labels_of(run.summary)
        self.score_names = [name for name in dict.fromkeys((*run.summary["scores"], *listed_by)) if name in self.table]
        preferred = dict.fromkeys((*self.suite.listed_by, *run.summary["headline"], *self.score_names))
        self._ranking_scores = [name for name in preferred if name in self.score_names]
        self.score, self.scored_by = _first_score(self.table, self._ranking_scores)
        self.merit = self.score.to_numpy()
        if self._ranking_scores and self.labels[self._ranking_scores[0]].lower_is_better:
            self.merit = -self.merit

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

    @property
    def is_partial(self) -> bool:
        """Whether the run has other items too."""
        return len(self) < self.summary["items"]

    @property
    def has_mask_labels(self) -> bool:
        return self.suite.shows_masks and "label" in self.table

    @property
    def box_counts(self) -> NDArray[np.int64]:
        return np.diff(self._box_edges)

    def only(self, chosen: pl.Series) -> "RunItems":
        """The rows for which `chosen` is true, numbered anew."""
        boxes = self.boxes
        if boxes is not None:
            boxes = boxes.filter(chosen.gather(boxes["row"]))
            new_rows = chosen.cast(pl.Int64).cum_sum() - 1
            boxes = boxes.with_columns(row=new_rows.gather(boxes["row"]).cast(boxes["row"].dtype))
        return RunItems(self.run, self.name, ItemTables(self.table.filter(chosen), boxes))

    def is_ranked(self) -> pl.Series:
        """Which items can be the worst or the best. With boxes or labels, those that have the first score."""
        if self.boxes is not None or self.has_mask_labels:
            return self.scored_by.is_in(self._ranking_scores[:1])
        return self.scored_by.is_in(self._ranking_scores)

    def worst_by_label(self) -> list[int]:
        """In a run of masks, each label's worst row, with the lowest first. One that both masks lack has no score."""
        if not self.has_mask_labels:
            return []
        ranked = self.table.select("label", merit=pl.Series(self.merit)).with_row_index()
        ranked = ranked.filter(self.is_ranked()).sort("merit", "index")
        return ranked.unique("label", keep="first", maintain_order=True)["index"].to_list()

    def boxes_of(self, row: int) -> pl.DataFrame:
        if self.boxes is None:
            return pl.DataFrame()
        places = self._box_order[self._box_edges[row] : self._box_edges[row + 1]]
        if not len(places):
            return self.boxes.clear()
        first, last = places[0], places[-1]
        return self.boxes[first : last + 1][places - first]  # polars would join the whole table's chunks to gather


def _first_score(table: pl.DataFrame, names: Sequence[str]) -> tuple[pl.Series, pl.Series]:
    """For each item, the value and the name of the first of those scores that it has."""
    values = [pl.col(name).cast(pl.Float64) for name in names]
    present = [pl.when(pl.col(name).is_not_null()).then(pl.lit(name)) for name in names]
    found = table.with_columns(
        _value=pl.coalesce(*values, pl.lit(None, pl.Float64)),
        _name=pl.coalesce(*present, pl.lit(None, pl.String)),
    )
    return found["_value"], found["_name"]
