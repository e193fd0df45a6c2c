"""Boxes as a table, in voxels and in millimetres.

The columns:
- `key`, `lesion`, `label`, `score`, `above_threshold`: the scan, the lesion's number from 1, and the box's label and
  confidence.
- `x1 y1 z1 x2 y2 z2`: its corners in voxels. They are empty in the one row of a scan without a box.
- `x_mm y_mm z_mm`: its centre in RAS millimetres. For a scan without an orientation, along the columns, rows and
  slices.
- `width_mm height_mm depth_mm`: its size along the columns, rows and slices. All six columns in mm are empty for a scan
  without a spacing.
- `box_set`, `training_subject`: for a set: its name, and whether the model or its thresholds were fitted on that
  patient.
"""

import numpy as np
import polars as pl

from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.geometry import Boxes, Grid
from volgrid.store.box_sets import BoxSet

_CORNERS = ("x1", "y1", "z1", "x2", "y2", "z2")
_CENTRE, _SIZE = ("x_mm", "y_mm", "z_mm"), ("width_mm", "height_mm", "depth_mm")


def box_set_table(key: str, name: str, box_set: BoxSet) -> pl.DataFrame:
    """Its last two columns keep it apart from the reference, and from the test patients, if it is ingested."""
    table = box_table(key, box_set.boxes, box_set.grid, box_set.threshold)
    is_training = box_set.meta.get(TRAINING_SUBJECT) is True
    return table.with_columns(pl.lit(name).alias("box_set"), pl.lit(is_training).alias(TRAINING_SUBJECT))


def box_table(key: str, boxes: Boxes, grid: Grid, threshold: float | None) -> pl.DataFrame:
    """A row for each box, lesion by lesion. A scan without any has one empty row, which says that it has none.

    The columns in millimetres are empty for a scan without a spacing.
    """
    corners = boxes.corners.reshape(-1, 6)
    centres = grid.to_mm((corners[:, 2::-1] + corners[:, :2:-1]) / 2 - 0.5)
    sizes = (corners[:, 3:] - corners[:, :3]) * grid.spacing_mm[::-1]
    scores = np.full(len(boxes), np.nan) if boxes.score is None else boxes.score
    table = pl.DataFrame(
        {
            "lesion": pl.Series(np.asarray(boxes.item), dtype=pl.Int64) + 1,
            "label": pl.Series([label or None for label in np.asarray(boxes.label).tolist()], dtype=pl.String),
            "score": pl.Series(scores, nan_to_null=True),
            "above_threshold": ~(scores < (threshold or 0)),
            **dict(zip((*_CORNERS, *_CENTRE, *_SIZE), np.hstack([corners, centres, sizes]).round(3).T, strict=True)),
        }
    )
    if not grid.has_spacing:
        table = table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in (*_CENTRE, *_SIZE))
    table = table.sort("lesion", "z1", maintain_order=True) if len(table) else table.clear(1)
    return table.insert_column(0, pl.Series("key", [key] * len(table)))
