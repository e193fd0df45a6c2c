"""Case files and submissions."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import polars as pl

from volgrid.errors import InputError
from volgrid.formats.cells import Table
from volgrid.formats.tables import read_table
from volgrid.scoring.answer_tables import reported_status

LETTERS = "ABCDEFGH"
OWN_HINTS = {"own-captions": "captions", "own-summary": "summary"}
"""What the model writes under each ablation, whose name is also that request's `step_id`."""
_ALIASES = {"title": "item_id", "id": "item_id", "source_link": "item_id", "gt_letter": "correct_answer"}
_TAGS = ("icd_chapter", "is_longitudinal")
_IMAGE_COUNTS = ((11, "over 10"), (7, "7–10"), (4, "4–6"), (1, "1–3"))
_HIDDEN = ("imaging_findings", "discussion")
_LETTER_FIELDS = ("prediction", "parsed_answer_letter", "answer_letter", "pred_letter", "model_answer_letter")
_TEXT_FIELDS = ("output", "raw_output", "model_output", "response", "answer")
_EXTRAS = ("prediction_twi", "prediction_discussion", "explanation_steps", "explanation_steps_checks", "evidence")


def open_table(path: Path) -> Table:
    return read_table(path, ["item_id"], _ALIASES)


def image_slots(table: Table) -> list[str]:
    """`image_01` and so on, as far as the file has them."""
    return sorted({match[0] for name in table.frame.columns if (match := re.match(r"image_\d\d(?!\d)", name))})


def per_image(table: Table, field: str) -> pl.Series:
    """A list for each case, with an entry for each slot that is used."""
    entries = [
        pl.when(_used(table, slot)).then(table.text(f"{slot}_{field}", optional=True).fill_null(""))
        for slot in image_slots(table)
    ]
    none = pl.lit(table.nulls())
    return pl.select(pl.concat_list([none, *entries]).list.drop_nulls()).to_series()


def _used(table: Table, slot: str) -> pl.Series:
    named = (
        table.text(f"{slot}_path", optional=True).is_not_null()
        | table.text(f"{slot}_caption", optional=True).is_not_null()
    )
    return named | embedded(table, slot).is_not_null()


def embedded(table: Table, slot: str) -> pl.Series:
    """The bytes of an image that a Parquet file holds itself."""
    column = table.frame.get_column(slot, default=table.nulls())
    if isinstance(column.dtype, pl.Struct) and "bytes" in column.struct.fields:
        column = column.struct["bytes"]
    return column if column.dtype == pl.Binary else table.nulls().cast(pl.Binary)


def options_of(table: Table) -> pl.Series:
    """The texts in the order of their letters."""
    cells = table.frame.get_column("options", default=table.nulls())
    if cells.dtype == pl.String and cells.str.contains(r"^\s*\{").any():
        try:
            cells = cells.str.json_decode(pl.Struct(dict.fromkeys(LETTERS, pl.String)))
        except pl.exceptions.PolarsError:
            table.values("options")
            raise InputError(f"{table.path}: options must map the letters A to E to texts. Correct them.") from None
    if not isinstance(cells.dtype, pl.Struct):
        return table.lists("options")
    texts = [cells.struct[letter].cast(pl.String) for letter in LETTERS if letter in cells.struct.fields]
    while len(texts) > 1 and not texts[-1].count():
        texts.pop()
    gaps = [row for one, after in pairwise(texts) for row in (one.is_null() & after.is_not_null()).arg_true()]
    if gaps or not texts:
        raise InputError(f"{table.place(min(gaps, default=0))}: its options are not lettered A, B, C… Correct them.")
    return pl.select(pl.concat_list(texts).list.drop_nulls().alias("options")).to_series()


def read_cases(table: Table, extra: Sequence[str] = ()) -> pl.DataFrame:
    answer = table.text("correct_answer").str.to_uppercase()
    options = options_of(table)
    at = answer.replace_strict(list(LETTERS), range(len(LETTERS)), default=len(LETTERS), return_dtype=pl.Int64)
    if len(odd := (at >= options.list.len().replace(0, None).fill_null(len(LETTERS))).arg_true()):
        raise InputError(
            f"{table.place(odd[0])}: correct_answer {answer[odd[0]]!r} is not an option's letter. Correct it."
        )
    captions, modalities = per_image(table, "caption"), per_image(table, "modality").list.filter(pl.element() != "")
    cases = pl.DataFrame(table.text(name, optional=True) for name in (*_TAGS, *_HIDDEN))
    cases = cases.with_columns(
        options,
        item_id=table.text("item_id"),
        question=table.text("clinical_history", optional=True),
        correct_answer=answer,
        reference=pl.concat_str(
            pl.lit(answer), pl.lit(options.list.get(at, null_on_oob=True)), separator=") ", ignore_nulls=True
        ),
        captions=captions,
        is_longitudinal=table.flags("is_longitudinal", optional=True).cast(pl.String),
        images=pl.coalesce(pl.when(captions.list.len() >= least).then(pl.lit(name)) for least, name in _IMAGE_COUNTS),
        modalities=modalities.list.n_unique().replace(0, None).cast(pl.String),
    )
    return cases.with_columns(
        table.text(name, optional=True) for name in extra if table.has(name) and name not in cases
    )


def read_submission(table: Table) -> pl.DataFrame:
    """`submitted` says that this is one of the benchmark's own formats."""
    if not any(map(table.has, (*_LETTER_FIELDS, *_TEXT_FIELDS))):
        raise InputError(
            f"{table.path}: no column 'prediction' or 'output'. Give a submission, and the cases as --truth."
        )
    letter, text = table.first(_LETTER_FIELDS), table.first(_TEXT_FIELDS)
    output = letter.fill_null(text)
    answers = pl.DataFrame(table.verbatim(name) for name in _EXTRAS).with_columns(
        item_id=table.text("item_id"),
        output=output,
        reported=reported_status(table, output),
        model=table.text("model", optional=True),
        rationale=table.first(("prediction_rationale", "parsed_explanation")),
        radcliq=pl.Series(table.numbers("radcliq", optional=True), nan_to_null=True),
        submitted=table.has("prediction") or table.has("parsed_answer_letter"),
    )
    return answers.filter(~table.text("step_id", optional=True).is_in(list(OWN_HINTS)).fill_null(False))
