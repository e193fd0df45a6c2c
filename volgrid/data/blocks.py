"""From a block of stored voxels to a patch, on the CPU. What lies outside the scan is 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from volgrid.data.levels import Levels
from volgrid.data.reading import Block
from volgrid.geometry.sampling import sample_linear, sample_nearest
from volgrid_kernels.scaling import scale


def is_narrow(dtype: Any, levels: Levels) -> bool:
    """Whether voxels can be interpolated as they are stored. Others are normalised first: NaN would spread, and wide
    numbers may need double precision until their mean is taken off."""
    return np.dtype(dtype).itemsize <= 2 if np.dtype(dtype).kind in "iu" else dtype == np.float32 and levels.finite


def narrowed(block: Block, levels: Levels) -> tuple[Block, Levels]:
    if is_narrow(block.voxels.dtype, levels):
        return block, levels
    block = block.trimmed()
    voxels = np.empty(block.voxels.shape, np.float32)
    _scale(block.voxels, np.zeros(3), voxels.shape[1:], [False] * 3, (*levels.numbers[:2], -np.inf, np.inf), voxels)
    return block._replace(voxels=voxels), Levels(1.0, 0.0, levels.low, levels.high, True)


def as_labels(block: Block, levels: Levels) -> Block:
    """With whole numbers for voxels, if the mask is stored as floats or with a scale."""
    if block.voxels.dtype.kind in "iu" and (levels.gain, levels.offset) == (1, 0):
        return block
    block = block.trimmed()
    real = np.nan_to_num(block.voxels * np.float64(levels.gain) + levels.offset, copy=False, posinf=0, neginf=0)
    return block._replace(voxels=np.rint(real).astype(np.int32))


def fill_image(block: Block, levels: Levels, out: NDArray[np.float32]) -> None:
    """Writes the normalised patch to the near corner of `out`, which is (channel, slice, row, column)."""
    if crop := _crop(block):
        _scale(block.voxels, crop[0], block.warp.shape, crop[1], levels.numbers, out)
    else:
        block, levels = narrowed(block, levels)
        sample_linear(block.voxels, block.warp, out, block.origin, levels.numbers, threads=get_worker_info() is None)


def fill_mask(block: Block, out: NDArray[Any]) -> None:
    """Writes the nearest voxels' labels to the near corner of `out`, which is (slice, row, column)."""
    if crop := _crop(block):
        labels = block.voxels[0][*map(slice, crop[0], crop[0] + block.warp.shape)]
        out[*map(slice, block.warp.shape)] = np.flip(labels, tuple(np.flatnonzero(crop[1])))
    else:
        sample_nearest(block.voxels[0], block.warp, out, block.origin, threads=get_worker_info() is None)


def _crop(block: Block) -> tuple[NDArray[np.int64], NDArray[np.bool_]] | None:
    """Where the patch starts in the block and which axes are flipped, if it is just a part of the block."""
    if not block.warp.is_crop:
        return None
    shape, flips = np.array(block.warp.shape), block.warp.matrix.diagonal()[:3] < 0
    first = np.rint(block.warp.matrix[:3, 3]).astype(np.int64) - flips * (shape - 1) - block.origin
    return (first, flips) if (first >= 0).all() and (first + shape <= block.voxels.shape[1:]).all() else None


def _scale(voxels: NDArray[Any], first: Any, shape: Any, flips: Any, numbers: Any, out: NDArray[np.float32]) -> None:
    first, shape = np.array(first, np.int64), np.array(shape, np.int64)
    if voxels.dtype == np.float16 or not voxels.flags.c_contiguous:  # numba has no float16
        part = voxels[:, *map(slice, first, first + shape)]
        voxels, first = np.ascontiguousarray(part, np.float32 if part.dtype == np.float16 else None), first * 0
    precision = np.float32 if voxels.dtype.kind in "iu" and voxels.itemsize <= 2 else np.float64
    scale(voxels, first, shape, np.array(flips, np.bool_), np.array(numbers, precision), out)
