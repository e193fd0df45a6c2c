"""From voxels to 8-bit frames on the CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, kernel, leaf
from volgrid_kernels.lanes import LANES, blend, transpose
from volgrid_kernels.taps import FACE

Floats = NDArray[np.float32]
Taps = tuple[NDArray[np.uint32], Floats]


@inline
def _window(voxels: NDArray[Any], low: np.float32, gain: np.float32, out: Floats) -> None:
    for x in range(len(voxels)):
        grey = (np.float32(voxels[x]) - low) * gain
        grey = grey if grey > 0 else np.float32(0)  # NaN too
        out[x] = grey if grey < 255 else np.float32(255)


@inline
def _widen(grey: Floats, columns: Taps, turned: Floats, mixed: Floats, wide: Floats, row: int) -> None:
    """Resamples eight rows along x, into `wide` from `row` on. Turned on their side, each column is one vector."""
    index, weight = columns
    for x in range(0, len(turned), LANES):
        transpose(grey, 0, x, turned, x, 0)
    for x in range(index.shape[1]):
        blend(mixed, x, turned, index[0, x], weight[0, x], turned, index[1, x], weight[1, x])
    for tap in range(2, len(index)):
        for x in range(index.shape[1]):
            blend(mixed, x, mixed, x, 1, turned, index[tap, x], weight[tap, x])
    for x in range(0, len(mixed), LANES):
        transpose(mixed, x, 0, wide, row, x)


@leaf
def _frame(
    plane: NDArray[Any], levels: Floats, rows: Taps, columns: Taps, scratch: tuple[Floats, ...], out: NDArray[np.uint8]
) -> None:
    (index, weight), (height, width), (grey, turned, mixed, wide, line) = rows, out.shape, scratch
    start, end = np.int64(index[0, 0]), np.int64(index[-1, -1])  # the table runs one way, so these are its extremes
    flipped, ready, bottom = start > end, min(start, end) // LANES * LANES, max(start, end)
    wrap = len(wide) - 1
    for step in range(height):
        y = height - 1 - step if flipped else step
        while ready <= max(index[0, y], index[-1, y]):
            for row in range(LANES):
                _window(plane[min(ready + row, bottom)], levels[0], levels[1], grey[row])
            _widen(grey, columns, turned, mixed, wide, ready & wrap)
            ready += LANES
        pixels = out[y]
        if len(index) == 2:
            p, q, u, v = wide[index[0, y] & wrap], wide[index[1, y] & wrap], weight[0, y], weight[1, y]
            for x in range(width):
                pixels[x] = np.int32(p[x] * u + (q[x] * v + np.float32(0.5)))
            continue
        line[:] = 0.5
        for tap in range(len(index)):
            p, u = wide[index[tap, y] & wrap], weight[tap, y]
            for x in range(width):
                line[x] += p[x] * u
        for x in range(width):
            pixels[x] = np.int32(line[x])


@kernel
def draw(planes: NDArray[Any], levels: Floats, rows: Taps, columns: Taps, out: NDArray[np.uint8]) -> None:
    """Windows each of (n, h, w) planes to (value - levels[n, 0]) * levels[n, 1] in 0 to 255, then resamples it.

    NaN is black. Rows are widened as they are needed, into a ring that stays in the nearest cache.
    """
    ring = LANES
    while ring < len(rows[0]) + LANES:
        ring *= 2
    before, after = -(-planes.shape[2] // LANES) * LANES, -(-out.shape[2] // LANES) * LANES
    grey, turned = np.zeros((LANES, before), np.float32), np.empty((before, LANES), np.float32)
    mixed, wide = np.zeros((after, LANES), np.float32), np.empty((ring, after), np.float32)
    scratch = grey, turned, mixed, wide, np.empty(after, np.float32)
    for frame in range(len(planes)):
        _frame(planes[frame], levels[frame], rows, columns, scratch, out[frame])


@inline
def _between(position: float, length: int) -> tuple[int, int, float]:
    position = min(max(position, 0.0), length - 1.0)
    below = int(position)
    return below, min(below + 1, length - 1), position - below


@inline
def _trilinear(voxels: NDArray[Any], z: float, y: float, x: float) -> float:
    depth, height, width = voxels.shape
    (z0, z1, dz), (y0, y1, dy), (x0, x1, dx) = _between(z, depth), _between(y, height), _between(x, width)
    value = 0.0
    for k, along_z in ((z0, 1 - dz), (z1, dz)):
        for j, along_y in ((y0, 1 - dy), (y1, dy)):
            value += along_z * along_y * (voxels[k, j, x0] * (1 - dx) + voxels[k, j, x1] * dx)
    return value


@kernel
def reslice(
    voxels: NDArray[Any],
    matrix: NDArray[np.float64],
    spans: NDArray[np.int64],
    slope: float,
    intercept: float,
    out: Floats,
) -> None:
    """Frame n of `out` is the maximum of the real values on the oblique slices spans[n, 0]:spans[n, 1].

    The 3×4 `matrix` takes an oblique (slice, row, column, 1) to an index of `voxels`. Values are trilinear out to
    the faces of the volume, and NaN beyond.
    """
    out[:] = np.nan
    last_z, last_y, last_x = voxels.shape[0] - 1, voxels.shape[1] - 1, voxels.shape[2] - 1
    for frame in range(len(out)):
        for at in range(spans[frame, 0], spans[frame, 1]):
            for row in range(out.shape[1]):
                for column in range(out.shape[2]):
                    z = matrix[0, 0] * at + matrix[0, 1] * row + matrix[0, 2] * column + matrix[0, 3]
                    y = matrix[1, 0] * at + matrix[1, 1] * row + matrix[1, 2] * column + matrix[1, 3]
                    x = matrix[2, 0] * at + matrix[2, 1] * row + matrix[2, 2] * column + matrix[2, 3]
                    if max(-z, -y, -x, z - last_z, y - last_y, x - last_x) <= FACE:
                        value = _trilinear(voxels, z, y, x) * slope + intercept
                        out[frame, row, column] = np.fmax(out[frame, row, column], value)
