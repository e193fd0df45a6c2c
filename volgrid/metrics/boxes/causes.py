"""Why a box failed: each unmatched reference box looks for a spare prediction that explains it."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.metrics.boxes.matching import Floats, Indices, blocks, members, row_iou, spans
from volgrid.metrics.boxes.pairing import Pairing

CAUSES = ("hit", "wrong_label", "wrong_size", "wrong_place", "wrong_frame", "wrong_side", "missed", "invented")
HIT, WRONG_LABEL, WRONG_SIZE, WRONG_PLACE, WRONG_FRAME, WRONG_SIDE, MISSED, INVENTED = range(len(CAUSES))
HIT_IOU = 0.5
UNKNOWN_MIRROR = (-1.0, 0.0)
_ROUNDS = 4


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
    item = np.asarray(pairing.truth.boxes.item)
    per_item = np.bincount(item[missed], minlength=len(mirrors))
    offered = np.bincount(np.asarray(pairing.predicted.boxes.item)[spare], minlength=len(mirrors))
    row_edges, column_edges = np.r_[0, per_item.cumsum()], np.r_[0, offered.cumsum()]
    for items in blocks(per_item * offered):
        rows = missed[row_edges[items.start] : row_edges[items.stop]]
        columns = spare[column_edges[items.start] : column_edges[items.stop]]
        for part in (rows[block] for block in blocks(offered[item[rows]])):
            for candidates in (_overlapping, _plausible):  # the first outrank the others, and leave few boxes to try
                i, j = candidates(pairing, part[wanted[part] == MISSED], columns[given[columns] == INVENTED])
                if len(i):
                    fit, cause = _explanations(pairing, i, j, mirrors.take(item[i], axis=0))
                    ranked = _ranked(i, fit)
                    taken = ranked[_one_to_one(i[ranked] - rows[0], j[ranked] - columns[0])]
                    wanted[i[taken]] = given[j[taken]] = cause[taken]
    return wanted, given


def _overlapping(pairing: Pairing, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    """The pairs of these references and predictions that overlap on one frame of an item."""
    groups = (
        np.asarray(side.boxes.item, np.int64)[own] << 31 | side.boxes.frame[own] & (1 << 31) - 1
        for side, own in ((pairing.truth, rows), (pairing.predicted, columns))
    )
    i, j = _pairs(rows, columns, *groups)
    overlap, apart = _overlap(pairing, i, j)
    kept = np.flatnonzero((apart == 0) & (overlap > 0))
    return i[kept], j[kept]


def _plausible(pairing: Pairing, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    """The pairs that are on one frame of an item, or would overlap well if they were."""
    truth, predicted = pairing.truth.boxes, pairing.predicted.boxes
    i, j = _pairs(rows, columns, np.asarray(truth.item)[rows], np.asarray(predicted.item)[columns])
    overlap, apart = _overlap(pairing, i, j)
    kept = np.flatnonzero((apart == 0) | (overlap >= HIT_IOU / 2))
    return i[kept], j[kept]


def _pairs(rows: Indices, columns: Indices, row_groups: Indices, column_groups: Indices) -> tuple[Indices, Indices]:
    """Each row with each column of its group, row after row."""
    order, first, counts = members(row_groups, column_groups)
    return np.repeat(rows, counts), columns[order][spans(first, counts)]


def _ranked(rows: Indices, fit: Floats) -> Indices:
    """The pairs by rank, then by row, then by fit. Complex numbers sort by two keys, and `rows` is in order already."""
    order = np.argsort(rows - 1j * fit, kind="stable")
    return order[np.argsort(-fit[order].astype(np.int8), kind="stable")]


def _one_to_one(rows: Indices, columns: Indices) -> Indices:
    """The pairs whose row and column no earlier one of them has.

    A pair that is the first of both its row and its column is certain, and those settle most of the others at once.
    """
    taken, rest = np.zeros(len(rows), bool), np.arange(len(rows))
    used_rows, used_columns = (np.zeros(numbers.max(initial=0) + 1, bool) for numbers in (rows, columns))
    for _ in range(_ROUNDS):
        certain = rest[_is_first(rows[rest]) & _is_first(columns[rest])]
        taken[certain] = used_rows[rows[certain]] = used_columns[columns[certain]] = True
        rest = rest[~(used_rows[rows[rest]] | used_columns[columns[rest]])]
    for at, row, column in zip(rest.tolist(), rows[rest].tolist(), columns[rest].tolist(), strict=True):
        if not (used_rows[row] or used_columns[column]):
            taken[at] = used_rows[row] = used_columns[column] = True
    return np.flatnonzero(taken)


def _is_first(numbers: Indices) -> NDArray[np.bool_]:
    places, first = np.arange(len(numbers)), np.full(numbers.max(initial=0) + 1, len(numbers))
    np.minimum.at(first, numbers, places)
    return first[numbers] == places


def _overlap(pairing: Pairing, i: Indices, j: Indices) -> tuple[Floats, Indices]:
    """The IoU of reference i and prediction j whatever their frames, and how many frames apart they are."""
    truth, predicted = pairing.truth.boxes, pairing.predicted.boxes
    overlap = row_iou(pairing.truth.ragged.corners.take(i, axis=0), pairing.predicted.ragged.corners.take(j, axis=0))
    return overlap, np.abs(truth.frame[i] - predicted.frame[j])


def _at_origin(corners: Floats) -> Floats:
    moved, axes = np.zeros(corners.shape, order="F"), corners.shape[1] // 2
    for low in range(axes):
        moved[:, low + axes] = corners[:, low + axes] - corners[:, low]
    return moved


def _explanations(pairing: Pairing, i: Indices, j: Indices, mirrors: Floats) -> tuple[Floats, Indices]:
    """How well prediction j explains reference i (a rank, plus a fraction that breaks ties), and as what.

    The two are on one frame, or would overlap well if they were.
    """
    truth, predicted = pairing.truth.ragged, pairing.predicted.ragged
    a, b = truth.corners.take(i, axis=0), predicted.corners.take(j, axis=0)
    frame, other = pairing.truth.boxes.frame[i], pairing.predicted.boxes.frame[j]
    overlap, apart, (axis, extent), axes = row_iou(a, b), np.abs(frame - other), mirrors.T, a.shape[1] // 2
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
    at_origin = map(_at_origin, (a, b))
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
