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
def label_boxes(labels: NDArray[Any], boxes: NDArray[np.int64]) -> None:
    """Widens each label's (2, 3) start and end in `boxes` to hold its voxels. That of 0 means nothing."""
    depth, height, width = labels.shape
    for z in range(depth):
        for y in range(height):
            row, filled, since = labels[z, y], False, 0
            for x in range(width):
                filled |= row[x] != 0
            for x in range(1, (width + 1) * filled):
                if x == width or row[x] != row[since]:
                    box = boxes[row[since]]
                    box[0, 0], box[0, 1], box[0, 2] = min(box[0, 0], z), min(box[0, 1], y), min(box[0, 2], since)
                    box[1, 0], box[1, 1], box[1, 2] = max(box[1, 0], z + 1), max(box[1, 1], y + 1), max(box[1, 2], x)
                    since = x


@kernel
def keep_surfaces(labels: NDArray[Any], out: NDArray[Any], start: int, stop: int) -> None:
    """Copies these slices, with 0 for each voxel whose six neighbours all have its label. Outside is background,
    except across a picture: an array with just one side of length 1."""
    depth, height, width = labels.shape
    picture = (depth == 1) + (height == 1) + (width == 1) == 1
    dz, dy, dx = int(depth > 1 or not picture), int(height > 1 or not picture), int(width > 1 or not picture)
    for z in range(start, stop):
        for y in range(height):
            row, target = labels[z, y], out[z, y]
            for x in range(width):
                target[x] = row[x]
            if dz <= z < depth - dz and dy <= y < height - dy:
                above, below = labels[z - dz, y, dx:], labels[z + dz, y, dx:]
                before, after = labels[z, y - dy, dx:], labels[z, y + dy, dx:]
                middle, right, kept = row[dx:], row[2 * dx :], target[dx:]
                for x in range(width - 2 * dx):
                    own = middle[x]
                    inner = (row[x] == own) & (right[x] == own) & (above[x] == own) & (below[x] == own)
                    kept[x] = 0 if inner & (before[x] == own) & (after[x] == own) else own


@kernel
def sort_places(labels: NDArray[Any], starts: NDArray[np.int64], places: NDArray[Any]) -> None:
    """Lists the flat places of each label but 0, from its entry in `starts` on. That is used up."""
    voxels = labels.reshape(-1)
    for at in range(len(voxels)):
        if voxels[at]:
            places[starts[voxels[at]]] = at
            starts[voxels[at]] += 1


@kernel
def corner_codes(inside: NDArray[np.uint8], codes: NDArray[np.uint8], on_surface: NDArray[np.uint8]) -> None:
    """For each corner, a bit for each of the eight voxels round it, the first as the highest; and whether they differ.

    `inside` is 0 or 1, and is one longer than `codes` on each axis. On an axis where it is not, it is taken twice.
    """
    depth, height, width = codes.shape
    dz, dy, dx = inside.shape[0] - depth, inside.shape[1] - height, inside.shape[2] - width
    columns = np.empty(inside.shape[2], np.uint8)
    following = columns[dx:]
    for z in range(depth):
        for y in range(height):
            a, b, c, d = inside[z, y], inside[z, y + dy], inside[z + dz, y], inside[z + dz, y + dy]
            for x in range(len(columns)):
                columns[x] = a[x] << 6 | b[x] << 4 | c[x] << 2 | d[x]
            code, mixed = codes[z, y], on_surface[z, y]
            for x in range(width):
                code[x] = both = np.uint8(columns[x] << 1 | following[x])
                mixed[x] = (both != 0) & (both != 255)


@kernel
def nearest_steps(
    places: NDArray[np.int64],
    label: int,
    other: NDArray[Any],
    steps: NDArray[np.int64],
    found: NDArray[np.int64],
    start: int,
    stop: int,
) -> None:
    """For these flat `places`, the first of the (m, 3) `steps` that leads to `label` in `other`; or m."""
    _, height, width = other.shape
    voxels, jumps = other.reshape(-1), (steps[:, 0] * height + steps[:, 1]) * width + steps[:, 2]
    for n in range(start, stop):
        here, found[n] = places[n], len(steps)
        y, x = here // width % height, here % width
        for step in range(len(steps)):
            at = np.uint64(here + jumps[step])
            if at >= np.uint64(len(voxels)) or voxels[at] != label:
                continue
            if 0 <= y + steps[step, 1] < height and 0 <= x + steps[step, 2] < width:  # or the jump wrapped round
                found[n] = step
                break
