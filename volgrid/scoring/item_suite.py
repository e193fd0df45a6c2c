"""The common ground of benchmarks whose items are a table, answered one by one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.asking.item_subset import NAMING_COLUMNS, chosen_items
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.turns import Inquiry
from volgrid.errors import InputError
from volgrid.formats.tables import read_table
from volgrid.metrics.scores import Score
from volgrid.scoring.answer_tables import ANSWER_ALIASES, ID_ALIASES, answer_frame
from volgrid.scoring.item_ids import as_in_references
from volgrid.scoring.marking import open_status, with_visible_text
from volgrid.scoring.suite import Batch, Grading, Request, Suite


class ItemSuite(Suite, ABC):
    """Give it a `name`, `fields`, `shown`, `show` and `mark`. See examples/fifth_benchmark.py."""

    fields: Sequence[str]
    """The columns, beside `item_id`, that its item table must have."""
    shown: type[msgspec.Struct]
    """The columns that `show` is given. All others are hidden from it."""
    scores: Mapping[str, Score] | Sequence[str] = ("correct",)
    headline: Sequence[str] = ("correct",)
    breakdowns: Sequence[str] = ()
    resample_by = "item_id"
    takes: Sequence[str] = ("judge", "store", "subset")

    @abstractmethod
    def mark(self, items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
        """The items with their `scores`. Each comes with its `output`, the `text` of it without thinking, a `status`
        that is null if there is something to read, and `person_correct`. `request.protocol` is settled.
        """

    def recognises(self, columns: frozenset[str]) -> bool:
        return columns >= set(self.fields)

    def read_items(self, path: Path, extra: Sequence[str] = ()) -> pl.DataFrame:
        """`item_id` and the other columns, with the `extra` ones that the user groups by. Here all are text."""
        table = read_table(path, ["item_id", *self.fields], ID_ALIASES)
        others = (table.text(name, optional=name not in self.fields) for name in table.frame.columns)
        return pl.DataFrame(others).with_columns(table.ids("item_id"))

    def read_answers(self, request: Request, counts: Counter[str]) -> pl.DataFrame:
        """`item_id`, `output`, the status that the server `reported`, and optionally `model` and `evidence`."""
        return answer_frame(read_table(request.answers, ["item_id", "output"], ANSWER_ALIASES), whole=True)

    def choose_protocol(self, request: Request, answers: pl.DataFrame) -> str:
        if request.protocol == PUBLISHED:
            raise InputError(f"{self.name} has no published scorer, so its rules are volgrid's. Leave --protocol out.")
        return CORRECTED

    def load(self, request: Request, counts: Counter[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The items and the answers."""
        if request.truth is None:
            raise InputError(f"{request.answers} holds no references. Give the {self.name} items with --truth FILE.")
        return self.read_items(request.truth, request.columns_wanted), self.read_answers(request, counts)

    def grade(self, request: Request, scratch: Path) -> Grading:
        counts = Counter[str]()
        items, answers = self.load(request, counts)
        protocol = self.choose_protocol(request, answers)
        model = answers["model"].drop_nulls().first() if "model" in answers else None
        joined = _joined(items, answers.drop("model", "line", "view", strict=False), request, counts)
        joined = chosen_items(joined, request.subset, request.store)
        counts["missing_ids"] += int((~joined["answered"]).sum())
        settled = request.replace(protocol=protocol)
        return Grading(
            protocol,
            str(model or request.file_model),
            [partial(Batch, with_visible_text(joined), counts)],
            self.resample_by if self.resample_by in items else "item_id",
            finish=lambda items, counts: _finished(self.mark(items, settled, counts)),
        )

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        items = self.read_items(inquiry.items, NAMING_COLUMNS if inquiry.subset else ())
        items = chosen_items(items, inquiry.subset, inquiry.store)
        return self.as_shown(items, inquiry.items)

    def as_shown(self, items: pl.DataFrame, path: Path) -> list[Any]:
        columns = [name for name in self.shown.__struct_fields__ if name in items]
        shown = []
        for row in items.select(columns).iter_rows(named=True):
            try:
                given = {name: value for name, value in row.items() if value is not None}
                shown.append(msgspec.convert(given, self.shown, strict=False))
            except msgspec.ValidationError as error:
                raise InputError(f"{path}, item {row['item_id']!r}: {error}. Correct that item.") from error
        return shown


def _joined(items: pl.DataFrame, answers: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
    """Every item, with `answered` and its last answer."""
    answers = answers.with_columns(as_in_references(answers["item_id"], items["item_id"], request, counts))
    latest = answers.unique("item_id", keep="last").with_columns(answered=True)
    items = items.drop([name for name in latest.columns if name != "item_id"], strict=False)
    joined = items.join(latest, on="item_id", how="left", maintain_order="left")
    joined = joined.with_columns(pl.col("answered").fill_null(False))
    found = int(joined["answered"].sum())
    if not found:
        raise InputError(f"{request.answers} and {request.truth} have no id in common. Check both files' ids.")
    counts.update(repeated_ids=len(answers) - len(latest), unknown_ids=len(latest) - found)
    return joined


def _finished(items: pl.DataFrame) -> pl.DataFrame:
    if "text" in items:
        # "I cannot tell" may be the right answer.
        is_right = pl.col("correct").cast(pl.Boolean).fill_null(False) if "correct" in items else pl.lit(False)
        items = items.with_columns(open_status(~is_right))
    return items.with_columns(pl.col("status").fill_null("read")).drop("text", "reported", "answered", strict=False)
