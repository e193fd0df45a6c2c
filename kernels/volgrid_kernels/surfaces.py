"""Overlaps and surfaces of two label arrays, each a C-contiguous (slice, row, column) of one unsigned dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import kernel


@kernel
def count_overlaps(truth: NDArray[Any], predicted: NDArray[Any], labels: int, start: int, stop: int) -> NDArray[Any]:
    """(3, labels): the voxels of each label but 0 in these slices of the truth, of the prediction and of both."""
    counts = np.zeros((3, labels), np.int64)
    first, second = truth[start:stop].reshape(-1), predicted[start:stop].reshape(-1)
    a, b, since = first[0], second[0], 0
    for at in range(len(first) + 1):
        if at == len(first) or first[at] != a or second[at] != b:
            counts[0, a] += at - since
            counts[1, b] += at - since
            counts[2, a] += (at - since) * (a == b)
            if at < len(first):
                a, b, since = first[at], second[at], at
    counts[:, 0] = 0
    return counts


@kernel
def keep_surfaces(labels: NDArray[Any], out: NDArray[Any], start: int, stop: int) -> None:
    """Copies these slices, with 0 for each voxel whose six neighbours all have its label. Outside is background."""
    depth, height, width = labels.shape
    for z in range(start, stop):
        for y in range(height):
            row, target = labels[z, y], out[z, y]
            for x in range(width):
                target[x] = row[x]
            if 0 < z < depth - 1 and 0 < y < height - 1:
                above, below, before, after = labels[z - 1, y], labels[z + 1, y], labels[z, y - 1], labels[z, y + 1]
                for left in range(width - 2):
                    x = left + 1
                    own = row[x]
                    inner = (row[left] == own) & (row[left + 2] == own) & (above[x] == own) & (below[x] == own)
                    target[x] = 0 if inner & (before[x] == own) & (after[x] == own) else own


@kernel
def nearest_steps(
    places: NDArray[np.int64],
    labels: NDArray[Any],
    other: NDArray[Any],
    steps: NDArray[np.int64],
    found: NDArray[np.int64],
    start: int,
    stop: int,
) -> None:
    """For these (n, 3) `places`, the first of the (m, 3) `steps` that leads to their label in `other`; or m."""
    _, height, width = other.shape
    voxels, jumps = other.reshape(-1), (steps[:, 0] * height + steps[:, 1]) * width + steps[:, 2]
    for n in range(start, stop):
        z, y, x, label = places[n, 0], places[n, 1], places[n, 2], labels[n]
        here, found[n] = (z * height + y) * width + x, len(steps)
        for step in range(len(steps)):
            at = np.uint64(here + jumps[step])
            if at >= np.uint64(len(voxels)) or voxels[at] != label:
                continue
            if 0 <= y + steps[step, 1] < height and 0 <= x + steps[step, 2] < width:  # or the jump wrapped round
                found[n] = step
                break
