"""Precision-recall and FROC curves, from the boxes or the findings that a run holds."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.detection import COLUMNS, PooledDetections
from volgrid.metrics.scores import THRESHOLDS
from volgrid.report.runs.items import RunItems


class CurvePoints(NamedTuple):
    """As the threshold of confidence falls."""

    false_per_item: NDArray[np.float64]
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]


def curves(items: RunItems) -> dict[str, CurvePoints]:
    """By what counts as a hit. There are none without confidences, or without a finding."""
    if "curves" in items.summary:
        return {hit: CurvePoints(*map(np.array, points)) for hit, points in items.summary["curves"].items()}
    if set(COLUMNS) <= set(items.table.columns) and items.table["findings"].sum():
        return {"": CurvePoints(*PooledDetections(items.table).curve())}
    if items.boxes is None:
        return {}
    has_confidences = items.boxes.filter(side="predicted")["score"].count() > 0
    if not has_confidences or items.boxes.filter(side="reference").is_empty():
        return {}
    from volgrid.metrics.boxes.evaluation import evaluate

    truth = _boxes(items.boxes, "reference")
    predicted = _boxes(items.boxes, "predicted")
    graded = items.table["v_f1"].is_not_null().arg_true().to_numpy().astype(np.int64)
    tally = evaluate(truth, predicted, graded, by_label=bool(items.summary["settings"].get("by_label"))).tally
    pooled = reduce(add, tally.curves.values())
    return {f"IoU ≥ {least}": CurvePoints(*pooled.points(level, len(graded))) for level, least in enumerate(THRESHOLDS)}


def _boxes(table: pl.DataFrame, side: str) -> Boxes:
    names = ("x1", "y1", "z1", "x2", "y2", "z2") if table["z1"].count() else ("x1", "y1", "x2", "y2")
    part = table.filter(side=side)
    return Boxes(
        part.select(names).to_numpy(),
        item=part["row"].cast(pl.Int64).to_numpy(),
        frame=part["frame"].to_numpy(),
        label=part["label"].fill_null("").to_numpy(),
        score=part["score"].fill_null(1).to_numpy() if side == "predicted" else None,
    )
