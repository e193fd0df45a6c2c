"""Which predicted box each reference box is paired with, in NumPy, so that grading has nothing to compile.

There is a second matcher, `volgrid_kernels.matching.match`, and neither can do the other's work within the targets of
docs/performance.md. This one serves `score`, `evaluate`, the controls and the rewards. They need the pairs, and
compiling the kernel would take as long as scoring 50,000 answers. The kernel serves `v_score` and `v_f1`, which need
only each item's total and would be seven times as slow through this file.
"""

from collections.abc import Iterator
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from volgrid.metrics.boxes.pairing import Pairing

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_BLOCK_PAIRS = 1 << 18
_SMALL_SHAPES = list(product((2, 3), (1, 2, 3)))
_TIE = 1e-9


def row_iou(a: Floats, b: Floats) -> Floats:
    """IoU of each row of corners with the same row of the other. It is 0 for boxes that only touch or have no size."""
    axes = a.shape[1] // 2
    shared, a_size, b_size = np.ones((3, len(a)))
    with np.errstate(all="ignore"):
        for low in range(axes):
            high = low + axes
            shared *= np.maximum(np.minimum(a[:, high], b[:, high]) - np.maximum(a[:, low], b[:, low]), 0)
            a_size *= a[:, high] - a[:, low]
            b_size *= b[:, high] - b[:, low]
        both = a_size + b_size
        return np.where((shared > 0) & (shared < both), shared / (both - shared), 0)


def blocks(sizes: Indices) -> Iterator[slice]:
    """Runs of entries whose sizes add up to one block at most. An entry that is larger comes alone."""
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + _BLOCK_PAIRS, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def spans(starts: Indices, counts: Indices) -> Indices:
    """`counts` consecutive numbers from each of `starts`."""
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def members(wanted: Indices, given: Indices) -> tuple[Indices, Indices, Indices]:
    """The order that sorts the `given` groups, where each `wanted` group starts in it, and how many it has there."""
    order = np.argsort(given, kind="stable")
    first = np.searchsorted(ordered := given[order], wanted)
    return order, first, np.searchsorted(ordered, wanted, "right") - first


def best_pairs(pairing: Pairing, wildcard: bool = False) -> tuple[Indices, Floats]:
    """Each reference box's partner (or -1) and IoU, for the largest summed IoU. A box's `item` is a position.

    Boxes of one item and key are a group. Each reference box takes its best prediction, which is optimal unless two
    take the same one; SciPy solves the groups where they do. With `wildcard`, a reference key of 0 matches any.
    """
    truth, predicted = pairing.truth.ragged, pairing.predicted.ragged
    wanted, given = _groups(pairing, wildcard)
    order, first, counts = members(wanted, given)

    def gains(rows: Indices) -> tuple[Indices, Floats]:
        """Each row against all of its group's predictions, row after row."""
        i, j = np.repeat(rows, counts[rows]), order[spans(first[rows], counts[rows])]
        gain = row_iou(truth.corners.take(i, axis=0), predicted.corners.take(j, axis=0))
        return j, gain * ((truth.key[i] == predicted.key[j]) | (truth.key[i] == 0)) if wildcard else gain

    partner, iou, offered = np.full(len(wanted), -1), np.zeros(len(wanted)), np.flatnonzero(counts)
    for rows in (offered[block] for block in blocks(counts[offered])):
        (columns, gain), starts = gains(rows), counts[rows].cumsum() - counts[rows]
        iou[rows] = np.maximum.reduceat(gain, starts)
        best = np.flatnonzero(gain == np.repeat(iou[rows], counts[rows]))
        partner[rows] = columns[best[np.searchsorted(best, starts)]]
    overlapping = np.flatnonzero(iou)
    clashing = overlapping[np.bincount(partner[overlapping])[partner[overlapping]] > 1]
    contested = overlapping[np.isin(first[overlapping], first[clashing])]
    contested = contested[np.argsort(first[contested], kind="stable")]
    _, starts, heights = np.unique(first[contested], return_index=True, return_counts=True)
    widths = counts[contested[starts]]
    for block in blocks(heights * widths):
        rows = contested[spans(starts[block], heights[block])]
        gain = np.concatenate([gains(rows[part])[1] for part in blocks(counts[rows])])
        column = _assign(gain, heights[block], widths[block])
        partner[rows] = order[first[rows] + column]
        iou[rows] = np.where(column >= 0, gain[counts[rows].cumsum() - counts[rows] + column], 0)
    return np.where(iou > 0, partner, -1), iou


def _groups(pairing: Pairing, wildcard: bool) -> tuple[Indices, Indices]:
    """A number for each box's item and key, on both sides."""
    sides, count = (pairing.truth, pairing.predicted), len(pairing.truth.boxes)
    item = np.concatenate([np.asarray(side.boxes.item, np.int64) for side in sides])
    key = np.concatenate([side.ragged.key for side in sides])
    if wildcard:
        key[np.isin(item, item[:count][key[:count] == 0])] = 0
    if key.max(initial=0) >= 1 << 31:
        key = np.unique(key, return_inverse=True)[1]
    group = item << 31 | key
    return group[:count], group[count:]


def _assign(gain: Floats, heights: Indices, widths: Indices) -> Indices:
    """The column of each row, or -1, in matrices that lie one after another.

    Small matrices of one shape try every assignment at once. SciPy gets the others, and settles every tie.
    """
    chosen, unsolved = np.full(heights.sum(), -1), np.ones(len(heights), bool)
    cells, rows = (sizes.cumsum() - sizes for sizes in (heights * widths, heights))
    for height, width in _SMALL_SHAPES:
        if len(alike := np.flatnonzero((heights == height) & (widths == width))):
            matrices = np.zeros((height, width + 1, len(alike)))  # the last column is for a row without one
            matrices[:, :width] = gain[cells[alike] + np.arange(height * width).reshape(height, width, 1)]
            options = np.array(sorted(set(permutations([*range(width), *[-1] * (height - width)], height))))
            totals = matrices[np.arange(height), options].sum(axis=1)
            chosen[rows[alike, None] + np.arange(height)] = options[totals.argmax(axis=0)]
            unsolved[alike] = (totals > totals.max(axis=0) - _TIE).sum(axis=0) > 1
    chosen[spans(rows[unsolved], heights[unsolved])] = -1
    for cell, row, height, width in np.column_stack([cells, rows, heights, widths])[unsolved].tolist():
        from scipy.optimize import linear_sum_assignment

        own, columns = linear_sum_assignment(gain[cell : cell + height * width].reshape(height, width), maximize=True)
        chosen[row + own] = columns
    return chosen
