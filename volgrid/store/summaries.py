"""What is worked out once at ingest, so that nobody has to read a whole scan to window it or to find its lesions."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.store.records import Stats

PERCENTILES = (0.5, 1.0, 2.0, 5.0, 25.0, 50.0, 75.0, 95.0, 98.0, 99.0, 99.5)
MAX_COMPONENTS = 1000
_BLOCK = 1 << 18


def intensity_stats(real: NDArray[Any]) -> Stats:
    """Complex voxels count by their magnitude."""
    values = np.abs(real) if real.dtype.kind == "c" else real
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.flatten()
    values.sort(kind="stable" if values.itemsize <= 2 else None)  # a radix sort for narrow types
    return replace(_of_sorted(values), nonzero=_of_sorted(values[values != 0]))


def mask_components(real: NDArray[Any]) -> list[list[int]]:
    """(x1, y1, z1, x2, y2, z2, label, voxel count) of the largest 26-connected parts of each label, largest first."""
    from scipy.ndimage import find_objects
    from skimage.measure import label

    rows = []
    for volume in real.reshape(-1, *real.shape[-3:]):
        whole = volume if volume.dtype.kind in "iu" else np.rint(np.nan_to_num(volume.real, posinf=0, neginf=0))
        parts = label(whole.astype(np.int64), connectivity=3)
        sizes, extents = np.bincount(parts.ravel())[1:], find_objects(parts)
        for part in np.argsort(-sizes, kind="stable")[:MAX_COMPONENTS]:
            z, y, x = extent = extents[part]
            value = whole[extent].flat[(parts[extent] == part + 1).argmax()]
            rows.append([x.start, y.start, z.start, x.stop, y.stop, z.stop, int(value), int(sizes[part])])
    return sorted(rows, key=lambda row: -row[-1])[:MAX_COMPONENTS]


def _of_sorted(values: NDArray[Any]) -> Stats:
    if not (count := len(values)):
        return Stats(0, 0.0, 0.0, 0.0, 0.0, dict.fromkeys(PERCENTILES, 0.0))
    low, high = float(values[0]), float(values[-1])
    unit = max(abs(low), abs(high)) or 1.0  # keeps the squares of extreme doubles finite
    blocks = [values[start : start + _BLOCK] for start in range(0, count, _BLOCK)]
    mean = sum(float((block / np.float64(unit)).sum()) for block in blocks) / count
    variance = sum(float(np.square(block / np.float64(unit) - mean).sum()) for block in blocks) / count
    percentiles = {}
    for percent in PERCENTILES:
        below, fraction = divmod((count - 1) * percent / 100, 1)
        lower, upper = float(values[int(below)]), float(values[min(int(below) + 1, count - 1)])
        percentiles[percent] = lower + (upper * fraction - lower * fraction)
    return Stats(count, low, high, mean * unit, variance**0.5 * unit, percentiles)
