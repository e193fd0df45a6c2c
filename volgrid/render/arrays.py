"""A scan as the one array that a whole-volume model reads."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError, require
from volgrid.geometry import View
from volgrid.geometry.view import ArrayRule
from volgrid.geometry.warp import Warp
from volgrid.render.volumes import Renderable, renderable
from volgrid_kernels.arrays import is_tensor, to_numpy
from volgrid_kernels.threads import run_blocks

_SPARSE_STEP = 4  # from here, the slices that are needed are read one by one
_DEVICE_VOXELS = 1 << 22  # sampled at once, each with three coordinates


class _AxisRun(NamedTuple):
    """Voxels of the result along one stored axis: which, the stored index of the first, and the step."""

    where: slice
    first: float
    step: float

    @property
    def points(self) -> NDArray[np.float64]:
        return self.first + self.step * np.arange(self.where.stop - self.where.start)

    def pieces(self, low: int, high: int) -> Iterator["_AxisRun"]:
        """Points beyond the outer centres of the stored voxels from `low` to `high` stay on those."""
        points = self.points
        held = np.clip(points, low, high - 1)
        edges = [0, *np.flatnonzero(np.diff(np.sign(points - held))) + 1, len(points)]
        for start, stop in pairwise(edges):
            where = slice(self.where.start + start, self.where.start + stop)
            yield _AxisRun(where, held[start], self.step * (held[start] == points[start]))

    def reach(self, low: int, high: int) -> slice:
        """The stored voxels that its points lie between."""
        held = np.clip(self.points, low, high - 1)
        return slice(int(held.min()), int(np.ceil(held.max())) + 1)


def volume(scan: Any, view: View, *, device: Any = None, volume: int = 0) -> Any:
    """The float32 (channel, …) array of a volume preset's view, interpolated once from the scan's own voxels.

    `scan` is a stored scan, or a (slice, row, column) array or tensor. With a torch `device` the result is a tensor,
    made there. `volume` picks along a fourth axis.
    """
    if (rule := view.array) is None or view.resliced is None:
        raise InputError(f'{view} is of frames. Give the view of a volume preset, such as render.preset("m3d", scan).')
    source = Renderable.of(scan)
    source.require(view.grid, volume)
    matrix = np.linalg.solve(view.grid.affine, view.resliced.affine)
    order = np.abs(matrix[:3, :3]).argmax(axis=1)  # the array's axis along each stored one
    runs = [
        _AxisRun(slice(*rule.covered[at]), matrix[axis, 3] + matrix[axis, at] * rule.covered[at][0], matrix[axis, at])
        for axis, at in enumerate(order)
    ]
    job = _ArrayJob(source, (volume,) * (len(source.stored.shape) - 3), rule, source.ends(view.windows[0]))
    shape, back = (rule.channels, *(view.shape[at] for at in order)), (0, *np.argsort(order) + 1)
    if device is None:
        return job.on_host(runs, shape).transpose(back)
    torch = require("torch", "torch")
    if str(device) == "cpu":
        return torch.from_numpy(job.on_host(runs, shape).transpose(back))
    return job.on_device(runs, shape, device).permute(back)


class _ArrayJob:
    """The result is made in the stored order of axes, in which neighbours are near in memory."""

    def __init__(self, source: Renderable, lead: tuple[int, ...], rule: ArrayRule, ends: Any) -> None:
        self._source, self._lead, self._rule = source, lead, rule
        self._black, white = ((float(end) - source.intercept) / source.slope for end in ends)
        self._kept = sorted((self._black, white))
        self._gain = (rule.high - rule.low) / (white - self._black) if white != self._black else 0.0
        self._offset = rule.low - self._black * self._gain

    def on_host(self, runs: list[_AxisRun], shape: tuple[int, ...]) -> NDArray[np.float32]:
        slices = np.empty((shape[0] * shape[1] + 1, *shape[2:]), np.float32)  # `_from_corner` needs one to spare
        out, (first, *rest) = slices[:-1].reshape(shape), runs
        for axis, run in enumerate(runs):
            along = np.moveaxis(out[0], axis, 0)
            along[: run.where.start] = along[run.where.stop :] = self._rule.fill
        if abs(first.step) < _SPARSE_STEP:
            self._sample(runs, slices, threads=True)
        else:
            singles = [_AxisRun(slice(at, at + 1), z, 0) for at, z in enumerate(first.points, first.where.start)]

            def work(start: int, stop: int) -> None:
                for single in singles[start:stop]:
                    self._sample([single, *rest], slices)

            run_blocks(work, len(singles))
        out[1:] = out[0]
        return out

    def on_device(self, runs: list[_AxisRun], shape: tuple[int, ...], device: Any) -> Any:
        import torch

        from volgrid.render.torch_backend import checked_device, upload
        from volgrid_kernels import warp_torch

        device, rule, reach = checked_device(device), self._rule, self._reach(runs)
        block = upload(renderable(self._source.stored[(*self._lead, *reach)]), device).float()[None, None]
        block = block.nan_to_num(self._black, *self._kept[::-1])
        block = block.clamp_(*self._kept) if rule.clip_first else block
        points = [run.points - part.start for run, part in zip(runs, reach, strict=True)]
        if rule.nearest:  # float32 could tip a point between two voxels the other way
            points = [np.floor(along + 0.5 + warp_torch.TIE) for along in points]
        z, y, x = (upload(along.astype(np.float32), device) for along in points)
        sample, sizes = warp_torch.nearest if rule.nearest else warp_torch.linear, np.array([block.shape[2:]])
        out = torch.full(shape, float(rule.fill), dtype=torch.float32, device=device)
        covered, count = out[(slice(None), *(run.where for run in runs))], max(_DEVICE_VOXELS // (len(y) * len(x)), 1)
        for part, depths in zip(covered.split(count, 1), z.split(count), strict=True):
            places = torch.stack(torch.meshgrid(depths, y, x, indexing="ij"), -1)[None]
            values = sample(block, places, upload(sizes, device))[0] * self._gain + self._offset
            part.copy_(values.clamp_(rule.low, rule.high))
        return out

    def _reach(self, runs: list[_AxisRun]) -> list[slice]:
        return [run.reach(*kept) for run, kept in zip(runs, self._rule.region, strict=True)]

    def _sample(self, runs: list[_AxisRun], out: NDArray[np.float32], *, threads: bool = False) -> None:
        from volgrid.geometry.resampling import sample_linear, sample_nearest

        rule, reach = self._rule, self._reach(runs)
        block, origin = self._read(reach), [part.start for part in reach]
        scaling = (self._gain, self._offset, rule.low, rule.high)
        for pieces in product(*(run.pieces(*kept) for run, kept in zip(runs, rule.region, strict=True))):
            matrix, target = np.diag([*(one.step for one in pieces), 1.0]), out[tuple(one.where for one in pieces)]
            matrix[:3, 3] = [one.first for one in pieces]
            warp = Warp(matrix, target.shape)
            if rule.nearest:
                sample_nearest(block, warp, picked := np.empty(warp.shape, block.dtype), origin, threads=threads)
                np.multiply(picked, np.float32(self._gain), out=target)
                np.clip(np.add(target, np.float32(self._offset), out=target), rule.low, rule.high, out=target)
            else:
                sample_linear(block[None], warp, _from_corner(out, pieces)[None], origin, scaling, threads=threads)

    def _read(self, reach: list[slice]) -> NDArray[Any]:
        """In a dtype that the resampler takes, with NaN as the window's low end."""
        stored, (depths, *plane) = self._source.stored, reach
        if depths.stop - depths.start == 2:
            block = np.stack([to_numpy(stored[(*self._lead, z, *plane)]) for z in range(depths.start, depths.stop)])
        else:
            block = to_numpy(stored[(*self._lead, *reach)])
        block, borrowed = renderable(block), isinstance(stored, np.ndarray) or is_tensor(stored)
        whole = not self._rule.clip_first or all(end.is_integer() for end in self._kept)
        if block.dtype not in (np.uint8, np.int16, np.uint16) or not whole:
            block = np.nan_to_num(block.astype(np.float32), False, self._black, *self._kept[::-1])
            return block.clip(*self._kept, out=block) if self._rule.clip_first else block
        if not self._rule.clip_first:
            return block
        limits = np.clip(self._kept, np.iinfo(block.dtype).min, np.iinfo(block.dtype).max).astype(block.dtype)
        return np.clip(block, *limits, out=np.empty(block.shape, block.dtype) if borrowed else block)


def _from_corner(out: NDArray[np.float32], pieces: tuple[_AxisRun, ...]) -> NDArray[np.float32]:
    """The memory of `out` from a piece's first voxel on, with the same strides. The resampler fills its near corner."""
    start = int(np.ravel_multi_index([one.where.start for one in pieces], out.shape))
    return out.reshape(-1)[start:][: out[pieces[0].where].size].reshape(-1, *out.shape[1:])
