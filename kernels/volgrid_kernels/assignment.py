"""The one-to-one pairing with the largest summed gain."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import internal, leaf

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@internal
def workspace(longest: int) -> tuple[Floats, Indices]:
    """Scratch for `assign`, for matrices with up to `longest` rows and columns."""
    return np.empty((3, longest)), np.empty((4, longest), np.int64)


@leaf
def assign(gain: Floats, rows: int, columns: int, floats: Floats, indices: Indices) -> None:
    """Put in `indices[0, :rows]` the column paired with each row, or -1 for a row that gains nothing anywhere.

    `gain` is a flat rows × columns matrix, not negative, with rows ≤ columns. Each row first takes its best column
    if that is free, which settles nearly all of them; the rest find shortest augmenting paths (Jonker-Volgenant).
    """
    chosen, owner, row_price, column_price = indices[0], indices[1], floats[0], floats[1]
    for column in range(columns):
        owner[column], column_price[column] = -1, 0.0
    contested = False
    for row in range(rows):
        best, best_column = 0.0, -1
        for column in range(columns):
            if gain[row * columns + column] > best:
                best, best_column = gain[row * columns + column], column
        chosen[row], row_price[row] = -1, best
        if best_column >= 0 and owner[best_column] < 0:
            chosen[row], owner[best_column] = best_column, row
        elif best_column >= 0:
            contested, chosen[row] = True, -2
    if contested:
        for row in range(rows):
            if chosen[row] == -2:
                _augment(gain, row, columns, floats, indices)


@leaf
def _augment(gain: Floats, source: int, columns: int, floats: Floats, indices: Indices) -> None:
    chosen, owner, came_from, settled = indices[0], indices[1], indices[2], indices[3]
    row_price, column_price, distance = floats[0], floats[1], floats[2]
    for column in range(columns):
        distance[column], settled[column] = np.inf, 0
    row, reach, sink = source, 0.0, -1
    while row >= 0:
        nearest = np.inf
        for column in range(columns):
            if not settled[column]:
                through = reach + row_price[row] + column_price[column] - gain[row * columns + column]
                if through < distance[column]:
                    distance[column], came_from[column] = through, row
                if distance[column] < nearest or (distance[column] == nearest and owner[column] < 0):
                    nearest, sink = distance[column], column
        reach, settled[sink], row = nearest, 1, owner[sink]
    row_price[source] -= reach
    for column in range(columns):
        if settled[column] and column != sink:
            row_price[owner[column]] -= reach - distance[column]
            column_price[column] += reach - distance[column]
    while sink >= 0:
        row = came_from[sink]
        owner[sink] = row
        chosen[row], sink = sink, chosen[row]
