"""Tells a scan by its intensities, which stay the same in another format, data type, place or order of axes.

A likeness is a hash of the scan's size and of four rounded statistics. Those are in its record, so no voxel is read.
"""

import hashlib
import math
from collections.abc import Iterable
from itertools import product

from volgrid.store.fields import Stats
from volgrid.store.scan import Scan

_DIGITS = 6
_ERROR = 3e-7  # relative; another format may keep the values, or their slope, in single precision
_LEAST_LEVELS = 6  # among the 11 percentiles


def likeness_of(scan: Scan) -> str | None:
    """None for an image of a few values, such as a phantom, whose statistics another may share."""
    stats = scan._native_stats
    levels = set((stats.nonzero or stats).percentiles.values())
    if len(levels) < _LEAST_LEVELS:
        return None
    return _hashed(scan, map(_rounded, _measures(scan)))


def possible_likenesses(scan: Scan) -> set[str]:
    """Those that it may have had in another format, where a statistic could round the other way."""
    roundings = [{_rounded(measure * (1 - _ERROR)), _rounded(measure * (1 + _ERROR))} for measure in _measures(scan)]
    return {_hashed(scan, rounded) for rounded in product(*roundings)}


def _measures(scan: Scan) -> tuple[float, ...]:
    """The least value and the mean are taken from the greatest, since a number near 0 has no stable digits."""
    stats = _with_padding(scan)
    return stats.max, stats.max - stats.min, stats.max - stats.mean, stats.std


def _with_padding(scan: Scan) -> Stats:
    """A DICOM scan's statistics leave out what lies beyond its field of view. Other formats cannot mark that."""
    stats, padding = scan._native_stats, scan._record.origin.padding
    size = math.prod(scan._record.native.layout.shape)
    if padding is None or stats.count == size:
        return stats
    value = padding[0] * scan.slope + scan.intercept
    share = stats.count / size
    mean = share * stats.mean + (1 - share) * value
    variance = share * stats.std**2 + share * (1 - share) * (stats.mean - value) ** 2
    return Stats(size, min(stats.min, value), max(stats.max, value), mean, math.sqrt(variance), {})


def _rounded(measure: float) -> str:
    return f"{measure:.{_DIGITS}g}"


def _hashed(scan: Scan, rounded: Iterable[str]) -> str:
    lengths = sorted(length for length in scan._record.native.layout.shape if length > 1)
    text = " ".join([*map(str, lengths), *rounded])
    return hashlib.sha256(text.encode()).hexdigest()[:32]
