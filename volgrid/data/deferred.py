"""Patches that workers only read, and that one call then warps and augments on the training device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.data.intensity import Step, apply_steps
from volgrid.data.levels import Levels
from volgrid.data.reading import Block
from volgrid.errors import InputError
from volgrid.geometry.warp import Floats, Warp, crop_matrix
from volgrid_kernels import warp_torch


class StoredBlock(NamedTuple):
    """`voxels` are (channel, slice, row, column) as stored. `matrix` leads to them from the patch."""

    voxels: Tensor
    matrix: Floats
    levels: tuple[float, float, float, float]

    @classmethod
    def of(cls, block: Block, levels: Levels) -> "StoredBlock":
        block = block.trimmed()
        matrix = crop_matrix(-block.origin) @ block.warp.matrix
        return cls(torch.from_numpy(np.array(block.voxels, order="C")), matrix, levels.numbers)

    @classmethod
    def absent(cls, channels: int) -> "StoredBlock":
        return cls(torch.zeros((channels, 1, 1, 1), dtype=torch.uint8), np.eye(4), (0.0, 0.0, 0.0, 0.0))


@dataclass(frozen=True, slots=True)
class Blocks:
    """One patch of `size`, before it is warped. Only the shape and the elastic part of `warp` are used."""

    size: Sequence[int]
    warp: Warp
    images: list[StoredBlock]
    mask: StoredBlock | None
    mask_dtype: torch.dtype
    steps: list[Step]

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
    with torch.autocast(device.type, enabled=False):
        points, shown = _points(patches, device)
        sequences = zip(*(patch.images for patch in patches), strict=True)
        result["image"] = torch.cat([_images(blocks, points, shown) for blocks in sequences], dim=1)
        for image, patch in zip(result["image"], patches, strict=True):
            apply_steps(image[:, *map(slice, patch.warp.shape)], patch.steps)
        if patches[0].mask:
            voxels, inner, shapes = _stacked([patch.mask for patch in patches], points, patches[0].mask_dtype)
            result["mask"] = warp_torch.nearest(voxels, inner, shapes) * (shown & warp_torch.within(inner, shapes))
    return result


def _points(patches: list[Blocks], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each voxel's indices after the elastic step, as (batch, slice, row, column, 3); and which are not padding."""
    dtype = torch.float32 if device.type == "mps" else torch.float64
    indices = torch.stack(
        torch.meshgrid(*(torch.arange(n, dtype=dtype, device=device) for n in patches[0].size), indexing="ij"), -1
    )
    points = indices.repeat(len(patches), 1, 1, 1, 1)
    shown = warp_torch.within(points, _sent([patch.warp.shape for patch in patches], points))
    for own, patch in zip(points, patches, strict=True):
        if elastic := patch.warp.elastic:
            field = _sent(elastic.controls, points)
            for axis, length in enumerate(patch.size):  # each product takes the first axis of controls and adds one
                field = torch.tensordot(field, _sent(elastic.weights(axis, np.arange(length)), points), ([1], [1]))
            own += field.movedim(0, -1)
    return points, shown


def _images(blocks: Sequence[StoredBlock], points: Tensor, shown: Tensor) -> Tensor:
    voxels, inner, shapes = _stacked(blocks, points, torch.float32)
    gain, offset, low, high = _sent([block.levels for block in blocks], voxels).T[..., None, None, None, None]
    values = warp_torch.linear(voxels, inner, shapes).mul_(gain).add_(offset).clamp_(low, high)
    return values.masked_fill_(~(shown & warp_torch.within(inner, shapes)), 0)


def _stacked(blocks: Sequence[StoredBlock], points: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The blocks as one batch, the points as indices into them, and their own shapes."""
    voxels = warp_torch.stacked([block.voxels for block in blocks], dtype, points.device)
    inner = warp_torch.mapped(points, _sent([block.matrix for block in blocks], points))
    return voxels, inner, _sent([block.voxels.shape[1:] for block in blocks], points)


def _sent(values: Any, like: Tensor) -> Tensor:
    return torch.from_numpy(np.array(values, np.float64)).to(like.dtype).to(like.device, non_blocking=True)
