"""Scores one case."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.errors import VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.labels import Labels
from volgrid.ingest.layouts.decathlon import described_labels
from volgrid.metrics.masks.declarations import all_mask_scores
from volgrid.metrics.masks.scores import (
    Method,
    Scores,
    absent_scores,
    binary_scores,
    label_scores,
    region_pairs,
    without_ignored,
    worst_scores,
)
from volgrid.scoring.masks.columns import ANY_OTHER, case_columns
from volgrid.scoring.masks.numbering import CROSSED, crossed_voxels
from volgrid.scoring.suite import Batch, Request
from volgrid.scoring.volume_pairs import Pair


def stated_labels(request: Request) -> Labels | None:
    """Those given, or else those of the `dataset.json` of nnU-Net or the Decathlon beside the files."""
    if request.options.labels is not None:
        return Labels.of(request.options.labels)
    if request.store or request.truth is None:
        return None
    found = map(described_labels, (request.truth.parent, request.truth, request.answers))
    return next((labels for labels in found if labels.values), None)


def score_case(pair: Pair, method: Method, stated: Labels | None, may_resample: bool, merge: bool | None) -> Batch:
    """A row for each region; or else for each label that is named or that a mask has, and one for `ANY_OTHER`."""
    columns = case_columns()
    try:
        reference = pair.labelled(pair.truth)
    except VolgridError as error:
        return Batch(pl.DataFrame([pair.about(None, error)], columns))
    labels = stated or reference.labels
    grid = reference.grid
    about, predicted = pair.prediction(reference, may_resample)
    truth, predicted = without_ignored(reference.voxels, predicted, labels.ignore)
    if merge:
        rows = [_merged_row(truth, predicted, grid, method)]
    elif labels.regions:
        rows = _region_rows(truth, predicted, grid, method, labels)
    else:
        numbers_are_meant = merge is False or pair.numbers_alike(reference.labels)
        rows = _label_rows(truth, predicted, grid, method, labels, numbers_are_meant)
    if about["status"] != Status.READ:  # it gets no credit for a label that is absent either
        worst = worst_scores(grid, all_mask_scores())
        rows = [row | worst for row in rows]
    rows = [row | about | {"ignored": labels.ignore} for row in rows]
    return Batch(pl.DataFrame(rows, columns).fill_nan(None))


def _merged_row(truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, method: Method) -> Scores:
    values = sorted({*_values(truth), *_values(predicted)}) or [1]
    true, given = ((mask != 0).view(np.uint8) for mask in (truth, predicted))
    return binary_scores(true, given, grid, method, all_mask_scores()) | {"label": "foreground", "values": values}


def _region_rows(
    truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, method: Method, labels: Labels
) -> list[Scores]:
    rows = []
    for name, masks in region_pairs(truth, predicted, labels):
        scores = binary_scores(*masks, grid, method, all_mask_scores())
        rows.append(scores | {"label": name, "values": list(labels.regions[name])})
    return rows


def _label_rows(
    truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, method: Method, labels: Labels, numbers_are_meant: bool
) -> list[Scores]:
    by_value = dict.fromkeys((ANY_OTHER, *labels.names), absent_scores(grid))
    by_value |= label_scores(truth, predicted, grid, method, all_mask_scores())
    crossed = None if numbers_are_meant else crossed_voxels(truth, predicted, by_value)
    return [
        scores | {CROSSED: crossed, "value": value, "label": labels.names.get(value)}
        for value, scores in by_value.items()
    ]


def _values(mask: NDArray[Any]) -> list[int]:
    return list(np.unique(mask[mask != 0]).tolist())
