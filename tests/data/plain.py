"""What an item should hold, worked out with SciPy from a scan's native voxels."""

import numpy as np
from scipy import ndimage


def scan_points(scan, item):
    """Where the item's affine says that its voxels are, as (3, slice, row, column) indices of the scan."""
    to_scan = np.array(scan.registration.transform) if scan.registration else np.eye(4)
    matrix = np.linalg.inv(scan.grid.affine) @ to_scan @ item["affine"].numpy()
    return np.tensordot(matrix[:3, :3], np.indices(item["shape"].tolist()), 1) + matrix[:3, 3, None, None, None]


def sampled(voxels, points, order, outside=0):
    """Outer voxels hold to the scan's edge, half a voxel beyond their centres. Past that is `outside`."""
    points = points + 1e-7 * (order == 0)
    inside = ((points >= -0.5 - 1e-7) & (np.array(voxels.shape) - 0.5 - 1e-7 > points.T).T).all(axis=0)
    values = ndimage.map_coordinates(np.asarray(voxels, np.float64), points, order=order, mode="nearest")
    return np.where(inside, values, outside)


def assert_is_scan(patch, scan, item, order=1, volume=None, z_score=False):
    whole = np.asarray(scan[...] if volume is None else volume, np.float64)
    want = sampled(whole, scan_points(scan, item), order, scan.background)
    if z_score:
        want, whole = ((one - whole.mean()) / whole.std() for one in (want, whole))
    want = np.pad(want, [(0, side - length) for side, length in zip(patch.shape, want.shape, strict=True)])
    np.testing.assert_allclose(patch, want, atol=order * 2e-6 * np.abs(whole).max())
