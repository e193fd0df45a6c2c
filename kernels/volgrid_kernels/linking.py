"""Joining per-frame boxes into tracks, by union-find."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, kernel, leaf
from volgrid_kernels.sorting import bisect, sort_rows

Indices = NDArray[np.int64]

_CROWDED = 24  # a frame with more boxes is sorted along x and searched; one with fewer is scanned


@kernel
def group_rows(group: Indices, groups: int) -> tuple[Indices, Indices]:
    """A stable counting sort: group g owns `order[offsets[g]:offsets[g + 1]]`."""
    offsets = np.zeros(groups + 1, np.int64)
    for code in group:
        offsets[code + 1] += 1
    offsets = offsets.cumsum()
    free, order = offsets.copy(), np.empty(len(group), np.int64)
    for row, code in enumerate(group):
        order[free[code]] = row
        free[code] += 1
    return order, offsets


@inline
def root(parent: Indices, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@inline
def _meet(corners: NDArray[np.float64], a: int, b: int, min_iou: float) -> bool:
    width = min(corners[a, 2], corners[b, 2]) - max(corners[a, 0], corners[b, 0])
    height = min(corners[a, 3], corners[b, 3]) - max(corners[a, 1], corners[b, 1])
    if width < -1e-9 or height < -1e-9:  # edges that touched still do after scaling
        return False
    if min_iou == 0:
        return True
    area_a = (corners[a, 2] - corners[a, 0]) * (corners[a, 3] - corners[a, 1])
    area_b = (corners[b, 2] - corners[b, 0]) * (corners[b, 3] - corners[b, 1])
    shared = max(width, 0.0) * max(height, 0.0)
    return shared > 0 and shared / (area_a + area_b - shared) >= min_iou


@leaf
def _sort_along_x(
    rows: Indices, corners: NDArray[np.float64], left: NDArray[np.float64], reach: NDArray[np.float64]
) -> None:
    """Sorts rows by x1 into `left`; `reach` is the farthest x2 so far. Both then ascend, so both can be bisected."""
    sort_rows(rows, corners[:, 0])
    farthest = -np.inf
    for at, row in enumerate(rows):
        farthest = max(farthest, corners[row, 2])
        left[at], reach[at] = corners[row, 0] - 2e-9, farthest + 2e-9


@kernel
def link(
    corners: NDArray[np.float64],
    frame: Indices,
    label: Indices,
    order: Indices,
    offsets: Indices,
    gap: int,
    min_iou: float,
    parent: Indices,
) -> None:
    """Joins in `parent` the boxes of one item and label that meet, 1 to `gap` + 1 frames apart.

    Item i owns the rows `order[offsets[i]:offsets[i + 1]]`, which are reordered. Frame 0 joins nothing. A row's
    parent is never a later row. Calls on different items touch different rows, so they can run at once.
    """
    most = 0
    for item in range(len(offsets) - 1):
        most = max(most, offsets[item + 1] - offsets[item])
    starts, left, reach = np.empty(most + 1, np.int64), np.empty(most), np.empty(most)
    for item in range(len(offsets) - 1):
        rows = order[offsets[item] : offsets[item + 1]]
        sort_rows(rows, frame)
        runs = start = oldest = 0
        while start < len(rows):
            now, stop = frame[rows[start]], start + 1
            while stop < len(rows) and frame[rows[stop]] == now:
                stop += 1
            starts[runs], starts[runs + 1] = start, stop
            if stop - start > _CROWDED:
                _sort_along_x(rows[start:stop], corners, left[start:stop], reach[start:stop])
            while oldest < runs and not 0 < frame[rows[starts[oldest]]] >= now - 1 - gap:
                oldest += 1
            for run in range(oldest, runs):
                for at in range(start, stop):
                    row, first, last = rows[at], starts[run], starts[run + 1]
                    if last - first > _CROWDED:
                        last = bisect(left, first, last, corners[row, 2])
                        first = bisect(reach, first, last, corners[row, 0])
                    for before in range(first, last):
                        if label[rows[before]] == label[row] and _meet(corners, row, rows[before], min_iou):
                            a, b = root(parent, row), root(parent, rows[before])
                            parent[max(a, b)] = min(a, b)
            runs, start = runs + 1, stop


@kernel
def number_tracks(parent: Indices) -> None:
    """Replaces what `link` left with ids from 0, in the order of each track's first row."""
    count = 0
    for row in range(len(parent)):
        if parent[row] == row:
            parent[row] = count
            count += 1
        else:
            parent[row] = parent[parent[row]]


_AS_CONFIDENT = 0.9  # from this share of a track's confidence, a box need only touch it


@kernel
def link_by_confidence(
    corners: NDArray[np.float64],
    scores: NDArray[np.float64],
    reach: Indices,
    best_first: Indices,
    min_iou: float,
    strictness: float,
    threshold: float,
    parent: Indices,
) -> None:
    """Joins in `parent` each box to the tracks of the more confident boxes that it overlaps enough.

    Row r may join the rows from `reach[r, 0]` to before `reach[r, 1]`, and from `reach[r, 2]` to before `reach[r, 3]`.
    It needs an IoU of `strictness` × (1 − its confidence / the track's highest), and of `min_iou`. A row below the
    `threshold` never joins two tracks that reach it. A track's root is its most confident row.
    """
    rank = np.full(len(scores), len(scores))
    for place, row in enumerate(best_first):
        rank[row] = place
        for side in range(2):
            for other in range(reach[row, 2 * side], reach[row, 2 * side + 1]):
                if rank[other] > place:
                    continue
                own, theirs = root(parent, row), root(parent, other)
                if scores[row] < threshold <= min(scores[own], scores[theirs]):
                    continue
                faintness = 1 - scores[row] / scores[theirs] if scores[row] < _AS_CONFIDENT * scores[theirs] else 0.0
                if _meet(corners, row, other, max(min_iou, strictness * faintness)):
                    if rank[own] < rank[theirs]:
                        parent[theirs] = own
                    else:
                        parent[own] = theirs
    for row in range(len(parent)):
        parent[row] = root(parent, row)
