"""The built-in intensity steps on a C-contiguous float32 array, in place. Workers run these."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from volgrid.geometry.warp import Floats
from volgrid_kernels import intensity as kernels

Volume = NDArray[np.float32]

_TINY = 1e-12
_NOISE_LEVELS = 1 << 16


def noise(volume: Volume, deviation: float, seed: int) -> None:
    """Each voxel gets one of many equally likely quantiles of the normal distribution, which is quick to draw."""
    bits = np.random.default_rng(seed).bit_generator.random_raw(-(-volume.size // 4))
    kernels.add_noise(volume, _normal_quantiles() * np.float32(deviation), bits.view(np.uint16))


def contrast(volume: Volume, factor: float) -> None:
    mean, _ = kernels.mean_and_deviation(volume)
    kernels.rescale(volume, *np.array([mean, factor, mean, volume.min(), volume.max()], np.float32))


def gamma(volume: Volume, power: float, *, inverted: bool) -> None:
    """It keeps the mean and the deviation."""
    mean, deviation = kernels.mean_and_deviation(volume)
    low, high = float(volume.min()), float(volume.max())
    sign = -1 if inverted else 1
    zero = high if inverted else low
    kernels.raise_to_power(volume, *np.array([zero, sign / (high - low + _TINY), _TINY, power], np.float32))
    new_mean, new_deviation = kernels.mean_and_deviation(volume)
    gain = sign * deviation / (new_deviation + _TINY)
    kernels.rescale(volume, *np.array([new_mean, gain, mean, -np.inf, np.inf], np.float32))


def filter_axes(volume: Volume, matrices: Sequence[Floats]) -> None:
    kernels.filter_axes(volume, *map(_bands, matrices))


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    return ndtri((np.arange(_NOISE_LEVELS) + 0.5) / _NOISE_LEVELS).astype(np.float32)


def _bands(matrix: Floats) -> NDArray[np.float32]:
    """Its diagonals, out to the farthest that has a weight."""
    rows, columns = np.nonzero(matrix)
    reach = np.abs(columns - rows).max()
    bands = np.zeros((2 * reach + 1, len(matrix)), np.float32)
    bands[reach + columns - rows, rows] = matrix[rows, columns]
    return bands
