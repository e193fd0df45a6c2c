"""The 26-connected parts of a mask, found a slab at a time, so that memory does not grow with the mask."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

SLAB_VOXELS = 1 << 22


def find_components(
    read: Callable[[slice], NDArray[Any]], shape: tuple[int, ...], numbered: NDArray[Any] | None = None
) -> NDArray[np.int64]:
    """(x1, y1, z1, x2, y2, z2, label, voxel count) of each part, in the order that a scan of the array meets them.

    `read` gives the whole-numbered labels of some slices. `numbered`, if given, is zeros of the mask's shape, and
    receives each voxel's row, counted from 1.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from skimage.measure import label

    depth = max(4, SLAB_VOXELS // max(1, shape[1] * shape[2]))
    pieces, joins, count = [np.empty((0, 8), np.int64)], [np.empty((2, 0), np.int64)], 0
    last = np.zeros(shape[1:], np.int64)  # the pieces on the slice that this slab shares with the one before
    for start in range(0, shape[0], depth):
        shared = int(start > 0)
        slab = read(slice(start - shared, start + depth))
        if not (filled := np.nonzero(slab.any(axis=0)))[0].size:
            continue
        rows, columns = (slice(along.min(), along.max() + 1) for along in filled)
        values = slab[:, rows, columns]
        parts, found = label(np.atleast_1d(values.squeeze()), return_num=True)  # it would reorder axes of length 1
        parts = parts.reshape(values.shape)
        pieces.append(_described(parts, found, values, shared, [columns.start, rows.start, start - shared]))
        np.add(parts, count, out=parts, where=parts > 0)
        if shared:
            joins.append(np.stack([last[rows, columns][parts[0] > 0], parts[0][parts[0] > 0]]) - 1)
        last[rows, columns], count = parts[-1], count + found
        if numbered is not None:
            numbered[start : start + depth, rows, columns] = parts[shared:]
    piece, edges = np.vstack(pieces), np.hstack(joins)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    owner = connected_components(graph, directed=False)[1]
    if numbered is not None:
        renumbered = np.r_[0, owner + 1].astype(numbered.dtype)
        for plane in numbered:
            plane[...] = renumbered[plane]
    whole = piece[np.unique(owner, return_index=True)[1]]
    whole[:, 7] = 0
    for combine, fields in ((np.minimum, slice(0, 3)), (np.maximum, slice(3, 6)), (np.add, 7)):
        combine.at(whole[:, fields], owner, piece[:, fields])
    return whole


def region_corners(regions: NDArray[Any]) -> NDArray[np.float64]:
    """The corners round regions numbered 1, 2, … with none missing, last axis first."""
    from scipy.ndimage import find_objects

    spans = [[(span.start, span.stop) for span in region[::-1]] for region in find_objects(regions)]
    return np.array(spans, np.float64).reshape(-1, regions.ndim, 2).transpose(0, 2, 1).reshape(-1, 2 * regions.ndim)


def _described(parts: NDArray[Any], found: int, values: NDArray[Any], shared: int, corner: list[int]) -> NDArray[Any]:
    labels = np.zeros(found + 1, np.int64)
    labels[parts] = values
    sizes = np.bincount(parts[shared:].ravel(), minlength=found + 1)
    return np.column_stack([region_corners(parts).astype(np.int64) + corner * 2, labels[1:], sizes[1:]])
