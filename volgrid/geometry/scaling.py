"""Real-world values from a file's stored numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def real_dtype(stored: np.dtype[Any], slope: float, intercept: float) -> np.dtype[Any]:
    if slope == 1 and intercept == 0:
        return stored
    return np.dtype(np.complex64 if stored.kind == "c" else np.float32)


def real_values(stored: NDArray[Any], slope: float, intercept: float) -> NDArray[Any]:
    """`stored * slope + intercept`, worked out in double precision and rounded once."""
    if slope == 1 and intercept == 0:
        return stored
    real = np.empty(stored.shape, real_dtype(stored.dtype, slope, intercept))
    if slope == 1 and stored.itemsize <= 2 and float(np.float32(intercept)) == intercept:  # CT: single precision does
        return np.add(stored, np.float32(intercept), out=real)
    source, target = stored.reshape(-1), real.reshape(-1)
    for start in range(0, stored.size, step := 1 << 15):  # the doubles stay in the cache
        target[start : start + step] = source[start : start + step] * np.float64(slope) + intercept
    return real
