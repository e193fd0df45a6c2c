"""Why boxes failed, by label and by lesion size."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, View
from volgrid.geometry.ids import factorize
from volgrid.metrics.pairing import Pairing
from volgrid_kernels import causes

CAUSES = ("hit", "wrong_label", "wrong_size", "wrong_place", "wrong_frame", "wrong_side", "missed", "invented")
SIZES = ("small", "medium", "large")
HIT_IOU = 0.5
UNKNOWN_MIRROR = (-1.0, 0.0)
_SIZE_EDGES = np.array([10.0, 32.0])  # the side of a square, or a cube, of the box's size
_MOST_LABELS = 200

Failures = Counter[tuple[str, str, str]]
"""Boxes by label, size and cause."""


def mirror_of(view: View | None) -> tuple[float, float]:
    """Which of x, y and the frames runs from one side of the patient to the other, and twice the scan's middle."""
    codes = None if view is None else (view.resliced or view.grid).axis_codes
    if view is None or codes is None:
        return UNKNOWN_MIRROR
    axis = 2 - next(at for at, axis in enumerate(view.axes) if codes[axis] in "RL")
    middle = view.shape[2 - axis] / 2
    if axis == 2:
        order = np.argsort(view.slices)
        return axis, 2 * float(np.interp(middle - 0.5, np.array(view.slices)[order], order + 1))
    scale = view.resized[axis] / (view.crop[axis + 2] - view.crop[axis])
    return axis, 2 * (view.padding[axis] + (middle - view.crop[axis]) * scale)


def find_causes(
    pairing: Pairing, partner: NDArray[np.int64], iou: NDArray[np.float64], mirrors: NDArray[np.float64]
) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Each reference and each predicted box's position in `CAUSES`."""
    hit = iou >= HIT_IOU
    wanted = np.where(hit, np.int8(causes.HIT), np.int8(causes.MISSED))
    given = np.full(len(pairing.predicted.boxes), causes.INVENTED, np.int8)
    given[partner[hit]] = causes.HIT
    pairing.in_blocks(
        lambda truth, predicted, part: causes.explain(
            truth, predicted, pairing.labels, mirrors[part], HIT_IOU, wanted, given
        )
    )
    return wanted, given


def count_causes(truth: Boxes, wanted: NDArray[np.int8], predicted: Boxes, given: NDArray[np.int8]) -> Failures:
    """Every reference box counts once under its own label and size, and so does every invented prediction."""
    invented = given == causes.INVENTED
    counted: Failures = Counter()
    for boxes, cause in ((truth, wanted), (predicted[invented], given[invented])):
        labels, (label,) = factorize(np.zeros(len(boxes), bool) if boxes.label is None else boxes.label)
        names = [""] if boxes.label is None else [str(name).strip() for name in labels]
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
