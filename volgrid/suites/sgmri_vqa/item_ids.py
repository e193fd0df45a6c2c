"""What the benchmark's ids say of an item, such as `brain_image_qa_file_brain_1_slice_5_0`, and its repeated items."""

import re

import polars as pl

from volgrid.asking.questions.prompting import VisibleQuestion

REPEAT = "Locate the bounding box"
"""The benchmark drops the localization questions that begin so. One with a `key` is not one of the benchmark's."""

_VOLUME_IN_ID = r"^.*?_qa_(.+?)(?:_(?:slice|s)_?\d+)?_q?\d+$"
_SLICE_IN_ID = r"_(?:slice|s)_?(\d+)_q?\d+$"
_VOLUME_LEVEL = "_video_"


def volume_in(item_id: str) -> str:
    match = re.search(_VOLUME_IN_ID, item_id)
    return match[1] if match else item_id


def slice_in(item_id: str) -> int | None:
    match = re.search(_SLICE_IN_ID, item_id)
    return int(match[1]) if match else None


def is_volume_level(item_id: str) -> bool:
    return _VOLUME_LEVEL in item_id


def with_id_columns(items: pl.DataFrame) -> pl.DataFrame:
    """Fills an item's `volume_id`, `slice_num` and `level` from its id, where the file does not give them."""
    item_id = pl.col("item_id")
    return items.with_columns(
        volume_id=pl.coalesce("volume_id", item_id.str.extract(_VOLUME_IN_ID), item_id),
        slice_num=pl.coalesce("slice_num", item_id.str.extract(_SLICE_IN_ID).cast(pl.Int64, strict=False)),
        level=pl.coalesce("level", pl.when(item_id.str.contains(_VOLUME_LEVEL)).then(pl.lit("volume"))),
    )


def is_repeat(item: VisibleQuestion) -> bool:
    return item.task == "localization" and not item.key and (item.question or "").startswith(REPEAT)


def are_repeats(items: pl.DataFrame) -> pl.Series:
    repeats = (items["task"] == "localization") & items["key"].is_null() & items["question"].str.starts_with(REPEAT)
    return repeats.fill_null(False)
