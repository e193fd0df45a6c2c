"""The prediction files. A chain's record becomes a row for each of its steps, as in the item table."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.cells import Table
from volgrid.formats.tables import from_records, read_table
from volgrid.scoring.answer_tables import ID_ALIASES, reported_status
from volgrid.suites.braintrace.item_table import OPEN, decoded_cell, step_name

_CLOSED_FIELDS = ("raw_output", "output", "response", "text", "completion")
_OPEN_FIELDS = ("raw_output", "answer", "answer_text")
_STEP_FIELDS = (*_OPEN_FIELDS, "response")
_ANY_FIELD = (*_CLOSED_FIELDS, "answer", "answer_text", "model_output")


def read_predictions(path: Path, items: pl.DataFrame, published: bool, counts: Counter[str]) -> pl.DataFrame:
    """Each answer's text, from the fields that the protocol reads for its kind of item."""
    table = _folder(path, counts) if path.is_dir() else read_table(path, ["item_id"], ID_ALIASES)
    if not any(map(table.has, (*_ANY_FIELD, "steps"))):
        raise InputError(f"{path}: no column 'raw_output' (found: {', '.join(table.frame.columns)}). Give the answers.")
    ids = table.text("item_id")
    is_from_ask = table.has("request", "settings")
    is_open = ids.is_in(items.filter(answer_type=OPEN)["item_id"].implode())
    output = table.first(_CLOSED_FIELDS if published else _ANY_FIELD)
    if published and not is_from_ask:
        open_output = table.first(_OPEN_FIELDS)
        is_ignored = is_open & output.is_not_null() & open_output.is_null()
        counts["open_answers_in_a_field_that_the_protocol_ignores"] = int(is_ignored.sum())
        output = open_output.zip_with(is_open, output)
    failed = table.text("api_error", optional=True).is_not_null() & output.is_null()
    finish = "api_finish_reason" if table.has("api_finish_reason") else "finish_reason"
    answers = pl.DataFrame({"item_id": ids, "output": output, "steps": table.verbatim("steps")}).with_columns(
        reported=reported_status(table, output, finish).set(failed, Status.REQUEST_FAILED.value),
        model=table.text("api_model" if table.has("api_model") else "model", optional=True),
        evidence=table.text("evidence", optional=True),
        step_id=table.text("step_id", optional=True).set(is_open, None),
    )
    answers = answers.with_columns(item_id=step_name()).drop("step_id")
    return _with_steps(answers, items, is_open, _STEP_FIELDS if published else _ANY_FIELD, path, counts)


def _with_steps(
    answers: pl.DataFrame,
    items: pl.DataFrame,
    is_open: pl.Series,
    fields: Sequence[str],
    path: Path,
    counts: Counter[str],
) -> pl.DataFrame:
    """A chain's record becomes one for each of its steps, with no output where the step is absent."""

    def first_text(entry: dict[str, Any]) -> str | None:
        return next((str(entry[name]) for name in fields if entry.get(name)), None)

    def texts(item_id: str, steps: str | None) -> dict[str, str | None]:
        entries = decoded_cell(item_id, "steps", steps or "[]", list[dict[str, Any]], path)
        return {str(entry.get("step_id")): first_text(entry) for entry in entries}

    for row in (is_open & answers["steps"].is_not_null()).arg_true():
        given = texts(answers["item_id"][row], answers["steps"][row])
        answers[row, "output"] = given.get("step_1") or given.get("step_0") or answers["output"][row]
    cases = dict(items.drop_nulls("case_id").group_by("case_id").agg("step_id").rows())
    if not cases:
        return answers.drop("steps")
    is_case = answers["item_id"].is_in(list(cases))
    whole = answers.filter(is_case).unique("item_id", keep="last")
    counts["repeated_ids"] += int(is_case.sum()) - len(whole)
    rows = []
    for case in whole.iter_rows(named=True):
        given = texts(case["item_id"], case["steps"])
        for step in cases[case["item_id"]]:
            rows.append(case | {"item_id": f"{case['item_id']}#{step}", "output": given.get(step)})
    return pl.concat([answers.filter(~is_case), pl.DataFrame(rows, answers.schema)]).drop("steps")


def _folder(path: Path, counts: Counter[str]) -> Table:
    rows = []
    for file in visible_files(path, "*.json"):
        try:
            record = records.decode(records.read_bytes(file), dict[str, Any], file)
        except InputError:
            counts["unreadable_files"] += 1
        else:
            rows.append(record | {"item_id": record.get("item_id") or file.stem.removesuffix(".output")})
    return from_records(path, rows, np.arange(1, len(rows) + 1), "file")
