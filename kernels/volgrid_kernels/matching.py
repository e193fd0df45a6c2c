"""Pairs reference and predicted boxes, item by item, so that their summed IoU is largest.

`match` gives only the totals, for `v_score` and `v_f1`. volgrid/metrics/boxes/matching.py gives the pairs without
compiling anything, and says why there are two matchers.
"""

from typing import Any

import numpy as np

from volgrid_kernels.arrays import Ragged
from volgrid_kernels.assignment import Floats, Indices, assign, workspace
from volgrid_kernels.jit import inline, kernel, leaf


@inline
def pair_iou(a: Floats, i: Any, b: Floats, j: Any) -> float:
    """IoU of row i of `a` and row j of `b`. It is 0 for boxes that only touch or have no size."""
    i, j, axes = np.uint64(i), np.uint64(j), a.shape[1] // 2
    if axes == 2:
        shared = max(min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0]), 0.0)
        shared *= max(min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1]), 0.0)
        both = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1]) + (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
    else:
        shared = a_size = b_size = 1.0
        for low in range(3):
            shared *= max(min(a[i, low + 3], b[j, low + 3]) - max(a[i, low], b[j, low]), 0.0)
            a_size *= a[i, low + 3] - a[i, low]
            b_size *= b[j, low + 3] - b[j, low]
        both = a_size + b_size
    return shared / (both - shared) if 0 < shared < both else 0.0


@leaf
def order_by_key(key: Indices, start: int, stop: int, rows: Indices) -> None:
    """Fill `rows` with start…stop in order of key. A Shell sort: one pass if they are in order, and no scratch."""
    count, ordered = stop - start, True
    for at in range(count):
        rows[at] = start + at
    for row in range(start + 1, stop):
        ordered &= key[row - 1] <= key[row]
    gap = 0 if ordered else count // 8 + 1
    while gap:
        for at in range(gap, count):
            row = rows[at]
            while at >= gap and key[rows[at - gap]] > key[row]:
                rows[at] = rows[at - gap]
                at -= gap
            rows[at] = row
        gap = max(gap * 5 // 11, 1) if gap > 1 else 0


@inline
def run_end(key: Indices, rows: Indices, at: int, count: int, value: int) -> int:
    """The first place from `at` in `rows` whose key is past `value`."""
    while at < count and key[np.uint64(rows[np.uint64(at)])] <= value:
        at += 1
    return at


@kernel
def match(truth: Ragged, predicted: Ragged, totals: Floats) -> None:
    """Put each item's largest summed IoU in `totals`. Scratch is one number per pair of an item's boxes."""
    longest = most_pairs = 0
    for item in range(len(totals)):
        wanted, given = truth.stops[item] - truth.starts[item], predicted.stops[item] - predicted.starts[item]
        longest, most_pairs = max(longest, wanted, given), max(most_pairs, wanted * given)
    floats, indices = workspace(longest)
    rows, gain = np.empty((2, longest), np.int64), np.empty(most_pairs)
    _match_items(truth, predicted, totals, rows[0], rows[1], gain, floats, indices)


@leaf
def _match_items(
    truth: Ragged,
    predicted: Ragged,
    totals: Floats,
    a_rows: Indices,
    b_rows: Indices,
    gain: Floats,
    floats: Floats,
    indices: Indices,
) -> None:
    a, b = truth.corners, predicted.corners
    for item in range(len(totals)):
        a_count, b_count = truth.stops[item] - truth.starts[item], predicted.stops[item] - predicted.starts[item]
        order_by_key(truth.key, truth.starts[item], truth.stops[item], a_rows)
        order_by_key(predicted.key, predicted.starts[item], predicted.stops[item], b_rows)
        total, a_end, b_end = 0.0, 0, 0
        while a_end < a_count and b_end < b_count:
            key, a_at = truth.key[a_rows[a_end]], a_end
            b_at = run_end(predicted.key, b_rows, b_end, b_count, key - 1)
            a_end = run_end(truth.key, a_rows, a_at, a_count, key)
            b_end = run_end(predicted.key, b_rows, b_at, b_count, key)
            wanted, given = a_end - a_at, b_end - b_at
            if not given:
                continue
            if wanted == 1:  # the usual case needs no table
                best = 0.0
                for at in range(b_at, b_end):
                    best = max(best, pair_iou(a, a_rows[a_at], b, b_rows[at]))
                total += best
                continue
            a_step, b_step = (given, 1) if wanted <= given else (1, wanted)  # the shorter side gives the rows
            for i in range(wanted):
                row = a_rows[a_at + i]
                for j in range(given):
                    gain[i * a_step + j * b_step] = pair_iou(a, row, b, b_rows[b_at + j])
            assign(gain, min(wanted, given), max(wanted, given), floats, indices)
            for short in range(min(wanted, given)):
                if indices[0, short] >= 0:
                    total += gain[short * max(wanted, given) + indices[0, short]]
        totals[item] = total


@kernel
def greedy_hits(truth: Ragged, predicted: Ragged, order: Indices, thresholds: Floats, hits: Indices) -> None:
    """COCO's matching: in `order` (each item's predicted rows, best score first), a box takes the free reference
    box that it overlaps most. Bit t of its entry in `hits` says that it reached `thresholds[t]`.
    """
    for item in range(len(truth.starts)):
        first = truth.starts[item]
        taken = np.zeros(truth.stops[item] - first, np.int64)
        for level in range(len(thresholds)):
            for place in range(predicted.starts[item], predicted.stops[item]):
                row, best, best_at = order[place], thresholds[level], -1
                for at in range(len(taken)):
                    if truth.key[first + at] == predicted.key[row] and not taken[at] >> level & 1:
                        value = pair_iou(truth.corners, first + at, predicted.corners, row)
                        if value >= best:
                            best, best_at = value, at
                if best_at >= 0:
                    taken[best_at] |= 1 << level
                    hits[row] |= 1 << level
