"""Finds which boxes of neighbouring windows are parts of one lesion. Boxes and windows are x1 y1 z1 x2 y2 z2."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, internal, kernel
from volgrid_kernels.linking import root

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

REACH = 0.5
"""How far a cut box is taken to go on past its window, so that windows which only touch have something in common."""
_LEAST_CONFIDENCE = 0.5  # of the other box's. A fainter box never enlarges a lesion
_MOSTLY = 0.5


@kernel
def stitch(
    corners: Floats,
    scores: Floats,
    labels: Indices,
    is_cut: Flags,
    windows: Floats,
    offsets: Indices,
    parent: Indices,
    is_spare: Flags,
) -> None:
    """Joins in `parent` the cut boxes of one lesion, and marks as spare those that another box already covers.

    Window w has the rows `offsets[w]:offsets[w + 1]`, and windows ascend in z1. A box `is_cut` if it ends at a face of
    its window, and its corner there lies `REACH` beyond that. Two windows' boxes are compared only in the space that
    both windows saw. There, two cut boxes join if each fits the other best, or if one lies mostly within its best fit.
    """
    shared, best = np.empty(6), np.empty(len(corners), np.int64)
    near = np.empty((2, len(corners)), np.int64)
    for one in range(len(windows)):
        for other in range(one + 1, len(windows)):
            if windows[other, 2] > windows[one, 5]:
                break
            for axis in range(3):
                shared[axis] = max(windows[one, axis], windows[other, axis]) - REACH
                shared[axis + 3] = min(windows[one, axis + 3], windows[other, axis + 3]) + REACH
            if not (shared[0] < shared[3] and shared[1] < shared[4]):
                continue
            ours = _rows_within(corners, offsets[one], offsets[one + 1], shared, near[0])
            theirs = _rows_within(corners, offsets[other], offsets[other + 1], shared, near[1])
            _find_best(corners, scores, labels, is_cut, ours, theirs, shared, best)
            _find_best(corners, scores, labels, is_cut, theirs, ours, shared, best)
            _join(corners, scores, is_cut, ours, shared, best, parent, is_spare)
            _join(corners, scores, is_cut, theirs, shared, best, parent, is_spare)
    for row in range(len(parent)):
        parent[row] = root(parent, row)


@inline
def _common(one: Floats, other: Floats, within: Floats) -> float:
    """The volume that three boxes have in common."""
    volume = 1.0
    for low in range(3):
        high = low + 3
        volume *= max(min(one[high], other[high], within[high]) - max(one[low], other[low], within[low]), 0.0)
    return volume


@internal
def _rows_within(corners: Floats, start: int, stop: int, shared: Floats, rows: Indices) -> Indices:
    count = 0
    for row in range(start, stop):
        if _common(corners[row], corners[row], shared) > 0:
            rows[count] = row
            count += 1
    return rows[:count]


@internal
def _find_best(
    corners: Floats,
    scores: Floats,
    labels: Indices,
    is_cut: Flags,
    rows: Indices,
    others: Indices,
    shared: Floats,
    best: Indices,
) -> None:
    """For each cut row, the other that fits it best, or -1. The fit is their IoU, less for an other that is fainter."""
    for row in rows:
        best[row], best_fit = -1, 0.0
        if not is_cut[row]:
            continue
        own = _common(corners[row], corners[row], shared)
        for other in others:
            both = _common(corners[row], corners[other], shared)
            if both > 0 and labels[other] == labels[row]:
                fit = both / (own + _common(corners[other], corners[other], shared) - both)
                if scores[other] < scores[row]:
                    fit *= scores[other] / scores[row]
                if fit > best_fit:
                    best[row], best_fit = other, fit


@internal
def _join(
    corners: Floats,
    scores: Floats,
    is_cut: Flags,
    rows: Indices,
    shared: Floats,
    best: Indices,
    parent: Indices,
    is_spare: Flags,
) -> None:
    for row in rows:
        other = best[row]
        if other < 0 or scores[other] < _LEAST_CONFIDENCE * scores[row]:
            continue
        box, both = corners[row], _common(corners[row], corners[other], shared)
        if is_cut[other] and scores[row] >= _LEAST_CONFIDENCE * scores[other]:
            if best[other] == row or both >= _MOSTLY * _common(box, box, shared):
                parent[root(parent, row)] = root(parent, other)
        elif both >= _MOSTLY * _common(box, box, box):
            is_spare[row] = True
