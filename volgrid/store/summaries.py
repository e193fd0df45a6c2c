"""What is worked out once at ingest, so that nobody has to read a whole scan to window it or to find its lesions.

Voxels are taken a block at a time: a whole scan is never scaled or widened.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.geometry.scaling import real_values
from volgrid.store.fields import Stats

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

    rows = np.vstack([_parts(volume, scale) for volume in stored.reshape(-1, *stored.shape[-3:])])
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


def _parts(volume: NDArray[Any], scale: Scale) -> NDArray[np.int64]:
    from volgrid.geometry.parts import Runs  # reading a store needs no numba

    return Runs.read(lambda slices: as_labels(real_values(volume[slices], *scale)), volume.shape).connected().table()


def _blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = values.reshape(-1)
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))


def _tally(stored: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]] | None:
    """The distinct numbers and how often each occurs, or None if there are too many."""
    if stored.itemsize <= 2:
        bits, length = np.dtype(f"u{stored.itemsize}"), 256**stored.itemsize
        counts = np.zeros(length, np.int64)
        for block in _blocks(stored):
            counts += _counted(block.view(bits), length)
        return np.flatnonzero(counts).astype(bits).view(stored.dtype), counts[counts > 0]
    values, counts = np.empty(0, stored.dtype), np.empty(0, np.int64)
    for block in _blocks(stored):
        found, times = np.unique(block, return_counts=True)
        if len(found) > _MOST_TALLIED or len(values) > _MOST_TALLIED:
            return None
        values, places = np.unique(np.r_[values, found], return_inverse=True)
        counts = np.bincount(places, np.r_[counts, times]).astype(np.int64)
    return values, counts


def _counted(bits: NDArray[Any], length: int) -> NDArray[np.int64]:
    """`np.bincount`. Long runs of one number, as masks have, are counted whole."""
    if np.count_nonzero(changes := bits[1:] != bits[:-1]) > len(bits) // 8:
        return np.bincount(bits, minlength=length)
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    return np.bincount(bits[starts], np.diff(starts, append=len(bits)), length).astype(np.int64)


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
