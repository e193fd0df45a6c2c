"""The one pass from narrow integers to a network's input. NumPy takes three, and copies reversed rows slowly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel


@kernel
def scale(stored: NDArray[Any], flips: NDArray[np.bool_], gain: float, offset: float, out: NDArray[np.float32]) -> None:
    """Writes flipped `stored * gain + offset` to the near corner of `out`. Both are (channel, slice, row, column)."""
    channels, slices, rows, columns = stored.shape
    times, plus = np.float32(gain), np.float32(offset)
    for channel in range(channels):
        for z in range(slices):
            for y in range(rows):
                source = stored[channel, slices - 1 - z if flips[0] else z, rows - 1 - y if flips[1] else y]
                target = out[channel, z, y]
                if flips[2]:
                    for x in range(columns):  # an unsigned index needs no wrap-around test, so this vectorises
                        target[x] = np.float32(source[np.uint64(columns - 1 - x)]) * times + plus
                else:
                    for x in range(columns):
                        target[x] = np.float32(source[x]) * times + plus
