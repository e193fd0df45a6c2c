"""The changes between two stored masks, as a table for people."""

from typing import Any

import numpy as np
import polars as pl

from volgrid.errors import InputError
from volgrid.metrics.masks.change import lesion_changes
from volgrid.store import Scan, require_placed
from volgrid.store.keys import subject_of

_CORNERS = ("x1", "y1", "z1", "x2", "y2", "z2")


def change_table(before: Any, after: Any, **allowances: Any) -> pl.DataFrame:
    """Places are on the subject's reference grid: the middle of the lesion's box in mm, and its corners in voxels."""
    for mask in (before, after):
        if not isinstance(mask, Scan) or mask.kind != "mask":
            raise InputError(f"{mask.key} is not a mask. Give a mask's whole key, or ingest it with `--kind mask`.")
    if subject_of(before.key) != subject_of(after.key):
        raise InputError(f"{before.key} and {after.key} are of different subjects. Give two visits of one.")
    require_placed(before, after)
    if before.registration or after.registration or not before.grid.matches(after.grid):
        before, after = before.aligned, after.aligned
    changes, names = lesion_changes(before, after, **allowances), {**before.names, **after.names}
    corners = np.array([one.corners for one in changes]).reshape(-1, 6)
    table = pl.DataFrame(
        [(one.status, names.get(one.label, str(one.label)), one.before_mm3, one.after_mm3) for one in changes],
        {"status": pl.String, "label": pl.String, "before_mm3": pl.Float64, "after_mm3": pl.Float64},
        orient="row",
    )
    was, now = pl.col("before_mm3"), pl.col("after_mm3")
    table = table.with_columns(change_percent=pl.when(was > 0).then(100 * (now - was) / was))
    if before.grid.oriented:
        middles = before.grid.to_mm((corners[:, 2::-1] + corners[:, :2:-1] - 1) / 2)
        table = table.hstack(pl.DataFrame(middles, ["right_mm", "anterior_mm", "superior_mm"], orient="row"))
    table = table.hstack(pl.DataFrame(corners.astype(np.int64), _CORNERS, orient="row"))
    return table.with_columns(pl.col(pl.Float64).round(1))
