"""The item table and the prediction files. A chain's step is a row of its own, named `case#step`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.cells import Table
from volgrid.formats.tables import from_records, read_table
from volgrid.scoring.answer_tables import ID_ALIASES, reported_status
from volgrid.suites.braintrace.rubric import Chain, Rubric
from volgrid.suites.braintrace.visible import ChainStep

CLOSED, OPEN, CHAIN = "closed_form", "open_ended", "chain"
_TEXTS = ("track", "subset", "template", "sub_category", "level", "question", "patient_id_anon")
_SHOWN_LISTS = (
    "shown_tp_labels", "shown_relative_days_from_first_tp", "chain_anchor_tp_indices", "study_uids",
    "input_modalities", "input_planes", "image_relpaths",
)  # fmt: skip
_CLOSED_FIELDS = ("raw_output", "output", "response", "text", "completion")
_OPEN_FIELDS = ("raw_output", "answer", "answer_text")
_STEP_FIELDS = (*_OPEN_FIELDS, "response")
_ANY_FIELD = (*_CLOSED_FIELDS, "answer", "answer_text", "model_output")


def _table(path: Path) -> tuple[Table, pl.DataFrame]:
    table = read_table(path, ["item_id", "answer_type"], ID_ALIASES)
    kinds = table.text("answer_type").str.to_lowercase().str.replace_all(r"[\s-]", "_").replace("case_reasoning", CHAIN)
    if len(odd := (~kinds.is_in([CLOSED, OPEN, CHAIN])).arg_true()):
        raise InputError(f"{table.place(odd[0])}: answer_type {kinds[odd[0]]!r} is not {CLOSED}, {OPEN} or {CHAIN}.")
    columns = [table.ids("item_id"), kinds, table.lists("options"), table.verbatim("chain_steps")]
    return table, pl.DataFrame([*columns, *(table.text(name, optional=True) for name in _TEXTS)])


def read_items(path: Path, extra: Sequence[str]) -> pl.DataFrame:
    table, items = _table(path)
    items = items.with_columns(table.verbatim("rubric_json"), reference=table.verbatim("gt_value"))
    if len(lacking := ((items["answer_type"] == CLOSED) & items["reference"].is_null()).arg_true()):
        raise InputError(
            f"{table.place(lacking[0])}: a closed-form item has no gt_value. Give the right option's text."
        )
    return items.with_columns(
        table.text(name, optional=True) for name in extra if table.has(name) and name not in items
    )


def asked_rows(path: Path) -> pl.DataFrame:
    table, items = _table(path)
    steps = [_steps(item, text, path) if text else [] for item, text in items.select("item_id", "chain_steps").rows()]
    return items.with_columns(
        *(table.lists(name, keep_nulls=name.startswith("shown_rel")) for name in _SHOWN_LISTS),
        *(table.text(name, optional=True) for name in ("slice_selection_rule", "volume_relpath")),
        chain_steps=pl.Series(steps, dtype=pl.Object),
    )


def scored_rows(items: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Each open item and each step with its own checked rubric, and its reference."""
    judged: list[tuple[Any, ...]] = []
    for item in items.filter(pl.col("answer_type") != CLOSED).iter_rows(named=True):
        name = item["item_id"]
        text = item["rubric_json"] or "{}"
        steps = _decoded(name, "rubric_json", text, Chain, path).step_ground_truth or []
        if item["answer_type"] == OPEN:
            rubric = steps[0] if steps else _decoded(name, "rubric_json", text, Rubric, path)
            judged.append((name, None, item["question"], rubric))
            continue
        rubrics = {one.step_id: one for one in steps}
        for step in _steps(name, item["chain_steps"], path):
            if step.step_id not in rubrics:
                raise InputError(f"{path}, item {name!r}: rubric_json has no step {step.step_id!r}. Add its rubric.")
            judged.append((name, step.step_id, step.question, rubrics[step.step_id]))
    rows = [(*head, rubric.reference_answer, msgspec.json.encode(rubric).decode()) for *head, rubric in judged]
    names = ["item_id", "step_id", "own_question", "own_reference", "own_rubric"]
    own = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    return (
        items.join(own, on="item_id", how="left", maintain_order="left_right")
        .with_columns(
            item_id=_step_name(),
            case_id=pl.when(pl.col("step_id").is_not_null()).then("item_id"),
            question=pl.coalesce("own_question", "question"),
            reference=pl.coalesce("own_reference", "reference"),
            rubric_json="own_rubric",
        )
        .drop("chain_steps", *names[2:])
    )


def _step_name() -> pl.Expr:
    return pl.concat_str("item_id", "step_id", separator="#", ignore_nulls=True)


def _steps(item_id: str, text: str | None, path: Path) -> list[ChainStep]:
    steps = _decoded(item_id, "chain_steps", text, list[ChainStep], path)
    if len({step.step_id for step in steps}) < len(steps):
        raise InputError(f"{path}, item {item_id!r}: two of its chain_steps have one step_id. Give each its own.")
    return steps


def _decoded(item_id: str, column: str, text: str | None, kind: Any, path: Path) -> Any:
    try:
        return records.loads((text or "null").encode(), kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, item {item_id!r}: {column} cannot be used ({error}). Correct that item.") from error


def read_predictions(path: Path, items: pl.DataFrame, published: bool, counts: Counter[str]) -> pl.DataFrame:
    """Each answer's text, from the fields that the protocol reads for its kind of item."""
    table = _folder(path, counts) if path.is_dir() else read_table(path, ["item_id"], ID_ALIASES)
    if not any(map(table.has, (*_ANY_FIELD, "steps"))):
        raise InputError(f"{path}: no column 'raw_output' (found: {', '.join(table.frame.columns)}). Give the answers.")
    ids, asked = table.text("item_id"), table.has("request", "settings")
    is_open = ids.is_in(items.filter(answer_type=OPEN)["item_id"].implode())
    output = table.first(_CLOSED_FIELDS if published else _ANY_FIELD)
    if published and not asked:
        counts["open_answers_in_a_field_that_the_protocol_ignores"] = int(
            (is_open & output.is_not_null() & table.first(_OPEN_FIELDS).is_null()).sum()
        )
        output = table.first(_OPEN_FIELDS).zip_with(is_open, output)
    failed = table.text("api_error", optional=True).is_not_null() & output.is_null()
    finish = "api_finish_reason" if table.has("api_finish_reason") else "finish_reason"
    answers = pl.DataFrame({"item_id": ids, "output": output, "steps": table.verbatim("steps")}).with_columns(
        reported=reported_status(table, output, finish).set(failed, Status.REQUEST_FAILED.value),
        model=table.text("api_model" if table.has("api_model") else "model", optional=True),
        evidence=table.text("evidence", optional=True),
        step_id=table.text("step_id", optional=True).set(is_open, None),
    )
    answers = answers.with_columns(item_id=_step_name()).drop("step_id")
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

    def texts(item_id: str, steps: str | None) -> dict[str, str | None]:
        entries = _decoded(item_id, "steps", steps or "[]", list[dict[str, Any]], path)
        return {
            str(one.get("step_id")): next((str(one[name]) for name in fields if one.get(name)), None) for one in entries
        }

    for row in (is_open & answers["steps"].is_not_null()).arg_true():
        given = texts(answers["item_id"][row], answers["steps"][row])
        answers[row, "output"] = given.get("step_1") or given.get("step_0") or answers["output"][row]
    cases = dict(items.drop_nulls("case_id").group_by("case_id").agg("step_id").rows())
    if not cases:
        return answers.drop("steps")
    is_case = answers["item_id"].is_in(list(cases))
    whole = answers.filter(is_case).unique("item_id", keep="last")
    counts["repeated_ids"] += int(is_case.sum()) - len(whole)
    rows = [
        case | {"item_id": f"{case['item_id']}#{step}", "output": given.get(step)}
        for case in whole.iter_rows(named=True)
        for given in [texts(case["item_id"], case["steps"])]
        for step in cases[case["item_id"]]
    ]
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
