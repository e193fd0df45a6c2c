"""What the grader found, as the tables of a run."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.geometry import Boxes
from volgrid.metrics.boxes.causes import CAUSES
from volgrid.metrics.boxes.evaluation import Outcomes
from volgrid.metrics.boxes.failures import label_codes
from volgrid.metrics.scores import box_scores
from volgrid.scoring.box_grading import GradedBoxes
from volgrid.scoring.suite import Batch

_SIDES = pl.Series("side", ["reference", "predicted"], pl.Enum(["reference", "predicted"]))
_STATUSES = {status: str(status) for status in Status}
_CAUSES = pl.Series("cause", CAUSES, pl.Enum(CAUSES))


def graded_batch(
    items: pl.DataFrame, graded: GradedBoxes, track_scores: bool, rows: NDArray[np.int64] | None = None
) -> Batch:
    """Adds the statuses and box scores to `items`. If only its `rows` were graded, the others keep what they have."""
    result, statuses = graded.evaluation, pl.Series("status", list(map(_STATUSES.get, graded.statuses)), pl.String)
    columns = [statuses if rows is None else items["status"].clone().scatter(rows, statuses)]
    rows = np.arange(len(items)) if rows is None else rows
    for name in box_scores(track_scores):
        earlier = len(rows) < len(items) and name in items
        values = items[name].to_numpy(writable=True) if earlier else np.full(len(items), np.nan)
        values[rows] = result.scores.get(name, np.nan)
        columns.append(pl.Series(name, values, nan_to_null=True))
    boxes = pl.concat(_box_rows(side, outcomes, rows) for side, outcomes in enumerate((result.truth, result.predicted)))
    return Batch(items.with_columns(columns), graded.counts, boxes, result.tally)


def _box_rows(side: int, outcomes: Outcomes, rows: NDArray[np.int64]) -> pl.DataFrame:
    return box_rows(outcomes.boxes, rows).select(
        "row",
        _SIDES.new_from_index(side, len(outcomes.boxes)),
        pl.exclude("row"),
        iou=pl.Series(outcomes.iou.astype(np.float32)),
        cause=_CAUSES.gather(outcomes.cause),
    )


def box_rows(boxes: Boxes, rows: NDArray[np.int64]) -> pl.DataFrame:
    """`rows` has the row of each box's `item`."""
    names = ["x1", "y1", "x2", "y2"] if boxes.ndim == 2 else ["x1", "y1", "z1", "x2", "y2", "z2"]
    corners = dict(zip(names, boxes.corners.T.astype(np.float32, order="C"), strict=True))
    return pl.DataFrame({"row": rows[np.asarray(boxes.item)]}).with_columns(
        frame=pl.Series(boxes.frame),
        **{name: pl.lit(corners.get(name), pl.Float32) for name in ("x1", "y1", "x2", "y2", "z1", "z2")},
        label=pl.lit(None if boxes.label is None else _names(boxes.label), pl.String),
        score=pl.lit(boxes.score, pl.Float64),
    )


def _names(labels: NDArray[Any]) -> pl.Series:
    distinct, codes = label_codes(labels)
    return pl.Series([str(name) or None for name in distinct], dtype=pl.String).gather(codes)
