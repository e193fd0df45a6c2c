"""The item table."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import polars as pl

from volgrid.errors import InputError
from volgrid.formats.cells import Table
from volgrid.formats.tables import read_table
from volgrid.scoring.answer_tables import ID_ALIASES
from volgrid.suites.sparc_rad.normalising import normalised, opposed
from volgrid.suites.sparc_rad.verdicts import is_relation

TAGS = ("modality", "anatomy", "reasoning_type")
_ALIASES = (
    ID_ALIASES
    | dict.fromkeys(("answer", "reference_answer"), "reference")
    | dict.fromkeys(("image_path", "path", "file"), "image")
    | {"accepted_synonyms": "synonyms", "reasoning": "reasoning_type"}
)
_MODALITIES = {"ct": "CT", "mr": "MRI", "mri": "MRI"} | dict.fromkeys(("xray", "x-ray", "x ray", "radiograph"), "X-ray")


class SparcRadItem(msgspec.Struct, frozen=True):
    item_id: str
    question: str
    image: str | None = None
    key: str | None = None
    slice: int | None = None
    plane: str | None = None
    window: str = "volume"


def read_items(path: Path, extra: Sequence[str]) -> pl.DataFrame:
    """`accepted` lists the reference and then the synonyms, normalised."""
    table = read_table(path, ["item_id", "question", "reference"], _ALIASES)
    present = [name for name in (*SparcRadItem.__struct_fields__, *extra) if table.has(name)]
    optional = dict.fromkeys([*TAGS, *present])
    items = (
        pl.DataFrame(table.text(name, optional=True) for name in optional)
        .with_columns(table.ids("item_id"), table.text("question"), table.text("reference"), table.lists("synonyms"))
        .with_columns(pl.col(TAGS).str.to_lowercase())
        .with_columns(pl.col("modality").replace(_MODALITIES))
    )
    texts = items.select(text=pl.concat_list("reference", pl.col("synonyms").fill_null([])))
    # Each distinct text is normalised once, and the results are gathered back into lists.
    distinct = texts.explode("text").unique().with_columns(accepted=normalised(pl.col("text")))
    rows = texts.with_row_index().explode("text").join(distinct, on="text", maintain_order="left")
    items = items.with_columns(rows.group_by("index", maintain_order=True).agg("accepted")["accepted"])
    _refuse_opposites(items, table)
    return items


def _refuse_opposites(items: pl.DataFrame, table: Table) -> None:
    pairs = (
        items.with_row_index()
        .filter(pl.col("accepted").list.len() > 1, ~is_relation())
        .select("index", "accepted", first=pl.col("accepted").list.first())
        .explode("accepted")
        .unique(["first", "accepted"], keep="first", maintain_order=True)
    )
    clash = pairs.filter(opposed(pl.col("first"), pl.col("accepted")).is_not_null())
    if len(clash):
        row, synonym, reference = clash.row(0)
        raise InputError(f"{table.place(row)}: the synonym {synonym!r} is the opposite of {reference!r}. Remove it.")
