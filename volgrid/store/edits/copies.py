"""A scan's copies on other grids: the aligned one, and the coarser one that datasets read to be faster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from volgrid.geometry import Grid
from volgrid.geometry.respacing import checked_steps, respaced
from volgrid.store import commits
from volgrid.store.commits import sweep_scan
from volgrid.store.records import Voxels
from volgrid.store.scan import Scan

_AIR_HU = -900


def write_aligned(scan: Scan, transform: NDArray[np.float64], grid: Grid) -> Voxels:
    """Write the resampled copy into the scan's folder, for the caller to commit."""
    moved, scale = resample(scan, transform, grid), (scan.slope, scan.intercept)
    return commits.write_voxels(scan._storage, scan.key, moved, grid, scan.kind, scale, scan._record.origin)


def resample(scan: Scan, transform: NDArray[np.float64], grid: Grid) -> NDArray[Any]:
    """Stored numbers of the scan's own dtype and scaling: linear for an image, and the nearest voxel's for a mask.

    `transform` takes mm of `grid` to mm of the scan. What the scan does not cover is 0, or air for CT.
    """
    matrix = np.linalg.inv(scan.grid.affine) @ transform @ grid.affine
    stored = np.asarray(scan.stored)
    linear, background = scan.kind == "image", _background(scan)
    moved = np.empty((*stored.shape[:-3], *grid.shape), stored.dtype)
    for at in np.ndindex(stored.shape[:-3]):
        moved[at] = _moved(stored[at].real, matrix, grid, linear, background)
        if stored.dtype.kind == "c":
            moved[at].imag = _moved(stored[at].imag, matrix, grid, linear, 0)
    return moved


def _moved(volume: NDArray[Any], matrix: NDArray[np.float64], grid: Grid, linear: bool, outside: float) -> NDArray[Any]:
    """ITK works on bare indices here, which it orders (column, row, slice)."""
    resampler: Any = sitk.ResampleImageFilter()
    resampler.SetNumberOfWorkUnits(1)
    resampler.SetTransform(sitk.AffineTransform(matrix[2::-1, 2::-1].ravel().tolist(), matrix[2::-1, 3].tolist()))
    resampler.SetSize(grid.shape[::-1])
    resampler.SetDefaultPixelValue(float(outside))
    resampler.SetInterpolator(sitk.sitkLinear if linear else sitk.sitkNearestNeighbor)
    rounded = linear and volume.dtype.kind in "iu"  # ITK would cut the fractions off
    exact = volume.astype(np.result_type(volume, np.float32)) if rounded or volume.dtype == np.float16 else volume
    moved = sitk.GetArrayFromImage(resampler.Execute(sitk.GetImageFromArray(np.ascontiguousarray(exact))))
    return np.rint(moved) if rounded else moved


def _background(scan: Scan) -> float:
    is_ct = scan.kind == "image" and scan.modality in ("CT", None) and scan.stats.min <= _AIR_HU
    stored = ((max(scan.stats.min, -1024) if is_ct else 0) - scan.intercept) / scan.slope
    if scan.stored.dtype.kind not in "iu":
        return stored
    limits = np.iinfo(scan.stored.dtype)
    return min(max(round(stored), limits.min), limits.max)


_LEAST_GAIN = 1.5  # times fewer voxels


def coarsen(scans: Sequence[Scan], spacing_mm: Any) -> list[str]:
    steps = None if spacing_mm is None else checked_steps(spacing_mm)
    return [scan.key for scan in scans if _coarsen(scan, steps)]


def _coarsen(scan: Scan, spacing_mm: ArrayLike | None) -> bool:
    """Whether the scan now has the level. No axis is made finer, and a level that would save little is not kept."""
    record, level = scan._record, None
    if spacing_mm is not None:
        grid = respaced(scan.grid, np.maximum(spacing_mm, scan.grid.spacing_mm), None)
        if record.coarse and record.coarse.grid.build().matches(grid):
            return True
        if grid.voxel_volume_mm3 >= _LEAST_GAIN * scan.grid.voxel_volume_mm3:
            sweep_scan(scan._storage, scan.key)
            level = write_aligned(scan, np.eye(4), grid)
    if level or record.coarse:
        commits.amend(scan._storage, scan.key, record.origin.digest, lambda old: replace(old, coarse=level))
    return level is not None
