"""Steps of marking that suites share, on whole columns."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.answers.closed import read_letter
from volgrid.answers.status import MAX_ANSWER_BYTES, REFUSAL, THINKING, visible

if TYPE_CHECKING:
    from volgrid.chat.judge import Ruling

LETTERS = "ABCDEFGH"
_LABEL = r"(?:(?:[Tt]he )?(?:[Ff]inal |[Cc]orrect )?[Aa]nswer(?: is|:) )?"
_BARE_LETTER = rf"^{_LABEL}(?:\*\*)?([A-H]|\([A-H]\))(?:\*\*)?\.?$"


def with_visible_text(items: pl.DataFrame) -> pl.DataFrame:
    """Adds `text` and `status` as `volgrid.answers.status.visible` gives them. The server's report goes first."""
    output = items["output"].fill_null("")
    text = output.str.strip_chars()
    odd = output.str.contains(f"(?i){THINKING.pattern}") | text.str.starts_with("[ERROR")
    rows = (odd | (output.str.len_bytes() > MAX_ANSWER_BYTES)).arg_true()
    status = pl.select(pl.when(text == "").then(pl.lit(str(Status.NO_ANSWER)))).to_series()
    if len(rows):
        texts, statuses = zip(*map(visible, output.gather(rows)), strict=True)
        text, status = (
            text.scatter(rows, texts),
            status.scatter(rows, pl.Series([one and str(one) for one in statuses], dtype=pl.String)),
        )
    return items.with_columns(text=text, status=pl.coalesce("reported", status))


def unread_status(unread: pl.Expr, *, only_refusals: bool = False) -> pl.Expr:
    """The `status`, with the reason where `unread` holds and none was known."""
    refused = (
        pl.when(unread)
        .then("text")
        .str.contains(r"(?i)\b(?:cannot|can not|can['’]t|won['’]t|will not|decline|able|unable|sorry|ai)\b")
    )
    refused = pl.when(refused).then("text").map_elements(lambda text: bool(REFUSAL.search(text)), pl.Boolean)
    why = (
        pl.when(refused)
        .then(pl.lit(str(Status.REFUSED)))
        .when(unread & (not only_refusals))
        .then(pl.lit(str(Status.UNREADABLE)))
    )
    return pl.coalesce("status", why).alias("status")


def chosen_letters(texts: pl.Series, options: pl.Series) -> pl.Series:
    """`read_letter` of each text, given its list of options."""
    found = evident_letters(texts, options)
    rows = (found.is_null() & (texts != "") & (options.list.len() > 0)).fill_null(False).arg_true()
    rest = map(_read_letter, texts.gather(rows).to_list(), map(tuple, options.gather(rows).to_list()))
    return found.scatter(rows, pl.Series(list(rest), dtype=pl.String)) if len(rows) else found


def evident_letters(texts: pl.Series, options: pl.Series, least: int = 0) -> pl.Series:
    """The letter where a text has one of the commonest forms, found without Python; else null.

    The first `least` letters count even where there are fewer options.
    """
    names = LETTERS[: options.list.len().fill_null(0).to_numpy().max(initial=least)]
    frame = pl.DataFrame({"text": texts, "options": options}).select(
        *(
            pl.col("options").list.get(at, null_on_oob=True).str.to_lowercase().alias(name)
            for at, name in enumerate(names)
        ),
        bare=pl.col("text").str.extract(_BARE_LETTER).str.strip_chars("()"),
        said=pl.col("text").str.to_lowercase().str.strip_suffix("."),
    )
    frame = frame.with_columns(
        prefix=pl.col("said").str.extract(r"^([a-h][.)] |\([a-h]\) )"),
        confusable=pl.any_horizontal(
            False, *(pl.col(name).str.contains(r"^[\W_]*[a-z][\W_]*$") for name in names)
        ).fill_null(False),
    ).with_columns(
        rest=pl.col("said").str.strip_prefix(pl.col("prefix")), prefix=pl.col("prefix").str.strip_chars("(). ")
    )
    spelled = [
        (
            name,
            (pl.col("said") == pl.col(name)) | ((pl.col("prefix") == name.lower()) & (pl.col("rest") == pl.col(name))),
        )
        for name in reversed(names)
    ]
    lone = [
        (name, (pl.col("bare") == name) & (pl.col(name).is_not_null() | (at < least)) & ~pl.col("confusable"))
        for at, name in enumerate(names)
    ]
    guesses = (pl.when(holds).then(pl.lit(name)) for name, holds in (*spelled, *lone))
    return frame.with_columns(found=pl.coalesce(*guesses, pl.lit(None, pl.String)))["found"]


@lru_cache(maxsize=4096)
def _read_letter(text: str, options: tuple[str, ...]) -> str | None:
    return read_letter(text, LETTERS[: len(options)], options)


def spread(
    count: int, rows: Sequence[int] | pl.Series, values: Sequence[object], kind: pl.DataType | type[pl.DataType]
) -> pl.Series:
    """A column of `count` nulls with `values` at `rows`."""
    positions = np.full(count, len(values))
    positions[np.asarray(rows, np.int64)] = np.arange(len(values))
    return pl.Series([*values, None], dtype=kind).gather(positions)


def with_rulings(items: pl.DataFrame, rows: Sequence[int] | pl.Series, rulings: Sequence["Ruling"]) -> pl.DataFrame:
    """Adds the judge's `verdict` as JSON, the `judge_request` that finds its audit record, and any `judge_error`."""
    verdicts = [None if one.verdict is None else msgspec.json.encode(one.verdict).decode() for one in rulings]
    return items.with_columns(
        verdict=spread(len(items), rows, verdicts, pl.String),
        judge_request=spread(len(items), rows, [one.request for one in rulings], pl.String),
        judge_error=spread(len(items), rows, [one.error for one in rulings], pl.String),
    )
