"""Joins a file of plain answers to the questions of another."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.questions.records import as_text
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.heads import field_names
from volgrid.scoring.answer_tables import answer_frame, answering_model, refuse_repeats, stream_answers
from volgrid.scoring.item_ids import as_in_references
from volgrid.scoring.questions.rows import QuestionRows
from volgrid.scoring.suite import Request

SAMPLED_ANSWERS = 2_000
"""How many of a file's answers are looked at first, to infer their dialect."""


def refuse_swapped_files(request: Request, truth: Path) -> None:
    answer_fields = field_names(request.answers)
    if "gt_answer" in answer_fields:
        raise InputError(f"{request.answers} holds its own references. Leave --truth out.")
    if {"task", "question", "answer"} <= answer_fields and "output" in field_names(truth):
        raise InputError(f"{request.answers} holds the questions, and {truth} the answers. Swap them.")


def with_answers(rows: QuestionRows, request: Request) -> tuple[QuestionRows, str]:
    """The questions with their `output` and whether they were `answered`; and the name of the model."""
    tables = list(stream_answers(request.answers))
    answers = pl.concat(map(answer_frame, tables))
    counts = Counter[str]()
    answers = answers.with_columns(as_in_references(answers["item_id"], rows.items["item_id"], request, counts))
    refuse_repeats(answers, request.answers, tables[0].unit)

    unknown = len(answers.join(rows.items, on="item_id", how="anti"))
    if len(answers) and unknown == len(answers):
        raise InputError(f"{request.answers} and {rows.path} have no id in common. Check both files' ids.")
    answers = answers.select("item_id", "output", "reported", "view", answered=True)
    given = rows.items.select("item_id").join(answers, on="item_id", how="left", maintain_order="left")
    items = rows.items.with_columns(
        given["output"],
        given["reported"],
        given["answered"].fill_null(False),
        # The view that the model was shown goes before the question's own.
        view=pl.coalesce(_checked_views(given["view"], request.answers), "view"),
    )
    model = answering_model(tables[0]) or request.file_model
    return rows.with_items(items).with_counts(**counts, unknown_ids=unknown), model


def box_answers(rows: QuestionRows, chunk_rows: int) -> Iterator[list[str | None]]:
    """The answers to localization questions: first from a sample of them all, and then chunk by chunk."""
    sample = rows.items.gather_every(len(rows) // SAMPLED_ANSWERS + 1)
    for items in (sample, *rows.items.iter_slices(chunk_rows)):
        yield items.filter(task="localization")["output"].to_list()


def _checked_views(views: pl.Series, path: Path) -> pl.Series:
    """Each as compact JSON. Many questions share a view, so each distinct one is read once."""
    distinct = views.drop_nulls().unique().to_list()
    compact = [as_text(records.decode(view.encode(), dict[str, Any], path)) for view in distinct]
    return views.replace(distinct, compact) if distinct else views
