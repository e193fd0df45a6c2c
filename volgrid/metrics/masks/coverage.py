"""Where a stored mask says what its visit had. Elsewhere, a lesion that it lacks is neither new nor resolved."""

import numpy as np
from numpy.typing import NDArray

from volgrid.store import Scan
from volgrid.store.listing import scans_beside


def was_read(mask: Scan, point_mm: NDArray[np.float64]) -> bool:
    """False on its ignored label, and outside its visit's own voxels. It may have been cropped, so its image counts."""
    voxel = _voxel_at(mask, point_mm)
    if voxel is not None and mask[voxel] == mask.label_set.ignore:
        return False
    visit = [scan for scan in scans_beside(mask) if scan.kind == "image" or scan.key == mask.key]
    drawn_on = [scan for scan in visit if scan.key == mask.mask_of]
    return any(_voxel_at(scan, point_mm) is not None for scan in drawn_on or visit)


def _voxel_at(scan: Scan, point_mm: NDArray[np.float64]) -> tuple[int, ...] | None:
    voxel = np.rint(scan.placed.to_indices(point_mm)).astype(int)
    is_inside = ((voxel >= 0) & (voxel < scan.grid.shape)).all()
    return tuple(voxel.tolist()) if is_inside else None
