"""Overlap between tracks: area shared, summed over frames, against area covered."""

import numpy as np

from volgrid_kernels.arrays import Ragged
from volgrid_kernels.assignment import Floats, Indices, assign, workspace
from volgrid_kernels.jit import internal, kernel
from volgrid_kernels.sorting import sort_rows


@kernel
def match_tracks(
    truth: Ragged, truth_track: Indices, predicted: Ragged, predicted_track: Indices, scores: Floats
) -> None:
    """Put in each item's row of `scores` the mean IoU of its reference tracks under the best pairing, and the IoU
    of the two sets of keys. Rows are sorted by key and then track; an item's tracks are numbered without gaps.
    """
    for item in range(len(scores)):
        a, a_stop, b, b_stop = truth.starts[item], truth.stops[item], predicted.starts[item], predicted.stops[item]
        if a == a_stop or b == b_stop:
            scores[item, 0] = scores[item, 1] = np.nan if a == a_stop else 0.0
            continue
        a_first, a_areas, a_keys = _areas(truth, truth_track, a, a_stop)
        b_first, b_areas, b_keys = _areas(predicted, predicted_track, b, b_stop)
        wanted, given = len(a_areas), len(b_areas)
        a_step, b_step = (given, 1) if wanted <= given else (1, wanted)
        gain, shared_keys = np.zeros(wanted * given), 0
        while a < a_stop:
            a_end = _part_end(truth.key, truth_track, a, a_stop)
            while b < b_stop and predicted.key[b] < truth.key[a]:
                b += 1
            other = b
            while other < b_stop and predicted.key[other] == truth.key[a]:
                other_end = _part_end(predicted.key, predicted_track, other, b_stop)
                cell = (truth_track[a] - a_first) * a_step + (predicted_track[other] - b_first) * b_step
                gain[cell] += _shared_area(truth.corners[a:a_end], predicted.corners[other:other_end])
                other = other_end
            shared_keys += other > b and (a_end == a_stop or truth.key[a_end] != truth.key[a])
            a = a_end
        for i in range(wanted):
            for j in range(given):
                shared = gain[i * a_step + j * b_step]
                if shared > 0:
                    gain[i * a_step + j * b_step] = shared / (a_areas[i] + b_areas[j] - shared)
        short, long = min(wanted, given), max(wanted, given)
        floats, indices = workspace(long)
        assign(gain, short, long, floats, indices)
        total = 0.0
        for row in range(short):
            total += gain[row * long + indices[0, row]] if indices[0, row] >= 0 else 0.0
        scores[item, 0], scores[item, 1] = total / wanted, shared_keys / (a_keys + b_keys - shared_keys)


@internal
def _part_end(key: Indices, track: Indices, at: int, stop: int) -> int:
    """The end of the rows that hold one track's boxes on one frame."""
    end = at + 1
    while end < stop and key[end] == key[at] and track[end] == track[at]:
        end += 1
    return end


@internal
def _areas(boxes: Ragged, track: Indices, start: int, stop: int) -> tuple[int, Floats, int]:
    """An item's first track, the area that each of its tracks covers, and how many keys it has."""
    first = last = track[start]
    for row in range(start, stop):
        first, last = min(first, track[row]), max(last, track[row])
    areas, keys, at = np.zeros(last - first + 1), 0, start
    while at < stop:
        end = _part_end(boxes.key, track, at, stop)
        areas[track[at] - first] += _covered_area(boxes.corners[at:end])
        keys += at == start or boxes.key[at] != boxes.key[at - 1]
        at = end
    return first, areas, keys


@internal
def _shared_area(a: Floats, b: Floats) -> float:
    pieces, count = np.empty((len(a) * len(b), 4)), 0
    for i in range(len(a)):
        for j in range(len(b)):
            for low in range(2):
                pieces[count, low] = max(a[i, low], b[j, low])
                pieces[count, low + 2] = min(a[i, low + 2], b[j, low + 2])
            count += pieces[count, 0] < pieces[count, 2] and pieces[count, 1] < pieces[count, 3]
    return _covered_area(pieces[:count]) if count else 0.0


@internal
def _covered_area(boxes: Floats) -> float:
    """The area of the union. Where a lesion splits, its boxes on one frame may overlap, and must count once."""
    if len(boxes) == 1:
        return (boxes[0, 2] - boxes[0, 0]) * (boxes[0, 3] - boxes[0, 1])
    from_top, area, left = np.empty(len(boxes), np.int64), 0.0, np.inf
    for at in range(len(boxes)):
        from_top[at], left = at, min(left, boxes[at, 0])
    sort_rows(from_top, boxes[:, 1])
    while True:  # over the strips between neighbouring vertical edges
        right, height, bottom = np.inf, 0.0, -np.inf
        for box in from_top:
            if boxes[box, 0] > left:
                right = min(right, boxes[box, 0])
            elif boxes[box, 2] > left:
                right = min(right, boxes[box, 2])
                height += max(boxes[box, 3] - max(boxes[box, 1], bottom), 0.0)
                bottom = max(bottom, boxes[box, 3])
        if right == np.inf:
            return area
        area, left = area + (right - left) * height, right
