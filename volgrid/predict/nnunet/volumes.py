"""Cases as nnU-Net predicts them: its padding, windows and weights, and its way back to the scan."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.resampling import resample
from volgrid.predict.cases import CaseScans
from volgrid.predict.hardware import staged
from volgrid.predict.nnunet.orientation import NATIVE
from volgrid.predict.nnunet.plan import Plan, PlanFrame
from volgrid.predict.nnunet.preprocessing import Stored, nearest_places, nonzero_box, preprocessed
from volgrid.predict.tiling import Part, Placement, Tiling, gaussian_weights
from volgrid.store import Scan, require_placed
from volgrid.store.nifti_arrays import NiftiHeader

_LEAST_WEIGHT = 1e-8


@dataclass(frozen=True)
class PlanPreprocessing:
    """`orientation` is the one that the model was trained in, if that is known and the plans do not set one."""

    plan: Plan
    orientation: str | None = None
    overlap: float = 0.5

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    def volume(self, scans: CaseScans, device: torch.device) -> "PlanVolume":
        header = NiftiHeader.of(scans.first)
        if not self.plan.takes_pictures:
            header.grid.require_spacing(scans.first.key, "resampling by nnU-Net's plans")
        if self._lacks_orientation(scans) and not scans.in_file_order:
            raise InputError(
                "The model's plans take each file as it lies, and nothing in its folder says how the training files "
                "lay. Give --orientation with the path of one of them, or --orientation native if this scan lies so."
            )
        channels = [channel for sequence in self.recipe.sequences for channel in self._channels(scans, sequence)]
        orientation = None if self.orientation == NATIVE else self.orientation
        frame = self.plan.frame(header, nonzero_box(channels), orientation)
        image = torch.from_numpy(preprocessed(self.plan, frame, channels))
        return PlanVolume(staged(image, device), frame, self.recipe.window, self.overlap)

    def notes(self, scans: CaseScans) -> list[str]:
        if not (self._lacks_orientation(scans) and scans.in_file_order):
            return []
        return [
            f"{scans.name}: its axes, {scans.first.grid.axis_codes}, are taken as they lie, as nnU-Net takes them. "
            "Nothing in the model's folder says how the training files lay. Give --orientation with the path of one "
            "of them, or --orientation native if they lay so."
        ]

    def _lacks_orientation(self, scans: CaseScans) -> bool:
        """Whether the case could be turned, but it is not known to what."""
        return scans.first.grid.oriented and not self.plan.reorients and self.orientation is None

    def _channels(self, scans: CaseScans, sequence: str) -> list[Stored]:
        """One sequence's, on the voxels of the case's first scan."""
        if sequence not in scans.by_sequence:
            raise InputError(f"It lacks the model's {sequence}, and nnU-Net needs every channel.")
        scan, wanted = scans.by_sequence[sequence], self.recipe.channels_of(sequence)
        volumes = scan.stored[...].reshape(-1, *scan.grid.shape)
        if len(volumes) == 1:  # a colour picture without any colour is read as grey
            volumes = np.broadcast_to(volumes, (wanted, *scan.grid.shape))
        if len(volumes) != wanted:
            raise InputError(f"{scan.key} has several volumes, and nnU-Net takes each channel as its own scan.")
        channels = [Stored(scan.key, volume, scan.slope, scan.intercept) for volume in volumes]
        # nnU-Net's own files lie on the same voxels whatever their origins say, as in training.
        if scan.placed.matches(scans.first.placed) or (scans.numbered and _alike(scan.grid, scans.first.grid)):
            return channels
        require_placed(scans.first, scan)
        return [_laid_on(scans.first, scan, channel) for channel in channels]


class PlanVolume:
    """The (channel, …) `image` is cropped, normalised and resampled already. A window has it in its middle."""

    side: int | None = None  # nnU-Net swaps no labels in a mirror

    def __init__(self, image: Tensor, frame: PlanFrame, size: Sequence[int], overlap: float) -> None:
        self._image, self.nbytes = image, image.nbytes
        starts = [_starts(length, side, overlap) for length, side in zip(frame.shape, size, strict=True)]
        centre = tuple(side // 2 for side in size)
        self.tiling = Tiling(frame.shape, starts, gaussian_weights(tuple(size), centre, _LEAST_WEIGHT))
        self.placement: Placement = FramePlacement(frame)

    def to(self, device: torch.device) -> "PlanVolume":
        there = copy.copy(self)
        there._image = self._image.to(device, non_blocking=True)
        return there

    def window(self, start: Sequence[int]) -> Tensor:
        size = self.tiling.size
        part = self._image[:, *(slice(max(first, 0), first + side) for first, side in zip(start, size, strict=True))]
        if part.shape[1:] == size:
            return part
        window, before = part.new_zeros((len(part), *size)), np.maximum(np.negative(start), 0)
        window[:, *map(slice, before, before + part.shape[1:])] = part
        return window


class FramePlacement(Placement):
    """Scores are interpolated at the voxels that the crop left, but across thick slices the nearest one is taken."""

    def __init__(self, frame: PlanFrame) -> None:
        shape = tuple(frame.cut_shape[axis] if axis == frame.back_across else frame.shape[axis] for axis in range(3))
        super().__init__(shape, frame._replace(shape=shape).to_cut, frame.cut_shape)
        self._frame = frame

    def from_windows(self, part: Part) -> Part | None:
        axis = self._frame.back_across
        if axis is None:
            return part
        places = nearest_places(self._frame.shape[axis], self._frame.cut_shape[axis]) - part.start[axis]
        taken = np.flatnonzero((places >= 0) & (places < part.scores.shape[axis + 1]))
        if not len(taken):
            return None
        start = part.start.copy()
        start[axis] = taken[0]
        chosen = torch.from_numpy(places[taken]).to(part.scores.device, non_blocking=True)
        return Part(start, part.scores.index_select(axis + 1, chosen))

    def onto_scan(self, array: NDArray[Any], outside: Any = 0) -> NDArray[Any]:
        frame = self._frame
        if frame.cut_shape == frame.native and frame.axes == [0, 1, 2] and not any(frame.flipped):
            return array
        whole = np.full((*array.shape[:-3], *frame.native), outside, array.dtype)
        frame.cut(whole)[...] = array
        return whole


def _starts(length: int, side: int, overlap: float) -> list[int]:
    """Spread evenly, with at least that overlap."""
    if length <= side:
        return [-((side - length) // 2)]
    spare = length - side
    steps = math.ceil(spare / max(side * (1 - overlap), 1))
    return [int(np.round(spare / steps * at)) for at in range(steps + 1)]


def _alike(one: Grid, other: Grid) -> bool:
    same_axes = (one.shape, one.axis_codes) == (other.shape, other.axis_codes)
    return same_axes and np.allclose(one.spacing_mm, other.spacing_mm)


def _laid_on(first: Scan, scan: Scan, channel: Stored) -> Stored:
    voxels = resample(channel.voxels, scan.placed, first.placed, "linear", outside=-scan.intercept / scan.slope)
    laid = channel._replace(voxels=voxels)
    if not laid.nonzero().any():
        raise InputError(f"By their headers, {scan.key} and {first.key} do not overlap. Register them.")
    return laid
