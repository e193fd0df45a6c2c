"""The `linear` of `warp` for a map that takes each slice from one slice of the block, and turns all slices alike.

That is how a 2D patch is rotated. Nothing is interpolated between slices, and a row's points serve every slice.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel, leaf
from volgrid_kernels.memory import copy_pair
from volgrid_kernels.warp import Floats, between, cell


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
    """The block must have two columns or more."""
    gain, offset, low, high, outside = levels[0], levels[1], levels[2], levels[3], levels[4]
    depth, height, width = block.shape
    down = width * (height > 1)
    places, inside = np.empty(columns), np.empty(columns, np.int32)
    shares, pairs = np.empty((2, columns), np.float32), np.empty((2, 2 * columns), block.dtype)
    upper, lower = pairs[0], pairs[1]
    for y in range(rows):
        _split_row(matrix, origin, y, height, width, places, shares, inside)
        for z in range(start, stop):
            k = np.int64(np.rint(matrix[0, 0] * z + matrix[0, 3] - origin[0]))
            target = out[z, y]
            if not 0 <= k < depth:
                target[:columns] = outside
                continue
            voxels = block[k].reshape(-1)
            for x in range(columns):
                at = np.int64(places[x])
                copy_pair(voxels, at, upper, 2 * x)
                copy_pair(voxels, at + down, lower, 2 * x)
            for x in range(columns):
                left, right = np.uint64(2 * x), np.uint64(2 * x + 1)
                above = between(upper[left], upper[right], shares[1, x])
                below = between(lower[left], lower[right], shares[1, x])
                value = min(max(between(above, below, shares[0, x]) * gain + offset, low), high)
                target[x] = value if inside[x] else outside


@leaf
def _split_row(
    matrix: Floats,
    origin: Floats,
    y: int,
    height: int,
    width: int,
    places: Floats,
    shares: NDArray[np.float32],
    inside: NDArray[np.int32],
) -> None:
    """Each point of row `y` as the index in a slice of its nearest lower corner, and its share of the way on."""
    first_row, first_column = matrix[1, 1] * y + matrix[1, 3], matrix[2, 1] * y + matrix[2, 3]
    row_step, column_step = matrix[1, 2], matrix[2, 2]
    top, left = origin[1], origin[2]
    for x in range(len(places)):
        row, shares[0, x], row_inside = cell(first_row + row_step * np.int32(x) - top, height)
        column, shares[1, x], column_inside = cell(first_column + column_step * np.int32(x) - left, width)
        places[x], inside[x] = row * width + column, row_inside & column_inside
