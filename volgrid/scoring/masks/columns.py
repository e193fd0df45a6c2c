"""The columns of a table of mask scores."""

from typing import Any

import polars as pl

from volgrid.metrics.masks.declarations import (
    BY_SIZE,
    DISTANCE_UNIT,
    LESION_COUNTS,
    VOLUMES_ML,
    VOXEL_COUNTS,
    MaskBasis,
    all_mask_scores,
    name_taken,
)
from volgrid.scoring.masks.numbering import CROSSED
from volgrid.scoring.volume_pairs import ABOUT

LABEL: dict[str, Any] = {"label": pl.String, "value": pl.Int64, "values": pl.List(pl.Int64), "ignored": pl.Int64}
COUNTS: dict[str, Any] = dict.fromkeys(LESION_COUNTS, pl.Int64)
HAS_SPACING = pl.col(DISTANCE_UNIT).is_null()
HAS_VOLUME = pl.col("truth_ml").is_not_null()
ANY_OTHER = 0
"""The `value` of a case's row that stands for every label which that case lacks."""


def case_columns() -> dict[str, Any]:
    """Of the rows of one case."""
    declared = all_mask_scores()
    for score in declared:
        if score.name in ("item_id", *ABOUT, *LABEL, CROSSED):
            raise name_taken(score.name)
    measures: list[str] = []
    for basis in MaskBasis:
        if basis is MaskBasis.VOLUMES:
            measures += VOLUMES_ML
        measures += [score.name for score in declared if score.basis is basis]
    return {
        **ABOUT,
        **LABEL,
        **dict.fromkeys(measures, pl.Float64),
        **COUNTS,
        **dict.fromkeys(BY_SIZE, pl.List(pl.Float64)),
        **dict.fromkeys((*VOXEL_COUNTS, CROSSED), pl.Int64),
        DISTANCE_UNIT: pl.String,
    }


def with_ids(items: pl.DataFrame) -> pl.DataFrame:
    name = pl.coalesce(pl.col("value").cast(pl.String), "label")
    return items.insert_column(0, pl.format("{}:{}", "case", name).alias("item_id"))
