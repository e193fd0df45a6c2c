"""Plain answers: a table of `item_id` and `output`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.answers import Status
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.cells import Table
from volgrid.formats.tables import stream_table

ID_ALIASES = {"sample_id": "item_id", "item": "item_id", "id": "item_id"}
ANSWER_ALIASES = ID_ALIASES | dict.fromkeys(("model_output", "raw_output", "response", "completion"), "output")
_CUT_OFF_FINISHES = ("length", "max_tokens", "repetition")
_REFUSED_FINISHES = (
    "content_filter", "refusal", "safety", "image_safety", "prohibited_content", "recitation", "blocklist", "spii",
)  # fmt: skip
_FINISHES = dict.fromkeys(_CUT_OFF_FINISHES, Status.CUT_OFF.value) | dict.fromkeys(
    _REFUSED_FINISHES, Status.REFUSED.value
)


def stream_answers(path: Path) -> Iterator[Table]:
    return stream_table(path, ["item_id", "output"], ANSWER_ALIASES)


def asked_with(path: Path) -> dict[str, Any]:
    """The settings that `volgrid ask` recorded in a file of answers; empty for any other file."""
    if records.suffix(path) != ".jsonl" or path.is_dir():
        return {}
    with records.opened(path) as file, suppress(ValueError, RecursionError):
        return msgspec.json.decode(file.readline(), type=_AskedWith).settings
    return {}


class _AskedWith(msgspec.Struct):
    request: str
    settings: dict[str, Any]


def answer_frame(table: Table, *, whole: bool = False) -> pl.DataFrame:
    """`item_id`, `output`, `line`, the `view` shown, and the status that the server `reported`, if any.

    `whole` adds the `model` and the `evidence` that it was shown.
    """
    output = table.verbatim("output")
    columns = {
        "item_id": table.text("item_id"),
        "output": output,
        "line": table.lines,
        "view": table.text("view", optional=True),
        "reported": reported_status(table, output),
    }
    if whole:
        columns["model"] = table.text("model", optional=True)
        columns["evidence"] = table.text("evidence", optional=True)
    return pl.DataFrame(columns)


def reported_status(table: Table, output: pl.Series, finish_column: str = "finish_reason") -> pl.Series:
    finish = table.text(finish_column, optional=True).str.to_lowercase().str.replace(":.*", "")  # a cause may follow
    failed = table.text("error", optional=True).is_not_null() & (output.fill_null("") == "")
    statuses = finish.replace_strict(_FINISHES, default=None, return_dtype=pl.String)
    return statuses.set(failed, str(Status.REQUEST_FAILED))


def answering_model(table: Table) -> str | None:
    if not len(table):
        return None
    names = table.text("model", optional=True).drop_nulls()
    return names[0] if len(names) else None


def refuse_repeated_items(items: pl.LazyFrame, path: Path, unit: str) -> None:
    """As `refuse_repeats`. Hashes are compared first, so that millions of ids are never in memory at once."""
    hashed = pl.col("item_id").hash()
    hashes = items.select(hashed).collect(engine="streaming").to_series().sort()
    suspects = hashes.filter(hashes == hashes.shift(1))
    if len(suspects):
        rows = items.select("item_id", "line").filter(hashed.is_in(suspects.head(100).implode()))
        refuse_repeats(rows.collect(), path, unit)


def refuse_repeats(frame: pl.DataFrame, path: Path, unit: str) -> None:
    """Raise if two rows of `item_id` and `line` have one id."""
    again = frame.filter(~pl.col("item_id").is_first_distinct())
    if len(again):
        item, line = again.select("item_id", "line").row(0)
        first_line = frame.filter(item_id=item)["line"][0]
        raise InputError(
            f"{path}, {unit} {line}: the id {item[:80]!r} repeats {unit} {first_line}. "
            f"Keep one answer for each item, or give each its own id ({len(again):,} repeated in all)."
        )
