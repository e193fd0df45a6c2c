"""Tells an image from all others, by numbers that stay the same in another format, data type or order of axes.

They are taken from a lattice of voxels that is symmetric about the image's centre, so a flip or a swap of axes leaves
it in place. A histogram would not do: scans that were matched to one template all have the same.
"""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from volgrid.geometry.scaling import real_values
from volgrid.store.summaries import Scale

Likeness = list[float]
"""The lattice's mean magnitude, its deviation, and its mean magnitude with weights that fall towards the edges."""

_MOST_SAMPLES = 32  # along an axis
_LEAST_VALUES = 16  # an image with fewer is a drawing, such as a phantom, and another may be its mirror image
_GREATEST = 1e100  # whose square is still finite
_DIGITS = 6
_ERROR = 3e-7  # relative; another format may keep the values, or their slope, in single precision


def likeness_of(stored: Any, scale: Scale) -> Likeness:
    """Of the first volume of an array, or of a scan's `stored`. Empty for a drawing. `scale` is (slope, intercept)."""
    first_volume = (0,) * (len(stored.shape) - 3)
    lattice = stored[(*first_volume, *map(_symmetric_samples, stored.shape[-3:]))]
    values = np.real(real_values(lattice, *scale)).astype(np.float64)
    values = np.nan_to_num(values, posinf=0, neginf=0).clip(-_GREATEST, _GREATEST)
    if len(np.unique(values)) < _LEAST_VALUES:
        return []
    magnitudes = np.abs(values)  # a mean near 0 would have no stable digits
    slices, rows, columns = np.ix_(*map(np.hamming, values.shape))
    weighted = magnitudes * slices * rows * columns
    return [float(magnitudes.mean()), float(values.std()), float(weighted.mean())]


def checksum_of(likeness: Likeness, shape: Sequence[int]) -> str:
    return _hashed(map(_rounded, likeness), shape)


def possible_checksums(likeness: Likeness, shape: Sequence[int]) -> set[str]:
    """Those that the image may have had in another format, where a number could round the other way."""
    roundings = [{_rounded(number * (1 - _ERROR)), _rounded(number * (1 + _ERROR))} for number in likeness]
    return {_hashed(rounded, shape) for rounded in product(*roundings)}


def _symmetric_samples(length: int) -> slice:
    """It leaves out as many voxels at one end as at the other. With an odd step, that is always possible."""
    step = 2 * (length // _MOST_SAMPLES) + 1
    left_out = (length - 1) % step
    if left_out % 2:
        left_out += step
    return slice(left_out // 2, length - left_out // 2, step)


def _rounded(number: float) -> str:
    return f"{number:.{_DIGITS}g}"


def _hashed(rounded: Iterable[str], shape: Sequence[int]) -> str:
    lengths = sorted(length for length in shape if length > 1)
    text = " ".join([*map(str, lengths), *rounded])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
