"""Sorting and searching inside kernels. numba takes seconds to compile NumPy's own, and a moment for these."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import leaf

_FEW = 192


@leaf
def sort_rows(rows: NDArray[np.int64], keys: NDArray[Any]) -> None:
    """Puts `rows` in the order of `keys[row]`: by insertion where they are few, and else by heapsort."""
    count = len(rows)
    if count <= _FEW:
        for at in range(1, count):
            row = rows[at]
            while at > 0 and keys[rows[at - 1]] > keys[row]:
                rows[at] = rows[at - 1]
                at -= 1
            rows[at] = row
        return
    for top in range(count // 2 - 1, -1, -1):
        _sift(rows, keys, top, count)
    for end in range(count - 1, 0, -1):
        rows[0], rows[end] = rows[end], rows[0]
        _sift(rows, keys, np.int64(0), end)  # a literal would be compiled apart


@leaf
def _sift(rows: NDArray[np.int64], keys: NDArray[Any], at: int, end: int) -> None:
    while 2 * at + 1 < end:
        child = 2 * at + 1
        child += child + 1 < end and keys[rows[child + 1]] > keys[rows[child]]
        if keys[rows[child]] <= keys[rows[at]]:
            return
        rows[at], rows[child], at = rows[child], rows[at], child


@leaf
def bisect(ascending: NDArray[np.float64], low: int, high: int, value: float) -> int:
    """The first place from `low` to `high` that holds `value` or more, or else `high`."""
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low
