"""A-Score of the closed question types. Each protocol gives the items' `score`, and whether the answer is `readable`.

A set of letters is a bit mask, with A as 1.
"""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

from volgrid.asking.questions.records import option_texts
from volgrid.scoring.questions.closed import mark_closed

_MARK = {"score": pl.Float64, "readable": pl.Boolean}
_STATED_YES_NO = re.compile(r"(?:my|the) answer is[:\s*]*(yes|no)")
_STATED_NUMBER = re.compile(r"therefore,? the final answer is:[\s*]*(\d+)")
_WORDED, _SINGLE = pl.col("qa_type") == "closed_ended", pl.col("qa_type") == "single_choice"
_RIGHT, _CHOSEN = pl.col("right"), pl.col("chosen")
_SET_F1 = (
    2 * (_RIGHT & _CHOSEN).bitwise_count_ones() / (_RIGHT.bitwise_count_ones() + _CHOSEN.bitwise_count_ones()).clip(1)
)


def corrected(items: pl.DataFrame) -> pl.DataFrame:
    def mark(kind: str, task: str, reference: str, text: str, choices: str | None, question: str | None) -> Any:
        return mark_closed(
            kind, task, reference, text, option_texts(choices.split("\0") if choices else None, question)
        )

    items = items.with_columns(
        pl.when(~_WORDED).then(pl.col("choices").list.join("\0")),
        pl.when(~_WORDED & pl.col("choices").is_null()).then("question"),
    )
    return _by_row(items, pl.lit(True), ("qa_type", "task", "reference", "text", "choices", "question"), mark).select(
        *_MARK
    )


def published(items: pl.DataFrame) -> pl.DataFrame:
    """The benchmark's own rules, faults included."""
    final = conclusion(pl.when(pl.col("level") == "volume").then("text"))
    leading = pl.when(_WORDED).then(final.str.extract(r"(?i)^(yes|no)\b")).otherwise(final.str.extract(r"^([A-D])\b"))
    items = items.with_columns(text=pl.coalesce(leading, final, "text"))
    worded = _by_row(items, _WORDED, ("reference", "text"), _published_words)
    items = items.with_columns(right=_letters_named(items, "reference"), chosen=_letters_named(items, "text"))
    first_agrees = (_RIGHT > 0) & ((_RIGHT & -_RIGHT) == (_CHOSEN & -_CHOSEN))
    return _either(items, worded, pl.when(_SINGLE).then(first_agrees).otherwise(_SET_F1), _CHOSEN > 0)


def conclusion(text: pl.Expr) -> pl.Expr:
    """The rest of the line after the final-answer phrase, or null."""
    stated = text.str.extract(r"[Tt]herefore,? the final answer is:([^\n]*)")
    return stated.str.strip_chars().str.strip_chars_end(".*").str.strip_chars("* ")


def _either(items: pl.DataFrame, worded: pl.DataFrame, score: pl.Expr, readable: pl.Expr) -> pl.DataFrame:
    return items.select(
        score=pl.when(_WORDED).then(worded["score"]).otherwise(score),
        readable=pl.when(_WORDED).then(worded["readable"]).otherwise(readable),
    )


def _by_row(items: pl.DataFrame, where: pl.Expr, columns: tuple[str, ...], read: Callable[..., Any]) -> pl.DataFrame:
    """`read` of each distinct row of the `columns`, where `where` holds; null elsewhere."""
    distinct = items.filter(where).select(columns).unique()
    found = distinct.hstack(pl.DataFrame([read(*row) for row in distinct.rows()], _MARK, orient="row"))
    return items.select(columns).join(found, on=columns, how="left", maintain_order="left", nulls_equal=True)


def _letters_named(items: pl.DataFrame, column: str) -> pl.Series:
    texts = items.select(
        pl.when(~_WORDED).then(column).str.replace_all(r"It is not \([A-D]\)[^.]*\.", "").str.to_uppercase()
    ).to_series()

    def mask(among: pl.Series, pattern: str) -> pl.Series:
        return pl.select(
            pl.sum_horizontal(
                among.str.contains(pattern.format(letter)).cast(pl.Int64) * (1 << at)
                for at, letter in enumerate("ABCD")
            )
        ).to_series()

    wrapped = mask(texts, r"\({}\)")
    return wrapped + mask(texts.set(wrapped > 0, None), r"\b{}\b")


def _published_words(reference: str, text: str) -> tuple[float, bool]:
    reference, text = reference.lower().strip(), text.lower().strip()
    wanted, given = _yes_no(reference), _yes_no(text)
    if wanted is None or given is None:
        wanted, given = _number(reference), _number(text)
    return float(wanted is not None and wanted == given), wanted is not None and given is not None


def _yes_no(text: str) -> str | None:
    first = "".join(text.split(maxsplit=1)[:1]).strip(".,!;:")
    if first in ("yes", "y", "no", "n"):
        return first[0]
    if stated := _STATED_YES_NO.search(text):
        return stated[1][0]
    return None if ("yes" in text) == ("no" in text) else "y" if "yes" in text else "n"


def _number(text: str) -> str | None:
    """As digits without leading zeros, since an answer's number may be too long for `int`."""
    if whole := re.fullmatch(r"\+?(-?)(\d+)", text):
        return whole[1] + whole[2].lstrip("0")
    if numbers := _STATED_NUMBER.findall(text)[:1] or re.findall(r"\b\d+\b", text):
        return numbers[-1].lstrip("0")
    after_no = (part for line in text.split("\n") for part in re.split(r"\bno\b", line, maxsplit=1)[1:])
    if re.search(r"\b(?:none|zero)\b", text) or any(re.search(r"\b(?:abnormal|finding)", part) for part in after_no):
        return ""
    return None
