"""A scan's copies on other grids: the aligned one, and the coarser one that datasets read to be faster."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_steps, respaced
from volgrid.store import commits
from volgrid.store.commits import sweep_scan
from volgrid.store.records import Voxels
from volgrid.store.scan import Scan

_LEAST_GAIN = 1.5  # times fewer voxels


def write_aligned(scan: Scan, transform: NDArray[np.float64], grid: Grid) -> Voxels:
    """Write the resampled copy into the scan's folder, for the caller to commit."""
    moved, scale = resample(scan, transform, grid), (scan.slope, scan.intercept)
    return commits.write_voxels(scan._storage, scan.key, moved, grid, scan.kind, scale, scan._record.origin)


def resample(scan: Scan, transform: NDArray[np.float64], grid: Grid) -> NDArray[Any]:
    """Stored numbers of the scan's own dtype and scaling: linear for an image, and the nearest voxel's for a mask.

    `transform` takes mm of `grid` to mm of the scan. What the scan does not cover is its `background`.
    """
    from volgrid.geometry.resampling import Mode, resample_indices  # an ingest of images needs no numba

    matrix = np.linalg.inv(scan.grid.affine) @ transform @ grid.affine
    mode: Mode = "linear" if scan.kind == "image" else "nearest"
    moved, outside = np.empty((*scan.shape[:-3], *grid.shape), scan.stored.dtype), _stored_background(scan)
    for at in np.ndindex(scan.shape[:-3]):
        stored = scan.stored[at]
        if isinstance(suv := scan.suv, np.ndarray):  # slices are about to be mixed, so they need one factor
            stored = stored * (suv[at] / suv.max()).astype(np.float32)
        part = resample_indices(np.ascontiguousarray(stored.real), matrix, grid.shape, mode, outside=outside)
        moved[at] = np.rint(part, out=part) if mode == "linear" and moved.dtype.kind in "iu" else part
        if stored.dtype.kind == "c":
            moved[at].imag = resample_indices(np.ascontiguousarray(stored.imag), matrix, grid.shape, mode)
    return moved


def _stored_background(scan: Scan) -> float:
    stored = (scan.background - scan.intercept) / scan.slope
    if scan.stored.dtype.kind not in "iu":
        return stored
    limits = np.iinfo(scan.stored.dtype)
    return min(max(round(stored), limits.min), limits.max)


def coarsen(scans: Sequence[Scan], spacing_mm: Any) -> list[str]:
    steps = None if spacing_mm is None else checked_steps(spacing_mm)
    return [scan.key for scan in scans if commits.retried(partial(_coarsen, scan, steps))]


def _coarsen(scan: Scan, spacing_mm: ArrayLike | None) -> bool:
    """Whether the scan now has the level. No axis is made finer, and a level that would save little is not kept."""
    record, level = scan._record, None
    if spacing_mm is not None and scan.grid.has_spacing and not isinstance(scan.suv, np.ndarray):
        grid = respaced(scan.grid, np.maximum(spacing_mm, scan.grid.spacing_mm), None)
        if record.coarse and record.coarse.grid.build().matches(grid):
            return True
        if grid.voxel_volume_mm3 >= _LEAST_GAIN * scan.grid.voxel_volume_mm3:
            sweep_scan(scan._storage, scan.key)
            level = write_aligned(scan, np.eye(4), grid)
    if level or record.coarse:
        commits.amend(scan._storage, scan.key, record.origin.digest, lambda old: replace(old, coarse=level))
    return level is not None
