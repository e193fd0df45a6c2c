"""Patches that workers only read, and that one call then warps and augments on the training device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.data.augment.intensity import DrawnStep, apply_steps
from volgrid.data.normalise import Levels
from volgrid.data.read import VoxelBlock
from volgrid.data.workers.batching import collate_as_list
from volgrid.errors import InputError
from volgrid.geometry.warp import Floats, Warp, crop_matrix
from volgrid_kernels import warp_torch


class StoredBlock(NamedTuple):
    """`voxels` are (1, slice, row, column), mostly as stored. `matrix` leads to them from the patch."""

    voxels: Tensor
    matrix: Floats
    levels: Levels

    @classmethod
    def of(cls, block: VoxelBlock | None) -> "StoredBlock":
        if block is None:
            return cls(torch.zeros((1, 1, 1, 1), dtype=torch.uint8), np.eye(4), Levels())
        matrix = crop_matrix(-block.origin) @ block.warp.matrix
        return cls(torch.from_numpy(np.array(block.voxels[None], order="C")), matrix, block.levels)


@dataclass(frozen=True, slots=True)
class Blocks:
    """One patch of `size`, before it is warped. Only the shape and the elastic part of `warp` are used."""

    size: Sequence[int]
    warp: Warp
    images: list[StoredBlock]
    mask: StoredBlock | None
    steps: list[DrawnStep]
    neighbours: int = 0
    """The slices on each side of a 2D patch, which `warp` covers and which become channels."""

    def to(self, *_: Any, **__: Any) -> "Blocks":
        """The same blocks, which `warp_batch` moves. Lightning calls this when it moves a batch."""
        return self

    def pin_memory(self) -> "Blocks":
        """What a `DataLoader` calls with `pin_memory=True`."""
        images = [block._replace(voxels=block.voxels.pin_memory()) for block in self.images]
        mask = self.mask and self.mask._replace(voxels=self.mask.voxels.pin_memory())
        return replace(self, images=images, mask=mask)


def warp_batch(batch: Mapping[str, Any], device: str | torch.device = "cuda") -> dict[str, Any]:
    """A batch of `PatchDataset(deferred=True)`, with "image" and "mask" on `device` in place of its "blocks".

    Nothing in it waits for the device.
    """
    if not isinstance(patches := batch.get("blocks"), list):
        raise InputError('warp_batch takes a batch of a PatchDataset(deferred=True), which has a list of "blocks".')
    device, result = torch.device(device), {name: value for name, value in batch.items() if name != "blocks"}
    can_autocast = torch.amp.is_autocast_available(device.type)
    with torch.autocast(device.type, enabled=False) if can_autocast else nullcontext():
        points, shown = _points(patches, device)
        channels, shape = zip(*(patch.images for patch in patches), strict=True), (len(patches), -1, *patches[0].size)
        images = torch.cat([_sampled(blocks, points, shown, torch.float32) for blocks in channels], dim=1)
        for image, patch in zip(images, patches, strict=True):
            apply_steps(image[:, *map(slice, patch.warp.shape)], patch.steps)
        result["image"] = images.view(shape)
        if first := patches[0].mask:
            masks = _sampled([patch.mask for patch in patches], points, shown, first.voxels.dtype)
            middle = patches[0].neighbours
            result["mask"] = (masks[:, :, middle] if middle else masks).reshape(shape)
            result.setdefault("label", result["mask"])
    return result


def _points(patches: list[Blocks], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each voxel's indices after the elastic step, as (batch, slice, row, column, 3); and which are not padding."""
    size = (2 * patches[0].neighbours + 1, *patches[0].size)[-3:]
    points = warp_torch.indices(size, device).repeat(len(patches), 1, 1, 1, 1)
    shown = warp_torch.within(points, warp_torch.sent([patch.warp.shape for patch in patches], device))
    for own, patch in zip(points, patches, strict=True):
        if elastic := patch.warp.elastic:
            field = warp_torch.sent(elastic.controls, device)
            for axis, length in enumerate(size):  # each product takes the first axis of controls and adds one
                weights = warp_torch.sent(elastic.weights(axis, np.arange(length)), device)
                field = torch.tensordot(field, weights, ([1], [1]))
            own += field.movedim(0, -1)
    return points, shown


def _sampled(blocks: Sequence[StoredBlock], points: Tensor, shown: Tensor, dtype: torch.dtype) -> Tensor:
    device = points.device
    voxels = warp_torch.stacked([block.voxels for block in blocks], dtype, device)
    inner = warp_torch.mapped(points, warp_torch.sent([block.matrix for block in blocks], device))
    shapes = warp_torch.sent([block.voxels.shape[1:] for block in blocks], device)
    inside = warp_torch.within(inner, shapes)
    if any(block.levels.labels for block in blocks):
        return warp_torch.nearest(voxels, inner, shapes) * (shown & inside)
    levels = warp_torch.sent([(*block.levels.numbers, block.levels.outside) for block in blocks], device).to(dtype)
    gain, offset, low, high, outside = levels.T[..., None, None, None, None]
    values = warp_torch.linear(voxels, inner, shapes).mul_(gain).add_(offset).clamp_(low, high)
    return torch.where(inside, values, outside).masked_fill_(~shown, 0)


collate_as_list(Blocks)
