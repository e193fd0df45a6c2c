"""Whether two visits that have the very same grid, and were never registered, really lie in the same place."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.warp import Floats
from volgrid.store import Scan
from volgrid.store.keys import session_of
from volgrid.store.listing import placing_of

_STEP_MM, _MOST_SAMPLES = 2.0, 80  # along an axis
_LEAST_DISTANCE_MM = 1.5
_LEAST_BODY_SHARE = 0.05
_LEAST_CORRELATION = 0.7
_MOST_MISFIT = 0.75  # of that of the scans as they lie
_ROUNDS = 8


class _Fit(NamedTuple):
    """The scans' correlation after a move, and how far that moves the body, as a root mean square."""

    correlation: float
    distance_mm: float


def require_no_shift(earlier: Scan, later: Scan) -> None:
    """A scanner may give two visits one header. Raises InputError if a rigid move plainly makes them fit better."""
    is_registered = placing_of(earlier)[1] or placing_of(later)[1]
    if is_registered or session_of(earlier.key) == session_of(later.key) or not earlier.grid.matches(later.grid):
        return
    shape, spacing = np.array(later.grid.shape), later.grid.spacing_mm
    steps = np.maximum(np.rint(_STEP_MM / spacing), np.ceil(shape / _MOST_SAMPLES)).astype(int)
    one, other = _standardised(earlier, steps), _standardised(later, steps)
    if min((one > 0).mean(), (other > 0).mean()) < _LEAST_BODY_SHARE:
        return  # only lesions would be matched, and those may come and go

    unmoved = float((one * other).mean())
    best = _best_rigid_fit(one, other, steps * spacing)
    fits_better = best.correlation >= _LEAST_CORRELATION and 1 - best.correlation < _MOST_MISFIT * (1 - unmoved)
    if fits_better and best.distance_mm >= _LEAST_DISTANCE_MM:
        raise InputError(
            f"{earlier.key} and {later.key} have one grid, but their anatomy lies about {best.distance_mm:.0f} mm "
            "apart. Run `volgrid ingest --register` on the store."
        )


def _standardised(scan: Scan, steps: NDArray[np.int64]) -> Floats:
    """Every so many voxels of its first volume, smoothed, with a mean of 0 and a variance of 1."""
    from scipy import ndimage

    first_volume = (0,) * (scan.ndim - 3)
    voxels = scan[(*first_volume, *(slice(None, None, step) for step in steps.tolist()))]
    values = np.nan_to_num(np.real(voxels).astype(np.float64), posinf=0, neginf=0)
    values = ndimage.gaussian_filter(values, _STEP_MM / (steps * scan.grid.spacing_mm), mode="nearest")
    return (values - values.mean()) / (values.std() or 1)


def _best_rigid_fit(one: Floats, other: Floats, spacing: Floats) -> _Fit:
    """From the best whole shift, by Gauss-Newton steps that each rotate and shift a little further."""
    from scipy import ndimage
    from scipy.spatial.transform import Rotation

    centre = (np.array(one.shape) - 1) / 2
    points = (np.indices(one.shape).reshape(3, -1).T - centre) * spacing
    slopes = np.column_stack([_slope(one, axis).ravel() / spacing[axis] for axis in range(3)])
    effects = np.hstack([np.cross(points, slopes), slopes])  # of each small rotation and shift on each voxel
    solver = np.linalg.pinv(effects.T @ effects)
    rotation, shift = np.eye(3), _best_whole_shift(one, other) * spacing
    for _ in range(_ROUNDS):
        moved = points @ rotation.T + shift
        seen = ndimage.map_coordinates(other, (moved / spacing + centre).T, order=1, mode="nearest")
        step = solver @ (effects.T @ (one.ravel() - seen))
        shift = shift + rotation @ step[3:]
        rotation = rotation @ Rotation.from_rotvec(step[:3]).as_matrix()
    distances = np.linalg.norm((moved - points)[one.ravel() > 0], axis=1)
    correlation = (one.ravel() * seen).mean() / (seen.std() or 1)
    return _Fit(float(correlation), float(np.sqrt(np.square(distances).mean())))


def _slope(values: Floats, axis: int) -> Floats:
    return np.gradient(values, axis=axis) if values.shape[axis] > 1 else np.zeros_like(values)


def _best_whole_shift(one: Floats, other: Floats) -> NDArray[np.int64]:
    """From a place in `one` to the same anatomy in `other`, in samples."""
    spectrum = np.fft.rfftn(other) * np.fft.rfftn(one).conj()
    correlations = np.fft.irfftn(spectrum, one.shape, axes=(0, 1, 2))  # at each shift, wrapping round
    peak, shape = np.array(np.unravel_index(correlations.argmax(), one.shape)), np.array(one.shape)
    return np.where(2 * peak > shape, peak - shape, peak)
