"""One-pass checks of large inputs."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel


@kernel
def first_bad_box(corners: NDArray[np.float64]) -> int:
    """Index of the first row of (n, 4) or (n, 6) corners that is reversed or not finite; -1 if there is none."""
    axes = corners.shape[1] // 2
    for row in range(len(corners)):
        good = True
        for axis in range(axes):
            extent = corners[row, axes + axis] - corners[row, axis]
            good &= (extent >= 0) & (extent < np.inf)
        if not good:
            return row
    return -1
