"""The intensity steps of augmentation, each in few passes over a patch.

A `volume` is C-contiguous float32 (slice, row, column), and is changed in place. Sums run in a fixed order, so a result
depends on neither threads nor the width of the processor's vectors.
"""

import math

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, kernel, leaf

Floats = NDArray[np.float32]

_F = np.float32
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_ROOT_OF_A_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))  # as bits
_LN_2 = math.log(2)


@kernel
def mean_and_deviation(volume: Floats) -> tuple[float, float]:
    rows = volume.reshape(-1, volume.shape[2])
    first = np.float64(rows[0, 0])  # comes off every value, so that a large mean does not swamp the squares
    sums, squares = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for y in range(len(rows)):  # each column has its own totals, so that the inner loop vectorises
        row = rows[y]
        for x in range(len(row)):
            value = row[x] - first
            sums[x] += value
            squares[x] += value * value
    total, square_total = 0.0, 0.0
    for x in range(len(sums)):
        total += sums[x]
        square_total += squares[x]
    mean = total / volume.size
    return first + mean, math.sqrt(max(square_total / volume.size - mean * mean, 0.0))


@kernel
def rescale(
    volume: Floats, centre: np.float32, gain: np.float32, offset: np.float32, low: np.float32, high: np.float32
) -> None:
    """`(value - centre) * gain + offset`, clipped."""
    values = volume.reshape(-1)
    for at in range(len(values)):
        values[at] = min(max((values[at] - centre) * gain + offset, low), high)


@kernel
def raise_to_power(volume: Floats, zero: np.float32, gain: np.float32, floor: np.float32, power: np.float32) -> None:
    """`((value - zero) * gain + floor) ** power`, for bases from `floor` to 1, to about six digits.

    The C library's power function does not vectorise, and takes ten times as long.
    """
    values = volume.reshape(-1)
    for at in range(len(values)):
        values[at] = _log2((values[at] - zero) * gain + floor) * power
    for at in range(len(values)):
        values[at] = _exp2(values[at])


@inline
def _log2(value: np.float32) -> np.float32:
    """Splits it into a power of 2 and a factor near 1, whose logarithm is the series of 2 artanh."""
    bits = _F(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_OF_A_HALF) >> _MANTISSA_BITS)
    factor = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
    ratio = (factor - _F(1)) / (factor + _F(1))
    square = ratio * ratio
    series = _F(1) + square * (_F(1 / 3) + square * (_F(1 / 5) + square * _F(1 / 7)))
    return _F(exponent) + ratio * series * _F(2 / _LN_2)


@inline
def _exp2(value: np.float32) -> np.float32:
    """Splits it into a whole number, which becomes a float's exponent, and a rest for Taylor's series."""
    value = max(value, _F(1 - _EXPONENT_BIAS))
    whole = np.floor(value + _F(0.5))
    rest = (value - whole) * _F(_LN_2)
    series = _F(1 / 24) + rest * (_F(1 / 120) + rest * _F(1 / 720))
    series = _F(1) + rest * (_F(1) + rest * (_F(1 / 2) + rest * (_F(1 / 6) + rest * series)))
    return series * np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)


@kernel
def add_noise(volume: Floats, amounts: Floats, picks: NDArray[np.uint16]) -> None:
    """Adds `amounts[pick]` to each voxel. There are 2¹⁶ amounts, and a pick or more for each voxel."""
    values = volume.reshape(-1)
    for at in range(len(values)):
        values[at] += amounts[picks[at]]


@kernel
def filter_axes(volume: Floats, slice_bands: Floats, row_bands: Floats, column_bands: Floats) -> None:
    """Multiplies by a banded matrix along each axis.

    `bands[reach + offset, at]` is the weight, in the result at `at`, of the voxel at `at + offset`. It is 0 where that
    voxel does not exist.
    """
    depth, height, width = volume.shape
    reach = len(column_bands) // 2
    padded = np.zeros(width + 2 * reach, np.float32)
    lines = np.empty((max(depth, height), width), np.float32)  # what is being mixed stays in the processor's cache
    for z in range(depth):
        for y in range(height):
            _copy(volume[z, y], padded[reach:])
            _mix_columns(padded, column_bands, lines[y])
        for y in range(height):
            _mix_lines(lines, row_bands, y, volume[z, y])
    for y in range(height):
        for z in range(depth):
            _copy(volume[z, y], lines[z])
        for z in range(depth):
            _mix_lines(lines, slice_bands, z, volume[z, y])


@leaf
def _copy(source: Floats, target: Floats) -> None:
    for x in range(len(source)):
        target[x] = source[x]


@leaf
def _mix_columns(padded: Floats, bands: Floats, out: Floats) -> None:
    for x in range(len(out)):
        out[x] = 0
    for band in range(len(bands)):
        weights, shifted = bands[band], padded[band:]
        for x in range(len(out)):
            out[x] += weights[x] * shifted[x]


@leaf
def _mix_lines(lines: Floats, bands: Floats, at: int, out: Floats) -> None:
    for x in range(len(out)):
        out[x] = 0
    for band in range(len(bands)):
        weight = bands[band, at]
        if weight != 0:
            line = lines[at + band - len(bands) // 2]
            for x in range(len(out)):
                out[x] += weight * line[x]
