"""Reading slice after slice of stored scans, with each chunk fetched and decompressed once."""

import math
import threading
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache, cachedmethod
from numpy.typing import NDArray

from volgrid.render.volumes import Renderable
from volgrid.store import Scan

_CACHE_BYTES = 640 << 20


class SlabCache:
    """Keeps the slabs last read. A slab is one chunk thick and spans the scan, so it has just the chunks of a slice."""

    def __init__(self, most_bytes: int = _CACHE_BYTES) -> None:
        self._slabs: Any = LRUCache(most_bytes, attrgetter("nbytes"))
        self._lock = threading.Lock()

    def volume(self, scan: Scan) -> Renderable:
        """The scan for the renderer, read through this cache."""
        return replace(Renderable.of(scan), stored=_Cached(self, scan))

    def read(self, scan: Scan, index: tuple[Any, ...]) -> NDArray[Any]:
        """`scan.stored[index]`. Only a box of slices goes through the cache, and only if it takes a quarter at most."""
        stored = scan.stored
        if len(index) != scan.ndim or not all(isinstance(along, slice) and along.step is None for along in index):
            return stored[index]
        wanted = [range(length)[along] for length, along in zip(stored.shape, index, strict=True)]
        covers = [
            range(along.start // thickness * thickness, along.stop, thickness)
            for along, thickness in zip(wanted, stored.chunks, strict=True)
        ]
        shares = {axis: len(covers[axis]) * covers[axis].step / stored.shape[axis] for axis in range(scan.ndim)[-3:]}
        axis = min(shares, key=shares.__getitem__)
        voxels = min(shares[axis], 1) * math.prod([*map(len, wanted[:-3]), *stored.shape[-3:]])
        if voxels * stored.dtype.itemsize > self._slabs.maxsize / 4:
            return stored[index]
        parts, along = [], wanted[axis]
        for first in covers[axis]:
            region, within = [*index[:-3], *[slice(None)] * 3], [*[slice(None)] * (scan.ndim - 3), *index[-3:]]
            region[axis] = slice(first, first + covers[axis].step)
            within[axis] = slice(max(along.start - first, 0), along.stop - first)
            parts.append(self._slab(scan, (scan.url, *wanted[:-3], axis, first), tuple(region))[tuple(within)])
        return np.concatenate(parts, axis)

    @cachedmethod(attrgetter("_slabs"), key=lambda self, scan, name, region: name, lock=attrgetter("_lock"))
    def _slab(self, scan: Scan, name: tuple[Any, ...], region: tuple[slice, ...]) -> NDArray[Any]:
        return scan.stored[region]


class _Cached:
    def __init__(self, cache: SlabCache, scan: Scan) -> None:
        self._cache, self._scan, self.shape = cache, scan, scan.shape

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return self._cache.read(self._scan, index if isinstance(index, tuple) else (index,))
