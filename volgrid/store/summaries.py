"""What is worked out once at ingest, so that nobody has to read a whole scan to window it or to find its lesions.

Voxels are taken a block at a time: a whole scan is never scaled or widened.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.store.records import Stats
from volgrid.store.values import real_values

PERCENTILES = (0.5, 1.0, 2.0, 5.0, 25.0, 50.0, 75.0, 95.0, 98.0, 99.0, 99.5)
MAX_COMPONENTS = 1000
_BLOCK = 1 << 18
_MOST_TALLIED = 1 << 16

Scale = tuple[float, float]


def intensity_stats(stored: NDArray[Any], scale: Scale = (1.0, 0.0), padding: Scale | None = None) -> Stats:
    """Of the real values. Complex voxels count by their magnitude. `padding` is a range of stored numbers to omit."""
    counts: NDArray[np.int64] | None = None
    if tally := _tally(stored):
        values, counted = _real(tally[0], scale, padding)
        order = np.argsort(values := values[counted])
        values, counts = values[order], tally[1][counted][order]
        return replace(_of_sorted(values, counts), nonzero=_of_sorted(values[values != 0], counts[values != 0]))
    values, filled = np.empty(stored.size, _real(stored.ravel()[:1], scale, None)[0].dtype), 0
    for block in _blocks(stored):
        real, counted = _real(block, scale, padding)
        values[filled : (filled := filled + int(counted.sum()))] = real[counted]
    (values := values[:filled]).sort()
    stats, zero = _of_sorted(values, None), values.dtype.type(0)
    negative, not_positive = values.searchsorted(zero), values.searchsorted(zero, "right")
    values[not_positive - negative : not_positive] = values[:negative]  # over the zeros, which saves a copy
    return replace(stats, nonzero=_of_sorted(values[not_positive - negative :], None))


def mask_components(stored: NDArray[Any], scale: Scale = (1.0, 0.0)) -> list[list[int]]:
    """(x1, y1, z1, x2, y2, z2, label, voxel count) of the largest 26-connected parts, largest first.

    Within `MAX_COMPONENTS`, each label's largest part is kept before any label's second.
    """

    def labels(volume: NDArray[Any], slices: slice) -> NDArray[Any]:
        return as_labels(real_values(volume[slices], *scale))

    volumes = stored.reshape(-1, *stored.shape[-3:])
    rows = np.vstack([find_components(partial(labels, volume), volume.shape) for volume in volumes])
    rows, is_further = rows[np.argsort(-rows[:, 7], kind="stable")], np.ones(len(rows), bool)
    is_further[np.unique(rows[:, 6], return_index=True)[1]] = False
    return rows[np.sort(np.argsort(is_further, kind="stable")[:MAX_COMPONENTS])].tolist()


def label_counts(stored: NDArray[Any], scale: Scale = (1.0, 0.0)) -> dict[int, int]:
    """The voxels of each label. It is empty for a mask with more labels than a record lists."""
    if (tally := _tally(stored)) is None or len(tally[0]) > MAX_COMPONENTS:
        return {}
    counts = Counter[int]()
    for label, count in zip(as_labels(real_values(tally[0], *scale)).tolist(), tally[1].tolist(), strict=True):
        counts[label] += count
    return {label: count for label, count in sorted(counts.items()) if label}


def as_labels(real: NDArray[Any]) -> NDArray[Any]:
    return real if real.dtype.kind in "iu" else np.rint(np.nan_to_num(real.real, posinf=0, neginf=0)).astype(int)


def _blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = values.reshape(-1)
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))


def _tally(stored: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]] | None:
    """The distinct numbers and how often each occurs, or None if there are too many."""
    if stored.itemsize <= 2:
        bits, length = np.dtype(f"u{stored.itemsize}"), 256**stored.itemsize
        counts = np.zeros(length, np.int64)
        for block in _blocks(stored):
            counts += np.bincount(block.view(bits), minlength=length)
        return np.flatnonzero(counts).astype(bits).view(stored.dtype), counts[counts > 0]
    values, counts = np.empty(0, stored.dtype), np.empty(0, np.int64)
    for block in _blocks(stored):
        found, times = np.unique(block, return_counts=True)
        if len(found) > _MOST_TALLIED or len(values) > _MOST_TALLIED:
            return None
        values, places = np.unique(np.r_[values, found], return_inverse=True)
        counts = np.bincount(places, np.r_[counts, times]).astype(np.int64)
    return values, counts


def _real(stored: NDArray[Any], scale: Scale, padding: Scale | None) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Real values, and which of them count."""
    real = real_values(stored, *scale)
    counted = np.isfinite(real := np.abs(real) if real.dtype.kind == "c" else real)
    return real, counted & ((stored < padding[0]) | (stored > padding[1])) if padding else counted


def _of_sorted(values: NDArray[Any], counts: NDArray[np.int64] | None) -> Stats:
    """`counts` says how often each value occurs, and None means once."""
    if not len(values):
        return Stats(0, 0.0, 0.0, 0.0, 0.0, dict.fromkeys(PERCENTILES, 0.0))
    ends = None if counts is None else counts.cumsum()
    count, low, high = len(values) if ends is None else int(ends[-1]), float(values[0]), float(values[-1])
    unit = np.float64(max(abs(low), abs(high)) or 1.0)  # keeps the squares of extreme doubles finite
    weighted: Any = [(block, 1) for block in _blocks(values)] if counts is None else [(values, counts)]
    mean = sum(float((block / unit * times).sum()) for block, times in weighted) / count
    variance = sum(float((np.square(block / unit - mean) * times).sum()) for block, times in weighted) / count
    percentiles = {}
    for percent in PERCENTILES:
        below, fraction = divmod((count - 1) * percent / 100, 1)
        ranks = [int(below), min(int(below) + 1, count - 1)]
        lower, upper = map(float, values[ranks if ends is None else ends.searchsorted(ranks, "right")])
        percentiles[percent] = lower + (upper * fraction - lower * fraction)
    return Stats(count, low, high, mean * float(unit), variance**0.5 * float(unit), percentiles)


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
