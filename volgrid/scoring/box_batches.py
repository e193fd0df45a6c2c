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
_REFERENCE, _PREDICTED = range(len(_SIDES))
_STATUSES = {status: str(status) for status in Status}
_CAUSES = pl.Series("cause", CAUSES, pl.Enum(CAUSES))


def graded_batch(
    items: pl.DataFrame, graded: GradedBoxes, track_scores: bool, rows: NDArray[np.int64] | None = None
) -> Batch:
    """Adds the statuses and box scores to `items`. If only its `rows` were graded, the others keep what they have."""
    result = graded.evaluation
    statuses = pl.Series("status", list(map(_STATUSES.get, graded.statuses)), pl.String)
    if rows is None:
        rows = np.arange(len(items))
    else:
        statuses = items["status"].clone().scatter(rows, statuses)
    columns = [statuses]
    for name in box_scores(track_scores):
        keeps_others = len(rows) < len(items) and name in items
        values = items[name].to_numpy(writable=True) if keeps_others else np.full(len(items), np.nan)
        values[rows] = result.scores.get(name, np.nan)
        columns.append(pl.Series(name, values, nan_to_null=True))
    boxes = pl.concat([_box_rows(_REFERENCE, result.truth, rows), _box_rows(_PREDICTED, result.predicted, rows)])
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
