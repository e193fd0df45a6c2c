"""The kernels of `warp` for a map that keeps each row within a row, as a change of spacing does.

They take the same arguments. Every row has the same columns, so those are worked out once, and the four rows of the
block that a row lies between are blended whole.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel, leaf
from volgrid_kernels.memory import prefetch
from volgrid_kernels.warp import TIE, Floats, between, cell

_AHEAD = 2  # rows of the output


@leaf
def _place(matrix: Floats, origin: Floats, axis: int, z: int, y: int) -> float:
    return float(matrix[axis, 0] * z + matrix[axis, 1] * y + matrix[axis, 3] - origin[axis])


@leaf
def _ahead(matrix: Floats, height: int, width: int) -> int:
    """How far on in the flat block the row to prefetch lies."""
    return int((np.int64(_AHEAD * matrix[0, 1]) * height + np.int64(_AHEAD * matrix[1, 1])) * width)


@leaf
def _fetch(voxels: NDArray[Any], first: int, count: int) -> None:
    for at in range(first, first + count, 64 // voxels.itemsize):
        prefetch(voxels, at)


@kernel
def linear(
    block: NDArray[Any],
    origin: Floats,
    matrix: Floats,
    bends: Floats,
    basis: Floats,
    levels: NDArray[np.float32],
    out: NDArray[np.float32],
    rows: int,
    columns: int,
    start: int,
    stop: int,
) -> None:
    gain, offset, low, high, outside = levels[0], levels[1], levels[2], levels[3], levels[4]
    depth, height, width = block.shape
    right, down, deeper = np.int64(width > 1), width * (height > 1), width * height * (depth > 1)
    lefts, shares, inside = np.empty(columns, np.uint32), np.empty(columns, np.float32), np.empty(columns, np.int32)
    for x in range(columns):
        lefts[x], shares[x], inside[x] = cell(matrix[2, 3] + matrix[2, 2] * x - origin[2], width)
    first = np.int64(min(lefts[0], lefts[-1]))
    count = np.int64(max(lefts[0], lefts[-1])) + right + 1 - first
    voxels, blend = block.reshape(-1), np.empty(width, np.float32)
    spanned, following = blend[first : first + count], blend[right:]
    ahead = _ahead(matrix, height, width)
    for z in range(start, stop):
        for y in range(rows):
            k, k_share, k_inside = cell(_place(matrix, origin, 0, z, y), depth)
            j, j_share, j_inside = cell(_place(matrix, origin, 1, z, y), height)
            at, target, holds = np.int64(k * height + j) * width + first, out[z, y], np.int32(k_inside & j_inside)
            for step in (0, down, deeper, deeper + down):
                _fetch(voxels, at + ahead + step, count)
            _blend_rows(voxels[at:], down, deeper, np.float32(j_share), np.float32(k_share), spanned)
            for x in range(columns):
                target[x] = between(blend[lefts[x]], following[lefts[x]], shares[x])
            for x in range(columns):
                target[x] = min(max(target[x] * gain + offset, low), high) if inside[x] & holds else outside


@kernel
def nearest(
    block: NDArray[Any],
    origin: Floats,
    matrix: Floats,
    bends: Floats,
    basis: Floats,
    outside: Any,
    out: NDArray[Any],
    rows: int,
    columns: int,
    start: int,
    stop: int,
) -> None:
    depth, height, width = block.shape
    places, low, high = np.empty(columns, np.uint32), 0, 0
    for x in range(columns):
        i = np.floor(matrix[2, 3] + matrix[2, 2] * x - origin[2] + (0.5 + TIE))
        places[x] = min(max(i, 0.0), width - 1.0)
        if 0 <= i < width:
            high = x + 1
        elif high == low:
            low = high = x + 1
    voxels, held = block.reshape(-1), places[low:high]
    first, count = np.int64(min(places[0], places[-1])), np.int64(abs(matrix[2, 2]) * len(held))
    ahead = _ahead(matrix, height, width) + first
    for z in range(start, stop):
        for y in range(rows):
            k = np.floor(_place(matrix, origin, 0, z, y) + (0.5 + TIE))
            j = np.floor(_place(matrix, origin, 1, z, y) + (0.5 + TIE))
            target = out[z, y]
            for x in range(columns):
                target[x] = outside
            if 0 <= k < depth and 0 <= j < height:
                at = np.int64(k * height + j) * width
                _fetch(voxels, at + ahead, count)
                source, within = voxels[at:], target[low:]
                for x in range(len(held)):
                    within[x] = source[held[x]]


@kernel
def argmax(
    scores: NDArray[np.float32],
    agreed: NDArray[np.int16],
    limits: Floats,
    origin: Floats,
    matrix: Floats,
    bends: Floats,
    basis: Floats,
    out: NDArray[Any],
    rows: int,
    columns: int,
    start: int,
    stop: int,
) -> None:
    depth, height, width = agreed.shape
    right, down, deeper = np.int64(width > 1), width * (height > 1), width * height * (depth > 1)
    lefts, shares, first, end = np.empty(columns, np.uint32), np.empty(columns, np.float32), columns, 0
    for x in range(columns):
        point = matrix[2, 3] + matrix[2, 2] * x - origin[2]
        lefts[x], shares[x], inside = cell(point, width)
        if inside and limits[0, 2] <= point <= limits[1, 2]:
            first, end = min(first, x), x + 1
    disputed, blend = np.empty(columns, np.uint32), np.empty(width, np.float32)
    tops, bests, following = np.empty(columns, np.float32), np.empty(columns, np.int32), blend[right:]
    disputed_lefts, disputed_shares = np.empty_like(lefts), np.empty_like(shares)
    for z in range(start, stop):
        for y in range(rows):
            through, across = _place(matrix, origin, 0, z, y), _place(matrix, origin, 1, z, y)
            (k, k_share, k_inside), (j, j_share, j_inside) = cell(through, depth), cell(across, height)
            limited = limits[0, 0] <= through <= limits[1, 0] and limits[0, 1] <= across <= limits[1, 1]
            if not (k_inside and j_inside and limited):
                continue
            settled, target, count = agreed[np.int64(k), np.int64(j)], out[z, y], np.uint64(0)
            for x in range(np.uint64(first), np.uint64(end)):
                label = settled[lefts[x]]
                target[x], disputed[count] = max(label, 0), x
                count += np.uint64(label < 0)
            if not count:
                continue
            for n in range(count):
                disputed_lefts[n], disputed_shares[n], tops[n] = lefts[disputed[n]], shares[disputed[n]], -np.inf
            at, u, v = np.int64(k * height + j) * width, np.float32(j_share), np.float32(k_share)
            for rival in range(len(scores)):
                _blend_rows(scores[rival, at:], down, deeper, u, v, blend)
                _contest(blend, following, disputed_lefts, disputed_shares, rival, tops[:count], bests)
            for n in range(count):
                target[disputed[n]] = bests[n]


@leaf
def _blend_rows(voxels: NDArray[Any], down: int, deeper: int, across: Any, through: Any, out: Any) -> None:
    """Between the row that `voxels` begin with and the three beyond it."""
    a, b, c, d = voxels, voxels[down:], voxels[deeper:], voxels[deeper + down :]
    for x in range(len(out)):
        out[x] = between(between(a[x], b[x], across), between(c[x], d[x], across), through)


@leaf
def _contest(row: Any, following: Any, lefts: Any, shares: Any, label: int, tops: Any, bests: Any) -> None:
    """Gives `label` the points at which its `row` of scores beats the `tops` so far."""
    for n in range(len(tops)):
        value = between(row[lefts[n]], following[lefts[n]], shares[n])
        leads = value > tops[n]
        tops[n], bests[n] = value if leads else tops[n], label if leads else bests[n]
