"""A label array as runs: stretches of one label other than 0 along a row.

`runs` is (n, 3) as first column, end column and label, in the array's order. Row r, counted through all slices,
owns `runs[rows[r] : rows[r + 1]]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel
from volgrid_kernels.linking import root

Runs = NDArray[Any]
Indices = NDArray[np.int64]


@kernel
def count_runs(labels: NDArray[Any], rows: Indices) -> None:
    """Fills `rows` for (row, column) labels."""
    rows[0] = 0
    for row in range(len(labels)):
        line = labels[row]
        count = np.int32(line[0] != 0)
        for x in range(len(line) - 1):
            count += (line[x + 1] != 0) & (line[x + 1] != line[x])
        rows[row + 1] = rows[row] + count


@kernel
def list_runs(labels: NDArray[Any], rows: Indices, runs: Runs) -> None:
    for row in range(len(labels)):
        line, x = labels[row], 0
        for at in range(rows[row], rows[row + 1]):
            while line[x] == 0:
                x += 1
            runs[at, 0], runs[at, 2] = x, line[x]
            while x < len(line) and line[x] == runs[at, 2]:
                x += 1
            runs[at, 1] = x


@kernel
def near_runs(
    rows: Indices, runs: Runs, other_rows: Indices, other: Runs, height: int, reach: Indices, out: Indices, join: bool
) -> int:
    """Counts the pairs of a run and an `other` of its label that have voxels within `reach` of each other.

    Each row of `reach` is a step in slices, a step in rows, and how many columns apart voxels may then be. As many
    pairs as fit go into the flat `out`. With `join`, `out` is a forest of the runs instead, in which the pairs are
    joined, and in the end it has the first run of each one's tree.
    """
    count, depth = 0, (len(rows) - 1) // height
    for row in range(len(rows) - 1):
        for step in range(len(reach) if rows[row + 1] > rows[row] else 0):
            z, y, columns = row // height + reach[step, 0], row % height + reach[step, 1], reach[step, 2]
            if not (0 <= z < depth and 0 <= y < height):
                continue
            first, end = other_rows[z * height + y], other_rows[z * height + y + 1]
            for at in range(rows[row], rows[row + 1]):
                while first < end and other[first, 1] + columns <= runs[at, 0]:
                    first += 1
                for near in range(first, end):
                    if other[near, 0] >= runs[at, 1] + columns:
                        break
                    if other[near, 2] != runs[at, 2]:
                        continue
                    if join:
                        one, two = root(out, at), root(out, near)
                        out[max(one, two)] = min(one, two)
                    elif 2 * count < len(out):
                        out[2 * count], out[2 * count + 1] = at, near
                    count += 1
    for at in range(len(out) if join else 0):
        out[at] = out[out[at]]
    return count


@kernel
def paint_runs(lines: Indices, runs: Runs, out: NDArray[Any]) -> None:
    """Writes each run's label in its line of the (row, column) array `out`."""
    for at in range(len(runs)):
        for x in range(runs[at, 0], runs[at, 1]):
            out[lines[at], x] = runs[at, 2]
