"""Flipping, cropping, resizing and padding one axis, as a table that every renderer reads."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FACE = 0.5 + 2**-12  # from an outer voxel's centre to the volume's face, and a little, so that rounding decides nothing


class Axis(NamedTuple):
    """`length` voxels are flipped or not, cut to `start:stop`, resized to `pixels`, and padded before and after."""

    length: int
    flip: bool
    start: int
    stop: int
    pixels: int
    before: int
    after: int


@lru_cache(maxsize=256)
def taps(axis: Axis) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
    """Pixel p is the sum over t of voxel `index[t, p]` times `weight[t, p]`. There are at least two taps.

    The filter is a triangle that widens when shrinking, as Pillow's bilinear one does. Padding has no weight, and
    every index is inside the crop, so readers need no bounds check.
    """
    kept = axis.stop - axis.start
    scale = kept / axis.pixels
    reach = max(scale, 1.0)
    centres = (np.arange(axis.pixels) + 0.5) * scale
    index = np.floor(centres - reach + 0.5).astype(np.int64) + np.arange(math.ceil(2 * reach))[:, None]
    weight = np.maximum(1 - np.abs(index + 0.5 - centres) / reach, 0) * ((index >= 0) & (index < kept))
    index = np.clip(index, 0, kept - 1) + axis.start
    margins = (0, 0), (axis.before, axis.after)
    return (
        np.pad(axis.length - 1 - index if axis.flip else index, margins, mode="edge").astype(np.uint32),
        np.pad(weight / weight.sum(axis=0), margins).astype(np.float32),
    )
