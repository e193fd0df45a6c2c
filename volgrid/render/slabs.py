"""Reading slice after slice of stored scans, with each chunk fetched and decompressed once."""

import math
import threading
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.render.volumes import Volume
from volgrid.store import Scan

_CACHE_BYTES = 640 << 20


class SlabCache:
    """Keeps the slabs last read. A slab is one chunk thick and spans the scan, so it has just the chunks of a slice."""

    def __init__(self, most_bytes: int = _CACHE_BYTES) -> None:
        self._most, self._lock = most_bytes, threading.Lock()
        self._slabs = OrderedDict[tuple[Any, ...], NDArray[Any]]()

    def volume(self, scan: Scan) -> Volume:
        """The scan for the renderer, read through this cache."""
        return replace(Volume.of(scan), stored=_Cached(self, scan))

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
        if voxels * stored.dtype.itemsize > self._most / 4:
            return stored[index]
        parts, along = [], wanted[axis]
        for first in covers[axis]:
            region, within = [*index[:-3], *[slice(None)] * 3], [*[slice(None)] * (scan.ndim - 3), *index[-3:]]
            region[axis] = slice(first, first + covers[axis].step)
            within[axis] = slice(max(along.start - first, 0), along.stop - first)
            parts.append(self._slab(scan, (scan.url, *wanted[:-3], axis, first), tuple(region))[tuple(within)])
        return np.concatenate(parts, axis)

    def _slab(self, scan: Scan, name: tuple[Any, ...], region: tuple[slice, ...]) -> NDArray[Any]:
        with self._lock:
            if name in self._slabs:
                self._slabs.move_to_end(name)
                return self._slabs[name]
        slab = scan.stored[region]
        with self._lock:
            self._slabs[name] = slab
            held = sum(one.nbytes for one in self._slabs.values())
            while held > self._most:
                held -= self._slabs.popitem(last=False)[1].nbytes
        return slab


class _Cached:
    def __init__(self, cache: SlabCache, scan: Scan) -> None:
        self._cache, self._scan, self.shape = cache, scan, scan.shape

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return self._cache.read(self._scan, index if isinstance(index, tuple) else (index,))
