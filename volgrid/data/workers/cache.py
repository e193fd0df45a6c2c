"""Decoded voxels in memory that a dataset's workers share."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np
from humanfriendly import InvalidSize, parse_size
from numpy.typing import NDArray

from volgrid.data.workers.memory import memory_limit
from volgrid.errors import InputError
from volgrid.store.fast_reads import StoredArray

_ALIGNMENT = 64


def checked_bytes(size: int | str) -> int:
    with suppress(InvalidSize, ValueError, TypeError, OverflowError):
        if (count := parse_size(size) if isinstance(size, str) else int(size)) >= 0 and not isinstance(size, bool):
            return int(count)
    raise InputError(f'cache is a number of bytes, or a size such as "500MB" or "8GB"; not {size!r}.')


class VoxelCache:
    """Room for whole arrays, given out in order while they fit in `size` bytes. Memory is taken as chunks are read.

    Patches are drawn evenly from all sessions, so no other choice of arrays would be hit more often. Nothing is ever
    evicted, and so no lock is needed: two workers that decode one chunk at once write the same bytes.
    """

    def __init__(self, arrays: Iterable[StoredArray], size: int | str) -> None:
        starts: dict[int, int] = {}
        self.bytes, size = 0, checked_bytes(size)
        for array in arrays:
            if _name(array) not in starts and self.bytes + (needed := _room(array)) <= size:
                starts[_name(array)] = self.bytes
                self.bytes += needed
        if self.bytes > (memory := memory_limit()):
            raise InputError(
                f"The cache would hold {self.bytes / 1e9:.1f} GB, and this job may use {memory / 1e9:.1f} GB of "
                "memory. Give a smaller cache."
            )
        self._names, self._starts = np.array(sorted(starts.items()), np.uint64).reshape(-1, 2).T.copy()
        self._map(None)

    def find(self, array: StoredArray) -> tuple[NDArray[Any], NDArray[np.bool_]] | None:
        """An array's voxels, and for each of its chunks whether it has been filled; None if it has no room here."""
        at = int(self._names.searchsorted(np.uint64(_name(array))))
        if at == len(self._names) or int(self._names[at]) != _name(array):
            return None
        voxels: NDArray[Any] = np.ndarray(array.shape, array.dtype, self._memory, start := int(self._starts[at]))
        return voxels, np.ndarray(_chunk_counts(array), np.bool_, self._memory, start + voxels.nbytes)

    def _map(self, descriptor: int | None) -> None:
        if descriptor is None:
            os.ftruncate(descriptor := _nameless_file(), self.bytes + 1)
        self._descriptor, self._memory = descriptor, mmap.mmap(descriptor, self.bytes + 1)
        weakref.finalize(self, os.close, descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        """A plain copy starts empty. Only `multiprocessing` can hand the memory to another process."""
        return _rebuilt, (self._names, self._starts, self.bytes, None)


def _rebuilt(names: NDArray[np.uint64], starts: NDArray[np.uint64], size: int, handle: Any) -> VoxelCache:
    cache = object.__new__(VoxelCache)
    cache._names, cache._starts, cache.bytes = names, starts, size
    cache._map(handle and handle.detach())
    return cache


def _nameless_file() -> int:
    """On Linux it is memory that the size of /dev/shm does not limit. It goes when its last process does."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("volgrid-cache")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _name(array: StoredArray) -> int:
    return int(array.name, 16)


def _chunk_counts(array: StoredArray) -> list[int]:
    return [-(-length // chunk) for length, chunk in zip(array.shape, array.chunks, strict=True)]


def _room(array: StoredArray) -> int:
    size = math.prod(array.shape) * np.dtype(array.dtype).itemsize + math.prod(_chunk_counts(array))
    return -(-size // _ALIGNMENT) * _ALIGNMENT


ForkingPickler.register(
    VoxelCache, lambda cache: (_rebuilt, (cache._names, cache._starts, cache.bytes, DupFd(cache._descriptor)))
)
