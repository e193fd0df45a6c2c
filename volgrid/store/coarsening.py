"""A second, coarser level of a scan's voxels, which datasets read in place of the native ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from volgrid.geometry.respacing import checked_steps, respaced
from volgrid.store import writing
from volgrid.store.resampling import write_aligned
from volgrid.store.scan import Scan
from volgrid.store.sweep import sweep_scan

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
        writing.amend(scan._storage, scan.key, record.origin.digest, lambda old: replace(old, coarse=level))
    return level is not None
