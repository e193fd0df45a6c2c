"""Samples a block of voxels at the points that a map gives, a row of the output at a time.

Output voxel (z, y, x) is read at index `matrix @ (z, y, x, 1) + bends[z, y] @ basis[:, x] - origin` of the block.
`matrix` is (3, 4), and `basis` is (terms, columns), with no terms unless the map is elastic. The block ends half a
voxel beyond its outer centres: up to there the outer voxels hold, and past there lies the caller's value.

The kernels fill `out[start:stop, :rows, :columns]`. Each splits a row into short loops, so that all but the one that
fetches voxels vectorise.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, kernel, leaf
from volgrid_kernels.memory import copy_pair, prefetch

TIE = 1e-7  # a point midway between two voxels goes to the farther one, whatever rounding did to it
_RUN = 2048  # voxels whose best scores so far stay in the processor's cache

Floats = NDArray[np.float64]


@leaf
def _trace(matrix: Floats, bends: Floats, basis: Floats, origin: Floats, z: int, y: int, points: Floats) -> None:
    """The origin comes off last, which is exact, so that the result is the same from any block of a scan."""
    for axis in range(3):
        along, step = points[axis], matrix[axis, 2]
        first = matrix[axis, 0] * z + matrix[axis, 1] * y + matrix[axis, 3]
        last = 0.0 if len(basis) else origin[axis]
        for x in range(len(along)):
            along[x] = first + step * np.int32(x) - last
        for term in range(len(basis)):
            weight, curve = bends[z, y, axis, term], basis[term]
            last = origin[axis] if term == len(basis) - 1 else 0.0
            for x in range(len(along)):
                along[x] = along[x] + weight * curve[x] - last


@leaf
def _ahead(matrix: Floats, height: int, width: int) -> int:
    """How far on in the flat block a point's cell lies, one slice and three rows of the output later."""
    k = np.int64(np.floor(matrix[0, 0] + 3 * matrix[0, 1] + 1))
    j = np.int64(np.floor(matrix[1, 0] + 3 * matrix[1, 1] + 1))
    return int((k * height + j) * width + np.int64(matrix[2, 0] + 3 * matrix[2, 1]))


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
    """Trilinear, and then `levels`: gain, offset, the least and the greatest result, and the result outside."""
    gain, offset, low, high, outside = levels[0], levels[1], levels[2], levels[3], levels[4]
    depth, height, width = block.shape
    down, deeper = width * (height > 1), width * height * (depth > 1)
    voxels, points = block.reshape(-1), np.empty((3, columns))
    places, inside = np.empty(columns), np.empty(columns, np.int32)
    shares, pairs = np.empty((3, columns), np.float32), np.empty((4, 2 * columns), block.dtype)
    a, b, c, d = pairs[0], pairs[1], pairs[2], pairs[3]
    ahead = _ahead(matrix, height, width)
    for z in range(start, stop):
        for y in range(rows):
            _trace(matrix, bends, basis, origin, z, y, points)
            _split(points, depth, height, width, places, shares, inside)
            if width > 1:
                for x in range(columns):
                    at = np.int64(places[x])
                    prefetch(voxels, at + ahead)
                    copy_pair(voxels, at, a, 2 * x)
                    copy_pair(voxels, at + down, b, 2 * x)
                    copy_pair(voxels, at + deeper, c, 2 * x)
                    copy_pair(voxels, at + deeper + down, d, 2 * x)
            else:  # a voxel has no neighbour in its row
                for x in range(2 * columns):
                    at = np.int64(places[x // 2])
                    a[x], b[x] = voxels[at], voxels[at + down]
                    c[x], d[x] = voxels[at + deeper], voxels[at + deeper + down]
            target = out[z, y]
            for x in range(columns):
                left, right, share = np.uint64(2 * x), np.uint64(2 * x + 1), shares[2, x]
                near = between(between(a[left], a[right], share), between(b[left], b[right], share), shares[1, x])
                far = between(between(c[left], c[right], share), between(d[left], d[right], share), shares[1, x])
                value = min(max(between(near, far, shares[0, x]) * gain + offset, low), high)
                target[x] = value if inside[x] else outside


@leaf
def between(near: Any, far: Any, share: np.float32) -> np.float32:
    return np.float32(near) + (np.float32(far) - np.float32(near)) * share


@leaf
def _split(
    points: Floats,
    depth: int,
    height: int,
    width: int,
    places: Floats,
    shares: NDArray[np.float32],
    inside: NDArray[np.int32],
) -> None:
    """Each point as the flat index of its nearest lower corner, and its share of the way to the next voxels."""
    for x in range(len(places)):
        z, shares[0, x], z_inside = cell(points[0, x], depth)
        y, shares[1, x], y_inside = cell(points[1, x], height)
        at, shares[2, x], x_inside = cell(points[2, x], width)
        places[x], inside[x] = (z * height + y) * width + at, z_inside & y_inside & x_inside


@leaf
def cell(point: float, length: int) -> tuple[float, float, bool]:
    held = min(max(point, 0.0), length - 1.0)
    corner = min(np.floor(held), max(length - 2.0, 0.0))
    return corner, held - corner, (point >= -0.5 - TIE) & (point < length - 0.5 - TIE)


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
    """The nearest voxel's value, so the output holds only values of the block, and `outside`."""
    depth, height, width = block.shape
    voxels, points, places = block.reshape(-1), np.empty((3, columns)), np.empty(columns)
    ahead = _ahead(matrix, height, width)
    for z in range(start, stop):
        for y in range(rows):
            _trace(matrix, bends, basis, origin, z, y, points)
            for x in range(columns):
                k = np.floor(points[0, x] + (0.5 + TIE))
                j = np.floor(points[1, x] + (0.5 + TIE))
                i = np.floor(points[2, x] + (0.5 + TIE))
                inside = (k >= 0) & (k < depth) & (j >= 0) & (j < height) & (i >= 0) & (i < width)
                places[x] = (k * height + j) * width + i if inside else -1.0
            target = out[z, y]
            for x in range(columns):
                at = np.int64(places[x])
                if at >= 0:
                    prefetch(voxels, at + ahead)
                    target[x] = voxels[np.uint64(at)]
                else:
                    target[x] = outside


@kernel
def best_classes(scores: NDArray[np.float32], best: NDArray[np.int16], start: int, stop: int) -> int:
    """The first class with the highest of the (class, voxel) `scores`, by voxel. Counts those that are not finite."""
    top, unordered = np.empty(_RUN, np.float32), 0
    for first in range(start, stop, _RUN):
        target = best[first : min(first + _RUN, stop)]
        for label in range(len(scores)):
            source = scores[label, first:]
            for at in range(len(target)):
                unordered += source[at] - source[at] != 0
                leads = (label == 0) | (source[at] > top[at])
                top[at], target[at] = source[at] if leads else top[at], label if leads else target[at]
    return unordered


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
    """The class whose trilinear score is highest, at the points within the (2, 3) `limits`. Others are left as is.

    `scores` is (class, voxel). `agreed` has the block's shape, and gives for each voxel the class that is best at it
    and at the seven beyond it, or -1. Such a class is best between them too, and nothing need be interpolated.
    """
    depth, height, width = agreed.shape
    right, down, deeper = np.int64(width > 1), width * (height > 1), width * height * (depth > 1)
    settled, points = agreed.reshape(-1), np.empty((3, columns))
    places, inside, shares = np.empty(columns), np.empty(columns, np.int32), np.empty((3, columns), np.float32)
    disputed, top = np.empty(columns, np.int64), np.empty(columns, np.float32)
    for z in range(start, stop):
        for y in range(rows):
            _trace(matrix, bends, basis, origin, z, y, points)
            _split(points, depth, height, width, places, shares, inside)
            for axis in range(3):
                along, low, high = points[axis], limits[0, axis], limits[1, axis]
                for x in range(columns):
                    inside[x] &= (along[x] >= low) & (along[x] <= high)
            target, count = out[z, y], 0
            for x in range(columns):
                if inside[x]:
                    label = settled[np.uint64(places[x])]
                    target[x], disputed[count], top[count] = max(label, 0), x, -np.inf
                    count += label < 0
            for label in range(len(scores) if count else 0):
                voxels = scores[label]
                for n in range(count):
                    column = np.uint64(disputed[n])
                    at, across, along_row = np.int64(places[column]), shares[1, column], shares[2, column]
                    near = _bilinear(voxels, at, down, right, across, along_row)
                    far = _bilinear(voxels, at + deeper, down, right, across, along_row)
                    value = between(near, far, shares[0, column])
                    leads = value > top[n]
                    top[n], target[column] = value if leads else top[n], label if leads else target[column]


@inline
def _bilinear(voxels: NDArray[np.float32], at: int, down: int, right: int, y: np.float32, x: np.float32) -> np.float32:
    upper = between(voxels[np.uint64(at)], voxels[np.uint64(at + right)], x)
    return between(upper, between(voxels[np.uint64(at + down)], voxels[np.uint64(at + down + right)], x), y)
