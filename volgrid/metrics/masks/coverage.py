"""Where a stored mask says what its visit had. Elsewhere, a lesion that it lacks is neither new nor resolved."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from volgrid.store import Scan
from volgrid.store.listing import scans_beside


class Coverage:
    """The places that were looked at when a mask was made."""

    def __init__(self, mask: Scan) -> None:
        self._mask = mask

    def includes(self, point_mm: NDArray[np.float64]) -> bool:
        """False on the mask's ignored label, and outside its visit's own voxels."""
        voxel = _voxel_at(self._mask, point_mm)
        if voxel is not None and self._mask[voxel] == self._mask.label_set.ignore:
            return False
        return any(_voxel_at(scan, point_mm) is not None for scan in self._scans_read)

    @cached_property
    def _scans_read(self) -> list[Scan]:
        """The mask's image, since the mask itself may be cropped. If that is unknown, all of the visit's images."""
        mask = self._mask
        visit = [scan for scan in scans_beside(mask) if scan.kind == "image" or scan.key == mask.key]
        return [scan for scan in visit if scan.key == mask.mask_of] or visit


def _voxel_at(scan: Scan, point_mm: NDArray[np.float64]) -> tuple[int, ...] | None:
    voxel = np.rint(scan.placed.to_indices(point_mm)).astype(int)
    is_inside = ((voxel >= 0) & (voxel < scan.grid.shape)).all()
    return tuple(voxel.tolist()) if is_inside else None
