"""nnU-Net's crop, normalisation and resampling of a case, in float32 and one axis at a time."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.data.normalise import Levels
from volgrid.errors import InputError
from volgrid.predict.nnunet.plan import Plan, PlanChannel, PlanFrame
from volgrid.store.summaries import intensity_stats

_SLAB, _BAND = 8, 32
_Band = tuple[slice, torch.Tensor]


class Stored(NamedTuple):
    """One channel's (slice, row, column) numbers. A real value is `voxels * slope + intercept`."""

    name: str
    voxels: NDArray[Any]
    slope: float = 1.0
    intercept: float = 0.0

    def nonzero(self, index: Any = ...) -> NDArray[np.bool_]:
        return np.asarray(self.voxels[index] != (-self.intercept / self.slope if self.intercept else 0))


def nonzero_box(channels: Sequence[Stored]) -> list[tuple[int, int]]:
    """Round the voxels that are not 0 in some channel, or else round them all."""
    shape = channels[0].voxels.shape
    slices, plane = np.zeros(shape[0], bool), np.zeros(shape[1:], bool)
    for channel in channels:
        for at in range(shape[0]):
            slices[at] |= (found := channel.nonzero(at)).any()
            plane |= found
    lines: Any = (slices, plane.any(axis=1), plane.any(axis=0))
    return [(int(line.argmax()), len(line) - int(line[::-1].argmax())) for line in lines]


def normalising(
    plan: Plan, frame: PlanFrame, channels: Sequence[Stored]
) -> tuple[list[Levels], NDArray[np.bool_] | None]:
    """Each channel's levels, and where the masked ones are normalised: what is not 0, with its holes filled."""
    inside = None
    if any(rule.masked for rule in plan.channels):
        inside = np.logical_or.reduce([one._replace(voxels=frame.cut(one.voxels)).nonzero() for one in channels])
        parts = ndimage.label(np.pad(~inside, 1, constant_values=True))[0]
        inside = (parts != parts[0, 0, 0])[1:-1, 1:-1, 1:-1]
    return [_levels(rule, one, frame, inside) for rule, one in zip(plan.channels, channels, strict=True)], inside


def preprocessed(plan: Plan, frame: PlanFrame, channels: Sequence[Stored]) -> NDArray[np.float32]:
    """(channel, *frame.shape): the array that nnU-Net's windows slide over."""
    out = np.empty((len(channels), *frame.shape), np.float32)
    levels, inside = normalising(plan, frame, channels)
    for at, (rule, one) in enumerate(zip(plan.channels, channels, strict=True)):
        counted = inside if rule.masked else None
        _resample(frame.cut(one.voxels), levels[at], counted, frame.across, plan.forth.order, out[at])
    return out


def nearest_places(length: int, count: int) -> NDArray[np.int64]:
    """For each of `count` voxels, the nearest of `length` over the same extent."""
    places = length / count * (np.arange(count) + 0.5) - 0.5
    return np.floor(places + 0.5).clip(0, length - 1).astype(np.int64)


def _levels(rule: PlanChannel, stored: Stored, frame: PlanFrame, inside: NDArray[np.bool_] | None) -> Levels:
    if stored.voxels.dtype.kind == "f" and not math.isfinite(stored.voxels.sum(dtype=np.float64)):
        raise InputError(f"{stored.name} has NaN or infinite voxels, which nnU-Net's steps would spread. Replace them.")
    zero, unit, low, high = 0.0, 1.0, -math.inf, math.inf
    if rule.scheme == "CTNormalization":
        zero, unit, low, high = (rule.cohort[name] for name in ("mean", "std", "percentile_00_5", "percentile_99_5"))
    elif rule.scheme == "RGBTo01Normalization":
        unit = 255.0
    elif rule.scheme != "NoNormalization":
        voxels = frame.cut(stored.voxels)
        stats = intensity_stats(voxels[inside] if rule.masked else voxels, (stored.slope, stored.intercept))
        zero, unit = (
            (stats.mean, stats.std) if rule.scheme == "ZScoreNormalization" else (stats.min, stats.max - stats.min)
        )
    unit = max(unit, 1e-8)
    gain, offset = stored.slope / unit, (stored.intercept - zero) / unit
    return Levels(gain, offset, (low - zero) / unit, (high - zero) / unit, keeps_zero=rule.masked)


def _resample(
    voxels: NDArray[Any], levels: Levels, inside: Any, across: int | None, order: int, out: NDArray[np.float32]
) -> None:
    """A spline can overshoot, so its values are held to the range of the slice or the volume that they came from."""
    first = across if across is not None else int(np.abs(voxels.strides).argmax())
    voxels, target = np.moveaxis(voxels, first, 0), torch.from_numpy(np.moveaxis(out, first, 0))
    down, rows, columns = (_spline(*lengths, order) for lengths in zip(voxels.shape, target.shape, strict=True))
    planes, ends = torch.empty(len(voxels), *target.shape[1:]), torch.empty(2, len(voxels), 1, 1)
    for start in range(0, len(voxels), _SLAB):
        slab = slice(start, start + _SLAB)
        values = torch.from_numpy(voxels[slab].astype(np.float32, order="C"))
        values.mul_(levels.gain).add_(levels.offset).clamp_(levels.low, levels.high)
        if inside is not None:
            values *= torch.from_numpy(np.ascontiguousarray(np.moveaxis(inside, first, 0)[slab]))
        ends[0, slab], ends[1, slab] = values.amin((1, 2), True), values.amax((1, 2), True)
        planes[slab] = _resized(_resized(values, rows, 1), columns, 2)
    if across is not None:
        target[...] = planes.clamp_(*ends)[nearest_places(len(planes), len(target))]
    else:
        target[...] = _resized(planes, down, 0).clamp_(ends.min(), ends.max())


def _resized(values: torch.Tensor, bands: list[_Band], axis: int) -> torch.Tensor:
    if not bands:
        return values
    if axis == 2:
        return torch.cat([values[..., taken] @ weights.T for taken, weights in bands], 2)
    lines = values if axis else values.flatten(1)[None]
    resized = torch.cat([weights @ lines[:, taken] for taken, weights in bands], 1)
    return resized if axis else resized.view(-1, *values.shape[1:])


@lru_cache(64)
def _spline(length: int, count: int, order: int) -> list[_Band]:
    """The matrix by which scikit-image's `resize` takes a line of `length` voxels to `count`, in bands of its rows.

    Each band has only the voxels that weigh in it. There are none if the length stays.
    """
    if length == count:
        return []
    zoom = [ndimage.zoom(line, count / length, order=order, mode="nearest", grid_mode=True) for line in np.eye(length)]
    matrix, bands = np.transpose(zoom), []
    matrix[np.abs(matrix) < 1e-8] = 0  # denormals are slow
    for rows in np.split(matrix, range(_BAND, count, _BAND)):
        used = np.flatnonzero(rows.any(axis=0))
        taken = slice(used[0], used[-1] + 1)
        bands.append((taken, torch.from_numpy(rows[:, taken].astype(np.float32))))
    return bands
