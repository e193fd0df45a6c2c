"""The item table. A chain's step is a row of its own, named `case#step`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.cells import Table
from volgrid.formats.tables import read_table
from volgrid.scoring.answer_tables import ID_ALIASES
from volgrid.suites.braintrace.rubric import Chain, Rubric
from volgrid.suites.braintrace.visible import ChainStep

CLOSED = "closed_form"
OPEN = "open_ended"
CHAIN = "chain"
_TEXTS = ("track", "subset", "template", "sub_category", "level", "question", "patient_id_anon")
_SHOWN_LISTS = (
    "shown_tp_labels", "shown_relative_days_from_first_tp", "chain_anchor_tp_indices", "study_uids",
    "input_modalities", "input_planes", "image_relpaths",
)  # fmt: skip


def _table(path: Path) -> tuple[Table, pl.DataFrame]:
    table = read_table(path, ["item_id", "answer_type"], ID_ALIASES)
    kinds = table.text("answer_type").str.to_lowercase().str.replace_all(r"[\s-]", "_").replace("case_reasoning", CHAIN)
    odd = (~kinds.is_in([CLOSED, OPEN, CHAIN])).arg_true()
    if len(odd):
        raise InputError(f"{table.place(odd[0])}: answer_type {kinds[odd[0]]!r} is not {CLOSED}, {OPEN} or {CHAIN}.")
    columns = [table.ids("item_id"), kinds, table.lists("options"), table.verbatim("chain_steps")]
    return table, pl.DataFrame([*columns, *(table.text(name, optional=True) for name in _TEXTS)])


def read_items(path: Path, extra: Sequence[str]) -> pl.DataFrame:
    table, items = _table(path)
    items = items.with_columns(table.verbatim("rubric_json"), reference=table.verbatim("gt_value"))
    lacking = ((items["answer_type"] == CLOSED) & items["reference"].is_null()).arg_true()
    if len(lacking):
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
        steps = decoded_cell(name, "rubric_json", text, Chain, path).step_ground_truth or []
        if item["answer_type"] == OPEN:
            rubric = steps[0] if steps else decoded_cell(name, "rubric_json", text, Rubric, path)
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
            item_id=step_name(),
            case_id=pl.when(pl.col("step_id").is_not_null()).then("item_id"),
            question=pl.coalesce("own_question", "question"),
            reference=pl.coalesce("own_reference", "reference"),
            rubric_json="own_rubric",
        )
        .drop("chain_steps", *names[2:])
    )


def step_name() -> pl.Expr:
    return pl.concat_str("item_id", "step_id", separator="#", ignore_nulls=True)


def _steps(item_id: str, text: str | None, path: Path) -> list[ChainStep]:
    steps = decoded_cell(item_id, "chain_steps", text, list[ChainStep], path)
    if len({step.step_id for step in steps}) < len(steps):
        raise InputError(f"{path}, item {item_id!r}: two of its chain_steps have one step_id. Give each its own.")
    return steps


def decoded_cell(item_id: str, column: str, text: str | None, kind: Any, path: Path) -> Any:
    try:
        return records.loads((text or "null").encode(), kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, item {item_id!r}: {column} cannot be used ({error}). Correct that item.") from error
