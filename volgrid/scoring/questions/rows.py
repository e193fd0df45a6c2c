"""Questions with their answers, as the columns that are graded."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace as replace_fields

from volgrid.asking.questions.records import Choices, Question, ReferenceBox, as_text, choice_list, spelled
from volgrid.formats.tables import column_name, from_records

_TEXTS = ("volume_id", "dataset", "level", "task", "qa_type", "question", "key", "reported")
_JSON_TEXTS = ("reference", "output", "view")
_NUMBERS = {"slice_num": pl.Int64, "image_width": pl.Float64, "image_height": pl.Float64}

ListedBoxes = Sequence[ReferenceBox] | None


@dataclass(frozen=True, slots=True)
class QuestionRows:
    """`items` has a row for each question, and `boxes` its reference boxes.

    An item's `line` is its place in the file at `path`, in the `unit` "line" or "record". `counts` are of things
    that happened in reading them.
    """

    items: pl.DataFrame
    boxes: Sequence[ListedBoxes]
    path: Path
    unit: str = "record"
    counts: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.items)

    def with_items(self, items: pl.DataFrame) -> "QuestionRows":
        return replace(self, items=items)

    def with_counts(self, **counts: int) -> "QuestionRows":
        return replace(self, counts=self.counts + Counter(counts))

    def filter(self, kept: pl.Series) -> "QuestionRows":
        if kept.all():
            return self
        return replace(self, items=self.items.filter(kept), boxes=[self.boxes[row] for row in kept.arg_true()])

    def split(self, size: int) -> list["QuestionRows"]:
        """Into parts of `size` rows. The first has the counts."""
        parts = []
        for start in range(0, len(self), size):
            counts = self.counts if start == 0 else Counter[str]()
            stop = start + size
            parts.append(replace(self, items=self.items[start:stop], boxes=self.boxes[start:stop], counts=counts))
        return parts

    def with_fields(self, names: Sequence[str], records: Sequence[Mapping[str, Any]]) -> "QuestionRows":
        """Adds the fields of these `names` from each question's whole record, as text."""
        wanted = []
        for record in records:
            truth = record.get("ground_truth")
            flat = {**truth, **record} if isinstance(truth, dict) else record
            fields = {column_name(name): value for name, value in flat.items()}
            wanted.append({name: fields.get(name) for name in names})
        table = from_records(self.path, wanted, self.items["line"], self.unit)
        return self.with_items(self.items.with_columns(table.text(name, optional=True) for name in names))


def question_rows(questions: Sequence[Question], path: Path) -> QuestionRows:
    """Not yet answered. Each question has its `sample_id`."""
    columns: dict[str, Sequence[Any]] = {
        "item_id": [one.sample_id for one in questions],
        "choices": [one.choices for one in questions],
        "volume_id": [one.volume_id for one in questions],
        "dataset": [one.domain for one in questions],
        "level": [one.level for one in questions],
        "task": [spelled(one.task) for one in questions],
        "qa_type": [spelled(one.type) for one in questions],
        "question": [one.question for one in questions],
        "key": [one.key for one in questions],
        "reference": [one.answer for one in questions],
        "view": [one.view for one in questions],
        "slice_num": [one.slice_num for one in questions],
        "image_size": [one.image_size for one in questions],
        "named_labels": [one.ground_truth.labels if one.ground_truth else None for one in questions],
    }
    items = item_frame(columns, range(1, len(questions) + 1)).with_columns(_further_columns(questions, path))
    return QuestionRows(items, [_listed_boxes(one) for one in questions], path)


def _further_columns(questions: Sequence[Question], path: Path) -> list[pl.Series]:
    """Those that most files of questions have no use for."""
    columns = []
    if any(one.sentence for one in questions):
        columns.append(pl.Series("sentence", [one.sentence for one in questions], pl.String))
    if any(one.sequences for one in questions):
        columns.append(pl.Series("sequences", [",".join(one.sequences or ()) or None for one in questions], pl.String))
    if any(one.prior for one in questions):
        from volgrid.scoring.questions.later_lesions import later_lesion_scores  # it loads numba

        columns.append(pl.Series("prior", [one.prior for one in questions], pl.String))
        columns.append(pl.Series("days", [one.days for one in questions], pl.Int64))
        columns.append(pl.Series("change", [one.change for one in questions], pl.String))
        columns += later_lesion_scores(questions, path)
    return columns


def item_frame(columns: Mapping[str, Sequence[Any]], lines: Sequence[int]) -> pl.DataFrame:
    """From Python values by column. A column that is not given is null, but `named_labels` is then left out."""

    def series(name: str, dtype: Any, convert: Callable[[Any], Any] | None = None) -> pl.Series:
        values = list(columns.get(name, ()))
        # The two tests spare a loop in Python over most columns.
        if not values or (values[0] is None and values.count(None) == len(values)):
            return pl.Series(name, dtype=dtype).extend_constant(None, len(lines))
        if convert and not set(map(type, values)) <= {str, type(None)}:
            values = list(map(convert, values))
        return pl.Series(name, values, dtype=dtype, strict=False)

    items = pl.DataFrame(
        [
            series("item_id", pl.String),
            series("choices", pl.List(pl.String), _choices_or_none),
            pl.Series("line", np.asarray(lines, np.int64)),
            *(series(name, pl.String) for name in _TEXTS),
            *(series(name, pl.String, as_text) for name in _JSON_TEXTS),
            *(series(name, dtype) for name, dtype in _NUMBERS.items()),
        ]
    )
    if "named_labels" in columns:
        items = items.with_columns(series("named_labels", pl.List(pl.String)))
    sides = series("image_size", pl.List(pl.Float64)).list
    return items.with_columns(
        image_width=pl.coalesce(sides.get(0, null_on_oob=True), "image_width"),
        image_height=pl.coalesce(sides.get(1, null_on_oob=True), "image_height"),
        image_depth=sides.get(2, null_on_oob=True),
    )


def _choices_or_none(choices: Choices) -> list[str] | None:
    return choice_list(choices) or None


def _listed_boxes(question: Question) -> ListedBoxes:
    if question.level == "volume":
        return question.boxes
    # The image's own number is not a frame.
    return [replace_fields(box, frame=None, slice_num=None) for box in question.boxes]
