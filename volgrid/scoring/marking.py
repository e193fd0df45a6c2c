"""Steps of marking that suites share, on whole columns."""

from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from volgrid.answers import Status, read_letter
from volgrid.answers.refusals import only_declines
from volgrid.answers.status import MAX_ANSWER_BYTES, REFUSAL, THINKING, visible

if TYPE_CHECKING:
    from volgrid.asking.judge import Judgement

LETTERS = ascii_uppercase
_MAY_REFUSE = r"(?i)\b(?:cannot|can not|can['’]t|won['’]t|will not|decline|able|unable|sorry|ai)\b"


def with_visible_text(items: pl.DataFrame) -> pl.DataFrame:
    """Adds `text` and `status` as `volgrid.answers.status.visible` gives them. The server's report goes first."""
    output = items["output"].fill_null("")
    text = output.str.strip_chars()
    status = pl.select(pl.when(text == "").then(pl.lit(str(Status.NO_ANSWER)))).to_series()
    # Most answers are plain, and only the others are read one by one.
    has_thinking = output.str.contains(f"(?i){THINKING.pattern}")
    is_too_long = output.str.len_bytes() > MAX_ANSWER_BYTES
    rows = (has_thinking | is_too_long | text.str.starts_with("[ERROR")).arg_true()
    if len(rows):
        texts, statuses = zip(*map(visible, output.gather(rows)), strict=True)
        text.scatter(rows, texts)
        status.scatter(rows, pl.Series([str(one) if one else None for one in statuses], dtype=pl.String))
    return items.with_columns(text=text, status=pl.coalesce("reported", status))


def unread_status(unread: pl.Expr) -> pl.Expr:
    """The `status`, with the reason where `unread` holds and none was known."""
    refused = _refused(unread, lambda text: bool(REFUSAL.search(text)))
    unreadable = pl.when(unread).then(pl.lit(str(Status.UNREADABLE)))
    return pl.coalesce("status", refused, unreadable).alias("status")


def open_status(doubted: pl.Expr) -> pl.Expr:
    """The `status` of answers in free text. Of those that are `doubted`, one that only declines is refused."""
    return pl.coalesce("status", _refused(doubted, only_declines)).alias("status")


def _refused(among: pl.Expr, refuses: Callable[[str], bool]) -> pl.Expr:
    """That status for each text that `refuses`, and null for the others."""
    suspect = pl.when(among & pl.col("text").str.contains(_MAY_REFUSE)).then("text")
    return pl.when(suspect.map_elements(refuses, pl.Boolean)).then(pl.lit(str(Status.REFUSED)))


def chosen_letters(texts: pl.Series, options: pl.Series) -> pl.Series:
    """`read_letter` of each text, given its list of options. Each distinct pair is read once."""
    pairs = pl.DataFrame({"text": texts, "options": options.list.join("\0").replace("", None)})
    distinct = pairs.drop_nulls().unique()
    letters = []
    for text, joined in distinct.iter_rows():
        offered = joined.split("\0")
        letters.append(read_letter(text, LETTERS[: len(offered)], offered))
    distinct = distinct.with_columns(letter=pl.Series(letters, dtype=pl.String))
    return pairs.join(distinct, on=pairs.columns, how="left", maintain_order="left")["letter"]


def null_column(count: int, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(dtype=dtype).extend_constant(None, count)


def spread(
    count: int, rows: Sequence[int] | pl.Series, values: Sequence[object], kind: pl.DataType | type[pl.DataType]
) -> pl.Series:
    """A column of `count` nulls with `values` at `rows`."""
    positions = np.full(count, len(values))
    positions[np.asarray(rows, np.int64)] = np.arange(len(values))
    return pl.Series([*values, None], dtype=kind).gather(positions)


def with_judgements(
    items: pl.DataFrame, rows: Sequence[int] | pl.Series, judgements: Sequence["Judgement"]
) -> pl.DataFrame:
    """Adds the judge's `verdict` as JSON, the `judge_request` that finds its audit record, and any `judge_error`."""
    verdicts = [None if one.verdict is None else msgspec.json.encode(one.verdict).decode() for one in judgements]
    return items.with_columns(
        verdict=spread(len(items), rows, verdicts, pl.String),
        judge_request=spread(len(items), rows, [one.request for one in judgements], pl.String),
        judge_error=spread(len(items), rows, [one.error for one in judgements], pl.String),
    )
