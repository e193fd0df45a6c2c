"""Grading boxes, for every suite that has them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Dialect, Status
from volgrid.geometry import Boxes, View
from volgrid.geometry.ids import factorize
from volgrid.harness.suite import Batch, Request
from volgrid.metrics.evaluation import Outcomes, evaluate_pairing
from volgrid.metrics.failures import CAUSES
from volgrid.metrics.pairing import MAX_PAIRS, pair_up, refuse_crowded
from volgrid.metrics.scores import box_scores

_SIDES = pl.Series("side", ["reference", "predicted"], pl.Enum(["reference", "predicted"]))
_CAUSES = pl.Series("cause", CAUSES, pl.Enum(CAUSES))


def read_predictions(
    texts: Sequence[str | None], dialect: Dialect, sizes: NDArray[np.float64], is_image: NDArray[np.bool_]
) -> tuple[Boxes, list[Status], Counter[str]]:
    """Boxes by the corrected rules. An item that is one image has no frames, whatever the answer calls it."""
    boxes, statuses, clipped, invalid = dialect.read_many(texts, sizes)
    on_image = is_image[np.asarray(boxes.item)]
    counts = Counter(
        predicted_boxes_clipped=int(clipped.sum()),
        predicted_boxes_reversed_or_outside=int(invalid.sum()),
        predicted_boxes_without_area=int((without_area(boxes) & ~invalid).sum()),
        predicted_boxes_without_a_frame=int(((boxes.frame == 0) & ~on_image).sum()),
    )
    return boxes.replace(frame=np.where(on_image, 0, boxes.frame)), statuses, counts


def without_area(boxes: Boxes) -> NDArray[np.bool_]:
    corners, axes = boxes.corners, boxes.ndim
    return np.logical_or.reduce([corners[:, axis] == corners[:, axis + axes] for axis in range(axes)])


def grade_boxes(
    items: pl.DataFrame,
    truth: Boxes,
    predicted: Boxes,
    request: Request,
    views: Sequence[View | None] | None,
    *,
    rows: NDArray[np.int64] | None = None,
    wildcard: bool = False,
) -> Batch:
    """Add the box scores to `items`. Only its `rows` are about boxes, and a box's `item` is a position among them."""
    rows = np.arange(len(items)) if rows is None else rows
    if request.options.by_label:
        truth, predicted = (boxes.replace(label="") if boxes.label is None else boxes for boxes in (truth, predicted))
    wanted, given = (np.bincount(np.asarray(boxes.item), minlength=len(rows)) for boxes in (truth, predicted))
    if (wanted * given).max(initial=0) > MAX_PAIRS:
        refuse_crowded(items["item_id"].gather(rows).to_numpy(), wanted, given)
    pairing = pair_up(truth, predicted, np.arange(len(rows)))
    shown = views and [views[row] for row in rows]
    result = evaluate_pairing(
        pairing, request.options.by_label, request.options.volume, request.options.gap, shown, wildcard
    )
    columns = []
    for name in box_scores(request.options.volume):
        values = np.full(len(items), np.nan)
        values[rows] = result.scores.get(name, np.nan)
        columns.append(pl.Series(name, values, nan_to_null=True))
    boxes = pl.concat(_box_rows(side, outcomes, rows) for side, outcomes in enumerate((result.truth, result.predicted)))
    counts = Counter(reference_boxes_without_area=int(without_area(truth).sum()))
    return Batch(items.with_columns(columns), counts, boxes, result.tally)


def _box_rows(side: int, outcomes: Outcomes, rows: NDArray[np.int64]) -> pl.DataFrame:
    boxes = outcomes.boxes
    names = ["x1", "y1", "x2", "y2"] if boxes.ndim == 2 else ["x1", "y1", "z1", "x2", "y2", "z2"]
    corners = dict(zip(names, boxes.corners.T.astype(np.float32, order="C"), strict=True))
    label = None
    if boxes.label is not None:
        distinct, (codes,) = factorize(boxes.label)
        label = pl.Series([str(name) or None for name in distinct], dtype=pl.String).gather(codes)
    return pl.DataFrame({"row": rows[np.asarray(boxes.item)]}).with_columns(
        side=_SIDES.new_from_index(side, len(boxes)),
        frame=pl.Series(boxes.frame),
        **{name: pl.lit(corners.get(name), pl.Float32) for name in ("x1", "y1", "x2", "y2", "z1", "z2")},
        label=pl.lit(label, pl.String),
        score=pl.lit(boxes.score, pl.Float64),
        iou=pl.Series(outcomes.iou.astype(np.float32)),
        cause=_CAUSES.gather(outcomes.cause),
    )
