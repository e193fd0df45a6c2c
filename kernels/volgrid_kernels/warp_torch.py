"""The kernels of `warp` for a batch of blocks, on any torch device. Nothing here waits for the device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

from volgrid_kernels.warp import TIE


def sent(values: ArrayLike, device: torch.device) -> Tensor:
    """Numbers that points are worked out with, in the widest type that the device has."""
    return torch.from_numpy(np.array(values, np.float64)).to(_widest(device)).to(device, non_blocking=True)


def indices(shape: Sequence[int], device: torch.device) -> Tensor:
    """Each voxel's own point, as (slice, row, column, 3)."""
    lines = [torch.arange(length, dtype=_widest(device), device=device) for length in shape]
    return torch.stack(torch.meshgrid(*lines, indexing="ij"), -1)


def _widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def stacked(blocks: Sequence[Tensor], dtype: torch.dtype, device: torch.device) -> Tensor:
    """(channel, slice, row, column) blocks as one batch, padded at their far ends. They travel in their own dtype."""
    shape = [max(lengths) for lengths in zip(*(block.shape for block in blocks), strict=True)]
    batch = torch.zeros((len(blocks), *shape), dtype=dtype, device=device)
    for row, block in zip(batch, blocks, strict=True):
        row[tuple(map(slice, block.shape))] = block.to(device, non_blocking=True)
    return batch


def mapped(points: Tensor, matrices: Tensor) -> Tensor:
    """(batch, slice, row, column, 3) points through each item's 4×4 matrix."""
    moved = torch.baddbmm(matrices[:, None, :3, 3], points.flatten(1, 3), matrices[:, :3, :3].mT)
    return moved.view(points.shape)


def within(points: Tensor, shapes: Tensor) -> Tensor:
    """Which points lie in their item's block, as (batch, 1, slice, row, column). `shapes` is (batch, 3)."""
    return ((points >= -0.5 - TIE) & (points < shapes[:, None, None, None] - 0.5 - TIE)).all(-1)[:, None]


def linear(batch: Tensor, points: Tensor, shapes: Tensor) -> Tensor:
    """Trilinear values at `points`, each moved into its item's block first."""
    held = _held(points, shapes)
    sides = [(2 * held[..., axis] + 1) / batch.shape[2 + axis] - 1 for axis in (2, 1, 0)]
    return grid_sample(batch, torch.stack(sides, -1).to(batch.dtype), padding_mode="border", align_corners=False)


def nearest(batch: Tensor, points: Tensor, shapes: Tensor) -> Tensor:
    """By index, since `grid_sample` takes only floats and rounds a tie to the even voxel."""
    z, y, x = _held((points + (0.5 + TIE)).floor(), shapes).long().unbind(-1)
    places = (z * batch.shape[3] + y) * batch.shape[4] + x
    return batch.flatten(1).gather(1, places.flatten(1)).view(places.shape)[:, None]


def _held(points: Tensor, shapes: Tensor) -> Tensor:
    return torch.minimum(points, shapes[:, None, None, None] - 1).clamp_(min=0)
