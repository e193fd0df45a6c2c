"""The causes of failure, counted by label and by lesion size."""

import itertools
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.boxes.causes import CAUSES, HIT_IOU, INVENTED

SIZES = ("small", "medium", "large")
_SIZE_EDGES = np.array([10.0, 32.0])  # the side of a square, or a cube, of the box's size
_MOST_LABELS = 200

Failures = Counter[tuple[str, str, str]]
"""Boxes by label, size and cause."""


def label_codes(labels: NDArray[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """The distinct labels in the order that they are met, and each box's place among them."""
    places: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(places.__getitem__, labels.tolist()), np.int64, len(labels))
    return list(places), codes


def count_causes(truth: Boxes, wanted: NDArray[np.int8], predicted: Boxes, given: NDArray[np.int8]) -> Failures:
    """Every reference box counts once under its own label and size, and so does every invented prediction."""
    invented = given == INVENTED
    counted: Failures = Counter()
    for boxes, cause in ((truth, wanted), (predicted[invented], given[invented])):
        labels, label = ([""], np.zeros(len(boxes), np.int64)) if boxes.label is None else label_codes(boxes.label)
        names = [" ".join(str(name).split()) for name in labels]
        measure = np.prod(boxes.extents.T, axis=0)
        size = sum(measure >= edge**boxes.ndim for edge in _SIZE_EDGES)
        cells = np.bincount((label * len(SIZES) + size) * len(CAUSES) + cause)
        for cell in np.flatnonzero(cells).tolist():
            group, at = divmod(cell, len(CAUSES))
            counted[names[group // len(SIZES)], SIZES[group % len(SIZES)], CAUSES[at]] += int(cells[cell])
    return counted


def summarise_failures(failures: Failures) -> dict[str, Any]:
    """Counts by cause: in all, by size, and by label. Past the 200 commonest, labels are pooled as "(other)"."""
    weight: Counter[str] = Counter()
    for (label, _, _), count in sorted(failures.items()):
        weight[label] += count
    kept = dict(weight.most_common(_MOST_LABELS))
    total = dict.fromkeys(CAUSES, 0)
    by_size, by_label = {size: total.copy() for size in SIZES}, {label or "(none)": total.copy() for label in kept}
    for (label, size, cause), count in failures.items():
        total[cause] += count
        by_size[size][cause] += count
        by_label.setdefault((label or "(none)") if label in kept else "(other)", dict.fromkeys(CAUSES, 0))[cause] += (
            count
        )
    return {"hit_iou": HIT_IOU, "all": total, "by_size": by_size, "by_label": by_label}
