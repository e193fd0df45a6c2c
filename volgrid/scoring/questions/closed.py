"""A-Score of closed questions. The answer and the reference are both read as a person would."""

from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import NamedTuple

import polars as pl

from volgrid.answers import read_count, read_letters, read_yes_no
from volgrid.asking.questions.records import option_texts

IS_WORDED = pl.col("qa_type") == "closed_ended"
"""Its answer is yes, no or a count, and not an option's letter."""

_LEAST_OPTIONS = 4
_MARK_COLUMNS = {"score": pl.Float64, "readable": pl.Boolean}


class ClosedMark(NamedTuple):
    """The `score` is None if the reference itself cannot be read. `readable` is about the answer."""

    score: float | None
    readable: bool


def mark_closed(qa_type: str, task: str, reference: str, text: str, options: Sequence[str]) -> ClosedMark:
    if qa_type == "closed_ended":
        return _mark_worded(task, reference, text)
    letters = ascii_uppercase[: max(len(options), _LEAST_OPTIONS)]
    right = read_letters(reference, letters, options)
    if not right:
        return ClosedMark(None, readable=True)
    chosen = read_letters(text, letters, options) or frozenset()
    if qa_type == "single_choice":
        return ClosedMark(float(right == chosen), readable=len(chosen) == 1)
    f1 = 2 * len(right & chosen) / (len(right) + len(chosen))
    return ClosedMark(f1, readable=bool(chosen))


def closed_marks(items: pl.DataFrame) -> pl.DataFrame:
    """The `score` and `readable` of each item, from its `text`."""

    def mark(qa_type: str, task: str, reference: str, text: str, choices: str | None, question: str) -> ClosedMark:
        options = option_texts(choices.split("\0") if choices else None, question)
        return mark_closed(qa_type, task, reference, text, options)

    # What a mark does not depend on is blanked, so that more rows are alike and are read once.
    items = items.with_columns(
        choices=pl.when(~IS_WORDED).then(pl.col("choices").list.join("\0")),
        question=pl.when(~IS_WORDED & pl.col("choices").is_null()).then("question"),
    )
    return mark_rows(items, pl.lit(True), ("qa_type", "task", "reference", "text", "choices", "question"), mark)


def mark_rows(
    items: pl.DataFrame, where: pl.Expr, columns: Sequence[str], mark: Callable[..., ClosedMark]
) -> pl.DataFrame:
    """Calls `mark` once for each distinct row of the `columns` where `where` holds, and gives each item its mark."""
    distinct = items.filter(where).select(columns).unique()
    marks = pl.DataFrame([tuple(mark(*row)) for row in distinct.rows()], _MARK_COLUMNS, orient="row")
    marked = items.select(columns).join(
        distinct.hstack(marks), on=columns, how="left", maintain_order="left", nulls_equal=True
    )
    return marked.select(*_MARK_COLUMNS)


def _mark_worded(task: str, reference: str, text: str) -> ClosedMark:
    """The first reader that understands the reference reads the answer too."""
    readers = (read_count, read_yes_no) if task == "counting" else (read_yes_no, read_count)
    for read in readers:
        wanted = read(reference)
        if wanted is not None:
            given = read(text)
            return ClosedMark(float(given == wanted), readable=given is not None)
    return ClosedMark(None, readable=True)
