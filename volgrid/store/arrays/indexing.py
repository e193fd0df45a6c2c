"""NumPy indexing as two steps: read ascending positions along each axis, then pick from that block in memory."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Positions = range | NDArray[np.intp]


def split_index(index: Any, shape: tuple[int, ...]) -> tuple[list[Positions], tuple[Any, ...]]:
    """The positions to read on each axis, and the index that turns their outer product into NumPy's result."""
    items = [item for given in (index if isinstance(index, tuple) else (index,)) for item in _items(given)]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        raise IndexError(f"Too many indices for a scan of shape {shape}.")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("An index can have only one ellipsis.")
    positions: list[Positions] = []
    picks: list[Any] = []
    for item in items:
        if item is Ellipsis:
            positions += map(range, shape[len(positions) :][:spare])
        elif item is not None:
            wanted, item = _along(item, len(positions), shape[len(positions)])
            positions.append(wanted)
        picks.append(item)
    return [*positions, *map(range, shape[len(positions) :])], tuple(picks)


class _Selected:
    """One axis of a boolean index."""

    def __init__(self, positions: NDArray[np.intp], length: int) -> None:
        self.positions, self.length = positions, length


def _items(given: Any) -> list[Any]:
    if type(given) in (slice, int) or given is None or given is Ellipsis:
        return [given]
    array = np.asarray(given)
    if array.dtype == bool and array.ndim:
        return list(map(_Selected, array.nonzero(), array.shape))
    if array.dtype.kind not in "iu" and array.size:
        raise IndexError(f"A scan is indexed by integers, slices, and arrays of integers or booleans, not {given!r}.")
    return [array.astype(np.intp) if array.ndim else operator.index(given)]


def _along(item: Any, axis: int, length: int) -> tuple[Positions, Any]:
    if isinstance(item, slice):
        wanted = range(length)[item]
        return (wanted, slice(None)) if wanted.step > 0 else (wanted[::-1], slice(None, None, -1))
    if isinstance(item, int):
        _check_bounds(item, axis, length)
        return range(item % length, item % length + 1), 0
    if isinstance(item, _Selected):
        if item.length != length:
            raise IndexError(f"The boolean index has length {item.length} on axis {axis}, which has length {length}.")
        item = item.positions
    _check_bounds(int(item.min(initial=0)), axis, length)
    _check_bounds(int(item.max(initial=0)), axis, length)
    distinct, places = np.unique(item % length, return_inverse=True)
    return distinct, places.reshape(item.shape)


def _check_bounds(position: int, axis: int, length: int) -> None:
    if not -length <= position < length:
        raise IndexError(f"Index {position} is outside axis {axis}, which has positions 0 to {length - 1}.")
