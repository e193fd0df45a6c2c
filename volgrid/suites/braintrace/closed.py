"""Closed-form matching."""

from collections import Counter

import polars as pl

from volgrid.answers import Status
from volgrid.runs.reviews import count_changes
from volgrid.scoring.marking import LETTERS, chosen_letters, unread_status
from volgrid.suites.braintrace.item_table import CLOSED

_SAMPLE = 1_000  # of a published run's items, matched by the corrected rules too
_WRAPPED = r"\(?\[?[A-Ea-e]\]?"


def after_thinking(text: pl.Expr) -> pl.Expr:
    return text.fill_null("").str.replace(r"(?is)^.*</think>", "").str.strip_chars()


def normalised(text: pl.Expr) -> pl.Expr:
    """The benchmark's five steps."""
    return (
        after_thinking(text)
        .str.replace(rf"^{_WRAPPED}\)?\s*\(([^)]+)\)$", "$1")
        .str.replace(r"(?i)^(?:the\s+)?(?:(?:correct|final)\s+)?answer\s*(?:is)?\s*[:-]?\s*", "")
        .str.replace(rf"^{_WRAPPED}[.):-]\s+", "")
        .str.strip_chars()
        .str.strip_chars_end(".")
        .str.strip_chars()
        .str.to_lowercase()
    )


def as_published(items: pl.DataFrame) -> pl.DataFrame:
    """`correct`, and whether the answer is `unread`: neither an option's letter nor its text."""
    output = pl.when(pl.col("status").ne_missing(str(Status.OVER_LIMIT))).then("output")
    letter = after_thinking(output).str.extract(r"^\(?\[?([A-Ea-e])(?:$|[^A-Za-z0-9])").str.to_uppercase()
    found = items.select(
        "options", said=normalised(output), wanted=normalised(pl.col("reference")), at=_position(letter)
    )
    found = found.with_columns(
        pointed=normalised(pl.col("options").list.get(pl.col("at").fill_null(99), null_on_oob=True))
    )
    by_letter = pl.col("at").lt(pl.col("options").list.len()).fill_null(False)
    correct = ((pl.col("said") != "") & (pl.col("said") == pl.col("wanted"))) | (
        by_letter & (pl.col("pointed") == pl.col("wanted"))
    )
    found = found.with_columns(correct=correct, unread=~correct & ~by_letter)
    rows = found["unread"].arg_true()
    named = found[rows].select(pl.col("options").list.eval(normalised(pl.element())).list.contains(pl.col("said")))
    return found.select("correct", unread=found["unread"].scatter(rows, ~named.to_series().fill_null(False)))


def as_corrected(items: pl.DataFrame) -> pl.DataFrame:
    """Without options, the answer's text must be the reference."""
    at = _position(pl.lit(chosen_letters(items["text"], items["options"]))).fill_null(99)
    free = pl.col("options").list.len().fill_null(0) == 0
    said = (
        pl.when(free & (pl.col("text") != "")).then("text").otherwise(pl.col("options").list.get(at, null_on_oob=True))
    )
    found = items.select("reference", said=said).with_columns(unread=pl.col("said").is_null())
    same = found["said"].eq_missing(found["reference"])
    rows = (~same & ~found["unread"]).arg_true()
    alike = found[rows].select(normalised(pl.col("said")) == normalised(pl.col("reference"))).to_series()
    return found.select("unread", correct=same.scatter(rows, alike))


def _position(letter: pl.Expr) -> pl.Expr:
    return letter.cast(pl.Enum(list(LETTERS))).to_physical().cast(pl.Int64)


def mark(items: pl.DataFrame, published: bool, counts: Counter[str]) -> pl.DataFrame:
    """The published protocol leaves an item without a prediction out; the corrected one counts it wrong."""
    scored = (pl.col("answer_type") == CLOSED) & (pl.col("answered") | (not published))
    found = as_published(items) if published else as_corrected(items)
    items = items.with_columns(
        unread_status(scored & found["unread"]),
        correct=pl.when(scored).then(found["correct"]),
    )
    if published and len(sample := items.filter(scored).gather_every(len(items) // _SAMPLE + 1)):
        counts["sampled_correct"] = len(sample)
        counts["differing_correct"] = int((as_corrected(sample)["correct"] != sample["correct"]).sum())
    count_changes(items, pl.col("correct"), counts, scored)
    return items.with_columns(correct=pl.when(scored).then(pl.coalesce("person_correct", "correct")))
