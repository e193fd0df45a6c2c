"""From stored chunks to a patch, on the CPU. No chunk is decoded that the patch does not touch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from volgrid.data.cases import Case, CaseVolume
from volgrid.data.normalise import Levels
from volgrid.data.workers.cache import VoxelCache
from volgrid.errors import InputError
from volgrid.geometry.resampling import sample_linear, sample_nearest
from volgrid.geometry.warp import Ints, Warp
from volgrid.store import Store
from volgrid.store.listing import requests_at_once
from volgrid_kernels.scaling import paste, scale


class VoxelBlock(NamedTuple):
    """(slice, row, column) `voxels`, whose first is at `origin` in their scan, and which `levels` normalise.

    `warp` leads from the patch to the scan. Voxels that it does not draw on may hold anything.
    """

    voxels: NDArray[Any]
    origin: Ints
    warp: Warp
    levels: Levels

    def trimmed(self) -> "VoxelBlock":
        """A view of the least part that has what the patch draws on."""
        start, end = self.warp.bounds(self.origin + self.voxels.shape)
        return self._replace(voxels=self.voxels[*map(slice, start - self.origin, end - self.origin)], origin=start)

    def ready(self) -> "VoxelBlock":
        """With voxels that can be sampled as they are. Labels become whole numbers. NaN would spread, and wide numbers
        need double precision until their mean is taken off, so those are normalised first."""
        dtype, levels = self.voxels.dtype, self.levels
        if levels.labels and dtype.kind in "iu" and (levels.gain, levels.offset) == (1, 0):
            return self
        narrow = dtype.itemsize <= 2 if dtype.kind in "iu" else dtype == np.float32 and levels.finite
        if narrow and not levels.labels and not levels.by_slice and not levels.keeps_zero:
            return self
        voxels, origin, *_ = self.trimmed()
        with np.errstate(all="ignore"):
            if levels.by_slice:
                gains, offsets = np.array(levels.by_slice)[origin[0] :][: len(voxels)].T[..., None, None]
                voxels = voxels * gains + offsets
            real = np.nan_to_num(voxels * np.float64(levels.gain) + levels.offset, copy=False, posinf=0, neginf=0)
            real = np.rint(real).astype(np.int32) if levels.labels else real.astype(np.float32)
        if levels.keeps_zero:
            real *= voxels != 0
        return VoxelBlock(
            real, origin, self.warp, Levels(1.0, 0.0, levels.low, levels.high, levels.outside, labels=levels.labels)
        )

    def fill(self, out: NDArray[Any]) -> None:
        """Writes the normalised patch to the near corner of `out`."""
        voxels, origin, warp, levels = self.ready()
        threads, is_part = get_worker_info() is None, False
        if warp.is_crop:
            shape, flips = np.array(warp.shape), warp.matrix.diagonal()[:3] < 0
            first = np.rint(warp.matrix[:3, 3]).astype(np.int64) - flips * (shape - 1) - origin
            is_part = bool((first >= 0).all() and (first + shape <= voxels.shape).all())
        if is_part and levels.labels:
            out[*map(slice, shape)] = np.flip(voxels[*map(slice, first, first + shape)], tuple(np.flatnonzero(flips)))
        elif levels.labels:
            sample_nearest(voxels, warp, out, origin, threads=threads)
        elif is_part:
            precision = np.float64 if voxels.dtype.kind == "f" else np.float32
            scale(voxels[None], first, shape, flips, np.array(levels.numbers, precision), out[None])
        else:
            sample_linear(
                voxels[None], warp, out[None], origin, levels.numbers, outside=levels.outside, threads=threads
            )


@dataclass(frozen=True, slots=True)
class Reader:
    """Each `warp` leads from a patch to its case's grid."""

    store: Store
    cache: VoxelCache | None = None

    @classmethod
    def of(cls, store: Store, cache: VoxelCache | None = None) -> "Reader":
        return cls(store, cache)

    @property
    def is_slow(self) -> bool:
        return requests_at_once(self.store) > 1

    def is_at_hand(self, case: Case) -> bool:
        """Whether all its voxels are on a local disk."""
        if not self.is_slow:
            return True
        return all((source.coarse or source).array.is_at_hand(self.store) for source in case.sources())

    def prefetch(self, case: Case, warp: Warp) -> object:
        """Starts to download all that a patch draws on. Reads find it while the result is held."""
        if self.is_at_hand(case):
            return None
        held = []
        for source in case.sources():
            level, to_array = _level_to_read(source, warp)
            places = self._chunks_to_read(level, to_array)
            held.append(level.array.prefetch(self.store, _with_channel(level, places)))
        return held

    def image(self, case: Case, warp: Warp, out: NDArray[np.float32]) -> None:
        """`out` is (channel, slice, row, column). Absent sequences, and the padding beyond `warp`, are 0."""
        if case.fault:
            raise InputError(case.fault)
        for source, channel in zip(case.images, out, strict=True):
            if source is None or warp.shape != channel.shape:
                channel.fill(0)
            if source:
                self.block(source, warp).fill(channel)

    def block(self, source: CaseVolume, warp: Warp, *, zeroed: bool = False) -> VoxelBlock:
        """With `zeroed`, voxels that are not read are 0."""
        source, warp = _level_to_read(source, warp)
        array = source.array
        origin, end = warp.bounds(array.shape[-3:])
        cached = self._cached(source)
        if not cached and end[0] - origin[0] < array.chunks[-3]:
            return VoxelBlock(*self._slab(source, origin.tolist(), end.tolist()), warp, source.levels)
        places = self._chunks_to_read(source, warp)
        if cached:
            voxels, filled = cached
            origin = np.zeros(3, np.int64)
        else:
            voxels = (np.zeros if zeroed else np.empty)(end - origin, array.dtype)
        self._decode(source, places, voxels, origin)
        if cached:
            filled[*places.T] = True
        return VoxelBlock(voxels, origin, warp, source.levels)

    def _cached(self, source: CaseVolume) -> tuple[NDArray[Any], NDArray[np.bool_]] | None:
        """The volume's room in memory, and which of its chunks are filled."""
        found = self.cache.find(source.array) if self.cache else None
        if found is None:
            return None
        voxels, filled = (array.reshape(-1, *array.shape[-3:])[source.channel] for array in found)
        return voxels, filled

    def _chunks_to_read(self, source: CaseVolume, warp: Warp) -> Ints:
        """The places, counted in chunks, of those that the patch draws on and that are not in memory."""
        array = source.array
        chunk = np.array(array.chunks[-3:])
        origin, end = warp.bounds(array.shape[-3:])
        first, last = origin // chunk, (end - 1) // chunk
        cached = self._cached(source)
        wanted = ~cached[1][*map(slice, first, last + 1)] if cached else np.ones(last + 1 - first, bool)
        places = np.argwhere(wanted) + first
        is_slab = not cached and end[0] - origin[0] < chunk[0]
        if len(places) and not warp.is_crop and not is_slab:
            return places[warp.touches(places * chunk, array.chunks[-3:])]
        return places

    def _slab(self, source: CaseVolume, start: list[int], end: list[int]) -> tuple[NDArray[Any], Ints]:
        """A few slices, and their origin. They are read out to the edges of their chunks, which takes fewer copies."""
        array = source.array
        positions = [range(start[0], end[0])]
        for near, far, side, length in zip(start[1:], end[1:], array.chunks[-2:], array.shape[-2:], strict=True):
            positions.append(range(near - near % side, min(far + -far % side, length)))
        volume = [range(source.channel, source.channel + 1)] if len(array.shape) == 4 else []
        voxels = array.read_block(self.store, volume + positions)  # type: ignore[arg-type]
        return voxels.reshape(voxels.shape[-3:]), np.array([along.start for along in positions])

    def _decode(self, source: CaseVolume, places: Ints, voxels: NDArray[Any], origin: Ints) -> None:
        """`places` are counted in chunks."""
        if not len(places):
            return
        array, target = source.array, voxels[None].view(np.uint8)
        corners = np.insert((places * array.chunks[-3:] - origin) * [1, 1, voxels.itemsize], 0, 0, axis=1)
        for rows, chunks in array.read_chunks(self.store, _with_channel(source, places)):
            paste(chunks.reshape(-1, *array.chunks[-3:]).view(np.uint8), np.ascontiguousarray(corners[rows]), target)


def _level_to_read(source: CaseVolume, warp: Warp) -> tuple[CaseVolume, Warp]:
    """The volume or its coarse copy, and the way from the patch to it. Coarse labels serve only as they are."""
    if source.coarse and (not source.levels.labels or warp.then(source.coarse.from_grid).is_crop):
        source = source.coarse
    return source, warp.then(source.from_grid)


def _with_channel(source: CaseVolume, places: Ints) -> Ints:
    return np.insert(places, 0, source.channel, axis=1) if len(source.array.shape) == 4 else places
