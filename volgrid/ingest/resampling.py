"""A scan's native voxels on another grid, in one interpolation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.geometry import Grid
from volgrid.store import Scan

_AIR_HU = -900


def resample(scan: Scan, transform: NDArray[np.float64], grid: Grid) -> NDArray[Any]:
    """Stored numbers of the scan's own dtype and scaling: linear for an image, and the nearest voxel's for a mask.

    `transform` takes mm of `grid` to mm of the scan. What the scan does not cover is 0, or air for CT.
    """
    matrix = np.linalg.inv(scan.grid.affine) @ transform @ grid.affine
    stored = np.asarray(scan.stored)
    volumes = stored.reshape(-1, *scan.grid.shape)
    numbers = np.arange(1, volumes[0].size + 1, dtype=np.min_scalar_type(volumes[0].size)).reshape(scan.grid.shape)
    nearest = ndimage.affine_transform(numbers, matrix, output_shape=grid.shape, order=0, mode="grid-constant")
    moved = np.empty((len(volumes), *grid.shape), stored.dtype)
    for volume, target in zip(volumes, moved, strict=True):
        if scan.kind == "mask":
            target[...] = volume.take(nearest.astype(np.intp) - 1)
        else:
            wide = volume.astype(np.float32) if volume.dtype == np.float16 else volume
            target[...] = ndimage.affine_transform(wide, matrix, output_shape=grid.shape, order=1, mode="nearest")
    moved[:, nearest == 0] = _background(scan)
    return moved.reshape(*stored.shape[:-3], *grid.shape)


def _background(scan: Scan) -> float:
    is_ct = scan.kind == "image" and scan.modality in ("CT", None) and scan.stats.min <= _AIR_HU
    stored = ((max(scan.stats.min, -1024) if is_ct else 0) - scan.intercept) / scan.slope
    if scan.stored.dtype.kind not in "iu":
        return stored
    limits = np.iinfo(scan.stored.dtype)
    return min(max(round(stored), limits.min), limits.max)
