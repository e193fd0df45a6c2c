"""Reads the stored voxels that a patch draws on, and decodes no chunk that it does not touch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.data.cache import VoxelCache
from volgrid.data.visits import Source
from volgrid.geometry.warp import Ints, Warp
from volgrid.store.arrays.shards import read_chunks
from volgrid.store.storage import Storage
from volgrid_kernels.scaling import paste


class Block(NamedTuple):
    """Stored `voxels` (channel, slice, row, column), whose first is at `origin` in their scan.

    `warp` leads from the patch to the scan. Voxels that it does not draw on may hold anything.
    """

    voxels: NDArray[Any]
    origin: Ints
    warp: Warp

    def trimmed(self) -> "Block":
        """A view of the least part that has what the patch draws on."""
        start, end = self.warp.bounds(self.origin + self.voxels.shape[1:])
        return Block(self.voxels[:, *map(slice, start - self.origin, end - self.origin)], start, self.warp)


@dataclass(frozen=True, slots=True)
class BlockReader:
    storage: Storage
    cache: VoxelCache | None = None

    def read(self, source: Source, warp: Warp, *, zeroed: bool = False) -> Block:
        """`warp` leads to the session's grid. With `zeroed`, voxels that are not read are 0."""
        layout, warp = source.layout, warp.then(source.from_grid)
        shape, chunk = layout.shape[-3:], np.array(layout.chunks[-3:])
        channels = layout.shape[0] if len(layout.shape) == 4 else 1
        origin, end = warp.bounds(shape)
        first = origin // chunk
        places = np.indices((channels, *((end - 1) // chunk - first + 1))).reshape(4, -1).T + np.array([0, *first])
        if not warp.is_crop:
            places = places[warp.touches(places[:, 1:] * chunk, layout.chunks[-3:])]
        if not (cached := self.cache and self.cache.find(layout)):
            voxels = (np.zeros if zeroed else np.empty)((channels, *(end - origin)), layout.dtype)
            self._decode(source, places, voxels, origin)
            return Block(voxels, origin, warp)
        voxels, filled = (array.reshape(channels, *array.shape[-3:]) for array in cached)
        places, origin = places[~filled[*places.T]], np.zeros(3, np.int64)
        self._decode(source, places, voxels, origin)
        filled[*places.T] = True
        return Block(voxels, origin, warp)

    def _decode(self, source: Source, places: Ints, voxels: NDArray[Any], origin: Ints) -> None:
        """`places` are (channel, slice, row, column), counted in chunks."""
        if not len(places):
            return
        layout, target = source.layout, voxels.view(np.uint8)
        corners = (places * [1, *layout.chunks[-3:]] - [0, *origin]) * [1, 1, 1, voxels.itemsize]
        for rows, chunks in read_chunks(self.storage, source.key, layout, places[:, -len(layout.shape) :]):
            paste(chunks.reshape(-1, *layout.chunks[-3:]).view(np.uint8), corners[rows], target)
