"""IoU, GIoU and DIoU on the CPU. Rows are 4 or 6 ordered, finite corners; results have their dtype."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.arrays import readonly
from volgrid_kernels.jit import inline, kernel
from volgrid_kernels.measures import DIOU, GIOU, IOU
from volgrid_kernels.sorting import bisect
from volgrid_kernels.threads import run_blocks

Floats = NDArray[Any]
Box = tuple[Any, ...]

_BLOCK_PAIRS = 250_000


@inline
def _box(corners: Floats, axes: int) -> Box:
    """Six corners as a tuple, which stays in registers. In 2D the z's are never used."""
    return corners[0], corners[1], corners[axes - 1], corners[axes], corners[axes + 1], corners[2 * axes - 1]


@inline
def _volume(width: Any, height: Any, depth: Any, axes: int) -> Any:
    return width * height * depth if axes == 3 else width * height


@inline
def _squared(width: Any, height: Any, depth: Any, axes: int) -> Any:
    return width * width + height * height + depth * depth if axes == 3 else width * width + height * height


@inline
def _measure(a: Box, b: Box, axes: int, measure: int) -> Any:
    zero = np.float32(0)  # a plain 0.0 would widen float32 arithmetic
    shared = _volume(
        max(min(a[3], b[3]) - max(a[0], b[0]), zero),
        max(min(a[4], b[4]) - max(a[1], b[1]), zero),
        max(min(a[5], b[5]) - max(a[2], b[2]), zero),
        axes,
    )
    union = _volume(a[3] - a[0], a[4] - a[1], a[5] - a[2], axes) + _volume(b[3] - b[0], b[4] - b[1], b[5] - b[2], axes)
    union -= shared
    iou = shared / union if shared > 0 else zero
    width = max(a[3], b[3]) - min(a[0], b[0])
    height = max(a[4], b[4]) - min(a[1], b[1])
    depth = max(a[5], b[5]) - min(a[2], b[2])
    if measure == GIOU:
        hull = _volume(width, height, depth, axes)
        return iou - ((hull - union) / hull if hull > 0 else zero)
    if measure == DIOU:
        diagonal = np.float32(4) * _squared(width, height, depth, axes)
        apart = _squared(
            (a[0] - b[0]) + (a[3] - b[3]), (a[1] - b[1]) + (a[4] - b[4]), (a[2] - b[2]) + (a[5] - b[5]), axes
        )
        return iou - (apart / diagonal if diagonal > 0 else zero)
    return iou


@cache
def _pairwise(axes: int, measure: int) -> Callable[..., None]:
    """A kernel in which `axes` and `measure` are constants, so that its inner loop has no branch and vectorises."""

    def fill(a: Floats, b_columns: Floats, out: Floats, start: int, stop: int) -> None:
        for at in range(start, stop):
            batch, row = divmod(at, a.shape[1])
            box, others, line = _box(a[batch, row], axes), b_columns[batch], out[batch, row]
            x1, y1, z1 = others[0], others[1], others[axes - 1]
            x2, y2, z2 = others[axes], others[axes + 1], others[2 * axes - 1]
            for j in range(len(line)):
                line[j] = _measure(box, (x1[j], y1[j], z1[j], x2[j], y2[j], z2[j]), axes, measure)

    return kernel(fill)


@kernel
def _aligned(a: Floats, b: Floats, measure: int, out: Floats) -> None:
    axes = a.shape[1] // 2
    for row in range(len(a)):
        out[row] = _measure(_box(a[row], axes), _box(b[row], axes), axes, measure)


def pairwise(a: Floats, b: Floats, measure: int) -> Floats:
    """(batch, n, corners) against (batch, m, corners), as (batch, n, m)."""
    out = np.empty((*a.shape[:2], b.shape[1]), a.dtype)
    fill, a, columns = _pairwise(a.shape[2] // 2, measure), readonly(a), readonly(b.transpose(0, 2, 1))
    rows = max(_BLOCK_PAIRS // max(b.shape[1], 1), 1)
    run_blocks(lambda start, stop: fill(a, columns, out, start, stop), a.shape[0] * a.shape[1], min_block=rows)
    return out


def aligned(a: Floats, b: Floats, measure: int) -> Floats:
    """Row i of (n, corners) against row i of another, as (n,)."""
    out, a, b = np.empty(len(a), a.dtype), readonly(a), readonly(b)
    run_blocks(lambda i, j: _aligned(a[i:j], b[i:j], measure, out[i:j]), len(a), min_block=_BLOCK_PAIRS)
    return out


@kernel
def suppress(
    corners: Floats, ranked: NDArray[np.int64], offsets: NDArray[np.int64], threshold: float
) -> NDArray[np.int64]:
    """For each row, the best kept row whose IoU with it is above `threshold` (at least 0); itself if NMS keeps it.

    Group g owns rows offsets[g]:offsets[g + 1], which ascend in x1; the same stretch of `ranked` lists them best
    first. A kept box is compared only with those that it can meet along x.
    """
    axes = corners.shape[1] // 2
    left, reach = corners[:, 0].copy(), corners[:, axes].copy()
    owners = np.full(len(corners), -1)
    for group in range(len(offsets) - 1):
        start, stop = offsets[group], offsets[group + 1]
        for row in range(start + 1, stop):
            reach[row] = max(reach[row], reach[row - 1])
        for row in ranked[start:stop]:
            if owners[row] >= 0:
                continue
            owners[row] = row
            box = _box(corners[row], axes)
            first = bisect(reach, start, stop, box[0])
            for other in range(first, bisect(left, start, stop, box[3])):
                if owners[other] < 0 and _measure(box, _box(corners[other], axes), axes, IOU) > threshold:
                    owners[other] = row
    return owners
