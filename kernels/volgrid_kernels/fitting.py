"""What to do with a model's boxes that do not fit their image."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel

CLIPPED, INVALID, NOT_FINITE = 1, 2, 3
_FARTHEST = 1e12  # keeps areas finite where the size is unknown


@kernel
def fit_to_images(
    corners: NDArray[np.float64], image: NDArray[np.int64], sizes: NDArray[np.float64]
) -> NDArray[np.int8]:
    """Clip (n, 4) corners in place to `sizes[image]` (width, height; NaN if unknown), and give each box's fate.

    A box that is reversed, not finite or wholly outside becomes all zeros.
    """
    fates = np.zeros(len(corners), np.int8)
    for box in range(len(corners)):
        fate = 0
        for axis in range(2):
            low, high, side = corners[box, axis], corners[box, axis + 2], sizes[image[box], axis]
            first, last = (-_FARTHEST, _FARTHEST) if np.isnan(side) else (0.0, side)
            if not (np.isfinite(low) and np.isfinite(high)):
                fate = NOT_FINITE
            elif high < low or (low < first and high <= first) or (low >= last and high > last):
                fate = max(fate, INVALID)
            elif low < first or high > last:
                corners[box, axis], corners[box, axis + 2] = max(low, first), min(high, last)
                fate = max(fate, CLIPPED)
        if fate >= INVALID:
            corners[box] = 0
        fates[box] = fate
    return fates
