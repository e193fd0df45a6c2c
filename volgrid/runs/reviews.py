"""People's verdicts: those saved by `volgrid review`, and those typed into a table."""

import hashlib
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import polars as pl

from volgrid.errors import InputError
from volgrid.formats.journal import read_journal
from volgrid.formats.tables import read_table

REVIEWS = "reviews.jsonl"
CHANGED = "verdicts_that_changed_a_score"
_ALIASES = {"id": "item_id", "sample_id": "item_id", "verdict": "correct"}
_VERDICT_WORDS = {"correct": "yes", "wrong": "no"}


class Review(msgspec.Struct, omit_defaults=True):
    """`correct` is None to take a verdict back. `answer_mark` ties the verdict to the answer that the person saw."""

    item_id: str
    correct: bool | None
    answer_mark: str | None = None
    error_type: str | None = None
    note: str | None = None
    time: str | None = None


def answer_mark(output: str | None) -> str:
    """Begins with a letter, so that no spreadsheet takes it for a number."""
    return f"m{hashlib.sha256((output or '').encode()).hexdigest()[:12]}"


def answer_marks(outputs: pl.Series) -> list[str]:
    return list(map(cache(answer_mark), outputs.to_list()))


def read_reviews(run: Path, table: Path | None = None) -> dict[str, Review]:
    """Each item's latest verdict saved in the run, or the table's where it has one."""
    reviews = {review.item_id: review for review in read_journal(run / REVIEWS, Review)}
    if table is not None:
        reviews |= _typed_reviews(table)
    return {item: review for item, review in reviews.items() if review.correct is not None}


def _typed_reviews(path: Path) -> dict[str, Review]:
    """A review sheet, or the CSV of a page. That has the scoring's `error_type` beside the person's."""
    table = read_table(path, ["item_id", "correct"], _ALIASES)
    words = table.text("correct", optional=True)
    words = words.str.to_lowercase().replace_strict(_VERDICT_WORDS, default=words).alias("correct")
    verdicts = replace(table, frame=table.frame.with_columns(words)).flags("correct", optional=True)
    error_type = "verdict_error_type" if table.has("verdict_error_type") else "error_type"
    ids, *others = (
        table.text(name, optional=name != "item_id").str.replace(r"^'(\s*[=+\-@])", "$1")  # as `write_csv` protects it
        for name in ("item_id", "answer_mark", error_type, "note")
    )
    reviews: dict[str, Review] = {}
    for row, (item, correct, mark, *rest) in enumerate(zip(ids, verdicts, *others, strict=True)):
        review = Review(item, correct, mark and mark.lower(), *rest)
        if correct is not None and reviews.setdefault(item, review).correct != correct:
            raise InputError(f"{table.place(row)}: {item!r} has the opposite verdict in an earlier row. Keep one.")
    return reviews


def review_sheet(items: pl.DataFrame) -> pl.DataFrame:
    """A table for a person to fill in `correct`, and then give to `volgrid score --review`."""
    marks = pl.Series(answer_marks(items["output"]), dtype=pl.String)
    blank = dict.fromkeys(("correct", "error_type", "note"), pl.lit(None, pl.String))
    return items.select(
        "item_id", "question", "reference", "output", judge_verdict="verdict", **blank, answer_mark=marks
    )


def with_reviews(items: pl.DataFrame, reviews: dict[str, Review]) -> pl.DataFrame:
    """Adds `person_correct`, `person_error_type` and `person_note`. A verdict on another answer does not count."""
    outputs = items["output"] if "output" in items else pl.Series([None] * len(items))
    reviewed = items["item_id"].is_in(list(reviews)) if reviews else pl.repeat(False, len(items), eager=True)
    rows = [
        (item, review.correct, review.error_type, review.note)
        for item, output in zip(items["item_id"].filter(reviewed), outputs.filter(reviewed), strict=True)
        if (review := reviews[item]).answer_mark in (None, answer_mark(output))
    ]
    schema = {
        "item_id": pl.String,
        "person_correct": pl.Boolean,
        "person_error_type": pl.String,
        "person_note": pl.String,
    }
    if not rows:
        return items.with_columns(pl.lit(None, kind).alias(name) for name, kind in list(schema.items())[1:])
    verdicts = pl.DataFrame(rows, schema, orient="row").unique("item_id")
    return items.join(verdicts, on="item_id", how="left", maintain_order="left")


def count_changes(items: pl.DataFrame, otherwise: pl.Expr, counts: Counter[str], where: pl.Expr | bool = True) -> None:
    """Counts the verdicts that differ from what a score would `otherwise` be, among the items `where` it takes one."""
    person = pl.col("person_correct").cast(pl.Float64)
    changed = person.is_not_null() & person.ne_missing(otherwise.cast(pl.Float64)) & where
    counts[CHANGED] += items.select(changed.sum()).item()


def review_notes(given: int, counts: Counter[str]) -> list[str]:
    """What people's verdicts did to a run. A suite that takes them calls `count_changes`."""
    effect = f"{counts[CHANGED]:,} changed an item's score" if CHANGED in counts else "this suite counts no changes"
    stale = counts["verdicts_on_other_answers"]
    ignored = f" {stale:,} were given on other answers, and are not used." * bool(stale)
    return [f"People gave {given:,} {'verdict' if given == 1 else 'verdicts'}; {effect}.{ignored}"] * bool(given)
