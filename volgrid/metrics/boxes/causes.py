"""Why a box failed: each unmatched reference box looks for a spare prediction that explains it."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.metrics.boxes.matching import Floats, Indices, blocks, row_iou, spans
from volgrid.metrics.boxes.pairing import Pairing

CAUSES = ("hit", "wrong_label", "wrong_size", "wrong_place", "wrong_frame", "wrong_side", "missed", "invented")
HIT, WRONG_LABEL, WRONG_SIZE, WRONG_PLACE, WRONG_FRAME, WRONG_SIDE, MISSED, INVENTED = range(len(CAUSES))
HIT_IOU = 0.5
UNKNOWN_MIRROR = (-1.0, 0.0)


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
    pairing: Pairing, partner: Indices, iou: Floats, mirrors: Floats
) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Each reference and each predicted box's position in `CAUSES`. The likeliest explanations are taken first.

    Boxes lie item after item, and `mirrors` has each item's `mirror_of`.
    """
    hit = iou >= HIT_IOU
    wanted = np.where(hit, np.int8(HIT), np.int8(MISSED))
    given = np.full(len(pairing.predicted.boxes), INVENTED, np.int8)
    given[partner[hit]] = HIT
    missed, spare = np.flatnonzero(~hit), np.flatnonzero(given)
    item = np.asarray(pairing.truth.boxes.item)[missed]
    per_item = np.bincount(item, minlength=len(mirrors))
    offered = np.bincount(np.asarray(pairing.predicted.boxes.item)[spare], minlength=len(mirrors))
    first, counts, edges = (offered.cumsum() - offered)[item], offered[item], np.r_[0, per_item.cumsum()]
    for items in blocks(per_item * offered):
        rows = np.arange(edges[items.start], edges[items.stop])
        for part in (rows[block] for block in blocks(counts[rows])):
            at, j = np.repeat(part, counts[part]), spare[spans(first[part], counts[part])]
            overlap, apart = _overlap(pairing, missed[at], j)
            kept = np.flatnonzero(((apart == 0) | (overlap >= HIT_IOU / 2)) & (given[j] == INVENTED))
            at, j = at[kept], j[kept]
            fit, cause = _explanations(pairing, missed[at], j, mirrors[item[at]])
            ranked = np.lexsort((-fit, at, -np.floor(fit)))
            taken = ranked[_one_to_one(at[ranked], j[ranked])]
            wanted[missed[at[taken]]] = given[j[taken]] = cause[taken]
    return wanted, given


def _one_to_one(rows: Indices, columns: Indices) -> list[int]:
    """The pairs whose row and column no earlier one of them has.

    A pair that is the first of both its row and its column is certain, and those settle most of the others at once.
    """
    certain = _is_first(rows) & _is_first(columns)
    rest = np.flatnonzero(~np.isin(rows, rows[certain]) & ~np.isin(columns, columns[certain]))
    taken, used_rows, used_columns = np.flatnonzero(certain).tolist(), set(), set()
    for at, row, column in zip(rest.tolist(), rows[rest].tolist(), columns[rest].tolist(), strict=True):
        if row not in used_rows and column not in used_columns:
            taken.append(at)
            used_rows.add(row)
            used_columns.add(column)
    return taken


def _is_first(numbers: Indices) -> NDArray[np.bool_]:
    places, first = np.arange(len(numbers)), np.full(numbers.max(initial=0) + 1, len(numbers))
    np.minimum.at(first, numbers, places)
    return first[numbers] == places


def _overlap(pairing: Pairing, i: Indices, j: Indices) -> tuple[Floats, Indices]:
    """The IoU of reference i and prediction j whatever their frames, and how many frames apart they are."""
    truth, predicted = pairing.truth.boxes, pairing.predicted.boxes
    overlap = row_iou(pairing.truth.ragged.corners.take(i, axis=0), pairing.predicted.ragged.corners.take(j, axis=0))
    return overlap, np.abs(truth.frame[i] - predicted.frame[j])


def _explanations(pairing: Pairing, i: Indices, j: Indices, mirrors: Floats) -> tuple[Floats, Indices]:
    """How well prediction j explains reference i (a rank, plus a fraction that breaks ties), and as what.

    The two are on one frame, or would overlap well if they were.
    """
    truth, predicted = pairing.truth.ragged, pairing.predicted.ragged
    a, b = truth.corners.take(i, axis=0), predicted.corners.take(j, axis=0)
    frame, other = pairing.truth.boxes.frame[i], pairing.predicted.boxes.frame[j]
    (overlap, apart), (axis, extent), axes = _overlap(pairing, i, j), mirrors.T, a.shape[1] // 2
    mirrored, same = np.zeros(len(a)), apart == 0
    for low in range(axes):
        rows, ends = np.flatnonzero(axis == low), [low, low + axes]
        flipped = b[rows]
        flipped[:, ends] = extent[rows, None] - (low == 2) - flipped[:, ends[::-1]]  # frame f is at z = f - 0.5
        mirrored[rows] = row_iou(a[rows], flipped)
    mirrored_frame = (axis == 2) & (other > 0) & (np.abs(frame + other - extent) <= 1) & (apart > 2)
    other_slices = np.zeros(len(a), bool)
    if axes == 3:
        in_plane, through = (row_iou(a[:, ends], b[:, ends]) for ends in ([0, 1, 3, 4], [2, 5]))
        other_slices = same & (in_plane >= np.where(through > 0, HIT_IOU, HIT_IOU / 2)) & (through < HIT_IOU)
    at_origin = [np.hstack([0 * box[:, :axes], box[:, axes:] - box[:, :axes]]) for box in (a, b)]
    overlapping = same & (overlap > 0)
    rules = [
        (same & (overlap >= HIT_IOU) & (truth.key[i] != predicted.key[j]), 5 + overlap / 2, WRONG_LABEL),
        (overlapping & (row_iou(*at_origin) < HIT_IOU), 4 + overlap / 2, WRONG_SIZE),
        (overlapping, 4 + overlap / 2, np.where(other_slices, WRONG_FRAME, WRONG_PLACE)),
        (same & (mirrored >= HIT_IOU / 2), 3 + mirrored / 2, WRONG_SIDE),
        (mirrored_frame, 3 + overlap / 2, WRONG_SIDE),
        (~same | other_slices, 2 + 1 / (1 + np.maximum(apart, 1)), WRONG_FRAME),
    ]
    holds, fits, causes = map(list, zip(*rules, strict=True))
    return np.select(holds, fits, 1.0), np.select(holds, causes, WRONG_PLACE)
