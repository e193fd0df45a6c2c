"""A case as a network's input: a volume that windows are cut from, prepared as the model's recipe says."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.data.augment.spatial import left_right_axis
from volgrid.data.cases import between_grids, channel_levels, why_unreadable
from volgrid.data.device import Blocks, StoredBlock, warp_batch
from volgrid.data.read import VoxelBlock
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import GridSampler
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.warp import Floats, Ints, Warp, crop_matrix, moved
from volgrid.predict.cases import CaseScans
from volgrid.predict.hardware import staged
from volgrid.predict.tiling import Placement, Tiling, gaussian_weights
from volgrid.store import Scan, require_placed
from volgrid.store.fast_reads import with_fourth_axis
from volgrid_kernels import devices

_LEAST_WEIGHT = 1e-3  # at a window's corners, as in MONAI


class InputVolume(Protocol):
    """`side` is its axis from left to right, if that is known. `nbytes` is the memory that its voxels take."""

    tiling: Tiling
    placement: Placement
    side: int | None
    nbytes: int

    def to(self, device: torch.device) -> "InputVolume":
        """The same volume, whose windows are cut on that device."""

    def window(self, start: Sequence[int]) -> Tensor:
        """Float32 (channel, slice, row, column)."""


class Preprocessing(Protocol):
    """How a kind of model takes its cases. Its `repr` says all that bears on the results."""

    def volume(self, scans: CaseScans, device: torch.device) -> InputVolume:
        """On the host, and ready to go to `device`."""

    def notes(self, scans: CaseScans) -> list[str]:
        """What users should know of how it took a case."""


@dataclass(frozen=True)
class RecipePreprocessing:
    """Cases as a dataset with this recipe reads them."""

    recipe: Recipe
    tiles: GridSampler

    def volume(self, scans: CaseScans, device: torch.device) -> InputVolume:
        return RecipeVolume(self, scans, device)

    def notes(self, scans: CaseScans) -> list[str]:
        return []


class RecipeVolume:
    """Its windows cover the first scan, even where that reaches beyond the case's grid. Each is interpolated straight
    from the scans' own voxels."""

    def __init__(self, preprocessing: RecipePreprocessing, scans: CaseScans, device: torch.device) -> None:
        recipe, first = preprocessing.recipe, scans.first
        grid = recipe.grid_for(scans.name, first.placed if recipe.own_axes else scans.grid)
        scan_to_grid = np.linalg.solve(grid.affine, first.placed.affine)
        origin, shape = _covering(first.grid, scan_to_grid)
        centre = tuple((side - 1) / 2 for side in recipe.window)
        starts = preprocessing.tiles.starts(scans.name, shape, recipe.window)

        self.tiling = Tiling(shape, starts, gaussian_weights(recipe.window, centre, _LEAST_WEIGHT))
        self.placement = Placement(shape, np.linalg.solve(scan_to_grid, crop_matrix(origin)), first.grid.shape)
        self.side = left_right_axis(grid.affine) if grid.oriented else None
        self._filled = tuple(np.minimum(shape, recipe.window).tolist())  # the rest of a window is padding
        self._neighbours = recipe.neighbours
        self._channels = _channels(recipe, scans, grid, Warp(crop_matrix(origin), tuple(shape)))
        self.nbytes = sum(channel.voxels.nbytes for channel in self._channels if channel)
        self._tensors: list[StoredBlock] = []
        self._device: torch.device | None = None
        if not devices.uses_numba(device):
            self._tensors = [_as_tensor(channel, device) for channel in self._channels]

    def to(self, device: torch.device) -> "RecipeVolume":
        if devices.uses_numba(device):
            return self
        there = copy.copy(self)
        there._device = device
        there._tensors = [one._replace(voxels=one.voxels.to(device, non_blocking=True)) for one in self._tensors]
        return there

    def window(self, start: Sequence[int]) -> Tensor:
        if self._device is None:
            return self._window_on_host(start)
        warp = self._warp(np.eye(4), start)
        blocks = [_part_under(whole, warp) for whole in self._tensors]
        patch = Blocks(self._slab, Warp(np.eye(4), warp.shape), blocks, None, [])
        return warp_batch({"blocks": [patch]}, self._device)["image"][0].reshape(-1, *self.tiling.size)

    @property
    def _slab(self) -> tuple[int, ...]:
        """A window's size with its neighbouring slices, before those become channels."""
        slices, rows, columns = self.tiling.size
        return slices + 2 * self._neighbours, rows, columns

    def _warp(self, matrix: Floats, start: Sequence[int]) -> Warp:
        return Warp(matrix @ crop_matrix(start), self._filled).with_neighbours(self._neighbours)

    def _window_on_host(self, start: Sequence[int]) -> Tensor:
        window = np.zeros((len(self._channels), *self._slab), np.float32)
        for channel, out in zip(self._channels, window, strict=True):
            if channel:
                channel._replace(warp=self._warp(channel.warp.matrix, start)).fill(out)
        return torch.from_numpy(window.reshape(-1, *self.tiling.size))


def _part_under(whole: StoredBlock, window: Warp) -> StoredBlock:
    """The voxels that a window draws on."""
    warp = window.then(whole.matrix)
    near, far = warp.bounds(whole.voxels.shape[1:])
    return StoredBlock(whole.voxels[:, *map(slice, near, far)], crop_matrix(-near) @ warp.matrix, whole.levels)


def _channels(recipe: Recipe, scans: CaseScans, grid: Grid, covered: Warp) -> list[VoxelBlock | None]:
    """Each channel's native voxels, with the warp to them from the `covered` part of the grid; None if it is absent."""
    if fault := why_unreadable(scans.by_sequence.values()):
        raise InputError(fault)
    channels = list[VoxelBlock | None]()
    for sequence in recipe.sequences:
        if sequence not in scans.by_sequence:
            channels += [None] * recipe.channels_of(sequence)
            continue
        scan = scans.by_sequence[sequence]
        require_placed(scans.first, scan)
        warp = covered.then(between_grids(grid, scan.placed))
        scan = _as_in_training(scan, sequence, recipe)
        levels = channel_levels(scan, sequence, recipe)
        voxels: NDArray[Any] = np.require(scan.stored[...], requirements=["C", "A", "W"])  # as the kernels take them
        for volume, own_levels in zip(voxels.reshape(-1, *scan.grid.shape), levels, strict=True):
            channels.append(VoxelBlock(volume, np.zeros(3, np.int64), warp, own_levels))
    return channels


def _as_in_training(scan: Scan, sequence: str, recipe: Recipe) -> Scan:
    """Channels are normalised one by one, and time points together. A file alone often does not say which it has."""
    trained = dict(zip(recipe.sequences, recipe.seen.fourth_axes if recipe.seen else (), strict=False)).get(sequence)
    if trained and scan.fourth_axis not in (None, trained):
        return with_fourth_axis(scan, trained)
    return scan


def _as_tensor(channel: VoxelBlock | None, device: torch.device) -> StoredBlock:
    if channel is None:
        return StoredBlock.of(None)
    voxels, origin, warp, levels = channel.ready()
    return StoredBlock(staged(torch.from_numpy(voxels[None]), device), crop_matrix(-origin) @ warp.matrix, levels)


def _covering(scan: Grid, to_grid: Floats) -> tuple[Ints, list[int]]:
    """The start and the shape of the part of a grid that a scan lies in, to a fiftieth of a voxel."""
    corners = np.array(list(product(*((-0.5, length - 0.5) for length in scan.shape))))
    edges = moved(to_grid, corners) + 0.5
    origin = np.floor(edges.min(axis=0) + 0.02).astype(np.int64)
    return origin, [max(math.ceil(end - 0.02), 1) for end in edges.max(axis=0) - origin]
