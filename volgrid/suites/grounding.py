"""Grading boxes, for every suite that has them."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import DIALECTS, Dialect, Status
from volgrid.answers.inference import AmbiguousDialectError, infer_dialect
from volgrid.geometry import Boxes, View
from volgrid.geometry.ids import factorize
from volgrid.metrics.evaluation import THRESHOLDS, Outcomes, evaluate_pairing
from volgrid.metrics.failures import CAUSES
from volgrid.metrics.pairing import pair_up
from volgrid.metrics.volumes import VOLUME_SCORES
from volgrid.suites.suite import Batch, Request

DETECTION_SCORES = tuple(f"{name}@{level}" for level in THRESHOLDS for name in ("precision", "recall", "f1"))
BOX_SCORES = ("v_score", "v_f1", *VOLUME_SCORES, *DETECTION_SCORES)
_SIDES = pl.Series("side", ["reference", "predicted"], pl.Enum(["reference", "predicted"]))
_CAUSES = pl.Series("cause", CAUSES, pl.Enum(CAUSES))


def choose_dialect(request: Request, model: str, batches: Iterable[Sequence[str | None]]) -> tuple[Dialect, list[str]]:
    """The dialect asked for, or that of the first batch of answers with boxes; and a note that says which."""
    if request.dialect:
        return request.dialect, []
    for texts in batches:
        try:
            if inferred := infer_dialect(texts, request.model or model):
                return inferred[0], [f"Boxes are read as {inferred[0].name}, from {inferred[1]}. --dialect overrides."]
        except AmbiguousDialectError as error:
            error.args = (f"{request.answers}: {error}",)
            raise
    return DIALECTS["tags"], []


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
    if request.by_label:
        truth, predicted = (boxes.replace(label="") if boxes.label is None else boxes for boxes in (truth, predicted))
    pairing = pair_up(truth, predicted, np.arange(len(rows)))
    shown = views and [views[row] for row in rows]
    result = evaluate_pairing(pairing, request.by_label, request.volume, request.gap, shown, wildcard)
    columns = []
    for name in BOX_SCORES:
        if request.volume or name not in VOLUME_SCORES:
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
