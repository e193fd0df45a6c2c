"""Reads for loader workers and predictors: scans and their arrays as plain data, and voxels a chunk at a time.

msgspec packs a `StoredArray` and a `Snapshot`. A read decompresses on the calling thread, and is safe after a fork.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from volgrid.geometry.grid import Grid
from volgrid.store.arrays import shards
from volgrid.store.arrays.indexing import Positions
from volgrid.store.fields import FourthAxis
from volgrid.store.held import HeldScan
from volgrid.store.mapping import Store
from volgrid.store.records import Layout, ScanRecord
from volgrid.store.scan import Scan


class StoredArray(Struct, frozen=True, array_like=True):
    """The stored numbers of the scan `key`, or of a copy of it. An array never changes: new voxels are a new array."""

    key: str
    _layout: Layout

    @classmethod
    def of(cls, scan: Scan) -> "StoredArray":
        return cls(scan.key, scan._voxels.layout)

    @property
    def name(self) -> str:
        """Sixteen hexadecimal digits that no other array has."""
        return self._layout.path

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> str:
        return self._layout.dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of one chunk."""
        return self._layout.chunks

    @property
    def identity(self) -> object:
        """What stands for the array in the stamp of a result. Stored stamps depend on its repr and on its JSON."""
        return self._layout

    def read_block(self, store: Store, positions: list[Positions]) -> NDArray[Any]:
        """The outer product of ascending positions, one set for each axis."""
        return shards.read_block(store._storage, self.key, self._layout, positions)

    def read_chunks(self, store: Store, places: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.int64], NDArray[Any]]]:
        """The chunks at (n, axes) `places`, counted in chunks. Yields a few at a time: their rows, and their voxels.

        The voxels are overwritten by the next few.
        """
        return shards.read_chunks(store._storage, self.key, self._layout, places)

    def is_at_hand(self, store: Store) -> bool:
        """Whether all of it is on a local disk, so that no read waits."""
        return shards.is_at_hand(store._storage, self.key, self._layout)

    def prefetch(self, store: Store, places: NDArray[np.int64]) -> object:
        """Starts to download those chunks from slow storage. Reads find them while the result is held."""
        return shards.prefetch_chunks(store._storage, self.key, self._layout, places)


def prefetch_voxels(scan: Scan, positions: Sequence[Positions] = ()) -> object:
    """Starts to download a scan from slow storage: all of it, or those positions along its last axes.

    Reads find the voxels while the result is held.
    """
    layout = scan._voxels.layout
    if not scan._storage.costs.is_slow:
        return None
    leading = layout.shape[: len(layout.shape) - len(positions)]
    wanted = [*map(range, leading), *positions]
    along_axes = [
        np.unique(np.array(along, np.int64) // side) for along, side in zip(wanted, layout.chunks, strict=True)
    ]
    places = np.stack(np.meshgrid(*along_axes, indexing="ij"), axis=-1).reshape(-1, len(wanted))
    return shards.prefetch_chunks(scan._storage, scan.key, layout, places)


def coarse_copy(scan: Scan) -> tuple[StoredArray, Grid] | None:
    """The copy that `Store.coarsen` made, with its grid."""
    coarse = scan._record.coarse
    if coarse is None:
        return None
    return StoredArray(scan.key, coarse.layout), coarse.grid.build()


class Snapshot(Struct, frozen=True, array_like=True):
    """A scan or its aligned copy, as it was when it was looked up."""

    key: str
    _record: ScanRecord
    _resampled: bool

    @classmethod
    def of(cls, scan: Scan) -> "Snapshot":
        return cls(scan.key, scan._record, scan._resampled)

    def scan_in(self, store: Store) -> Scan:
        """It reads nothing."""
        return Scan(store._storage, self.key, self._record, resampled=self._resampled)


def with_fourth_axis(scan: Scan, fourth_axis: FourthAxis) -> Scan:
    """The scan's native voxels in memory, with their fourth axis taken as that."""
    return HeldScan.with_fourth_axis(scan, fourth_axis)
