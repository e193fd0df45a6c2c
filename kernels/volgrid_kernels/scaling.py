"""Copies between blocks of voxels in one pass. NumPy takes several, and copies short or reversed rows slowly.

Indices are made unsigned where a loop must vectorise: a signed one needs a test for wrapping round.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel
from volgrid_kernels.memory import CACHE_LINE, prefetch


@kernel
def scale(
    block: NDArray[Any],
    first: NDArray[np.int64],
    shape: NDArray[np.int64],
    flips: NDArray[np.bool_],
    levels: NDArray[np.floating[Any]],
    out: NDArray[np.float32],
) -> None:
    """Writes the `shape` voxels of `block` from `first` on, flipped, to the near corner of `out`.

    Both are (channel, slice, row, column). `levels` is gain, offset, and the least and the greatest result; its dtype
    sets the precision. A voxel that is not finite counts as 0 after the gain and the offset.
    """
    gain, offset, low, high = levels[0], levels[1], np.float32(levels[2]), np.float32(levels[3])
    slices, rows, columns = shape[0], shape[1], shape[2]
    line, next_plane = CACHE_LINE // block.itemsize, block.shape[2] * block.shape[3] * (-1 if flips[0] else 1)
    for channel in range(len(block)):
        for z in range(slices):
            for y in range(rows):
                plane, row = slices - 1 - z if flips[0] else z, rows - 1 - y if flips[1] else y
                source, target = block[channel, first[0] + plane, first[1] + row, first[2] :], out[channel, z, y]
                for x in range(0, columns + line - 1, line):
                    prefetch(source, next_plane + x)
                for x in range(columns):
                    stored = type(gain)(source[np.uint64(columns - 1 - x)] if flips[2] else source[x])
                    value = np.float32(stored * gain + offset) if stored - stored == 0 else np.float32(0)
                    target[x] = min(max(value, low), high)


@kernel
def paste(chunks: NDArray[np.uint8], corners: NDArray[np.int64], block: NDArray[np.uint8]) -> None:
    """Copies what `block` holds of each chunk, whose near corner is at its row of `corners`.

    `block` is (channel, slice, row, byte) and `chunks` (chunk, slice, row, byte), so one kernel serves every dtype.
    """
    for chunk in range(len(chunks)):
        channel, z0, y0, x0 = corners[chunk, 0], corners[chunk, 1], corners[chunk, 2], corners[chunk, 3]
        left, right = max(-x0, 0), min(chunks.shape[3], block.shape[3] - x0)
        for z in range(max(-z0, 0), min(chunks.shape[1], block.shape[1] - z0)):
            for y in range(max(-y0, 0), min(chunks.shape[2], block.shape[2] - y0)):
                source, target = chunks[chunk, z, y, left:], block[channel, z0 + z, y0 + y, x0 + left :]
                for x in range(right - left):
                    target[x] = source[x]
