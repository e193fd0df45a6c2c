"""Whether two visits that have the very same grid, and were never registered, really lie in the same place."""

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.store import Scan
from volgrid.store.keys import session_of
from volgrid.store.listing import placing_of

_STEP_MM, _MOST_SAMPLES = 2.0, 128  # along an axis
_LEAST_SHIFT_MM = 3.0
_LEAST_BODY_SHARE = 0.05
_LEAST_CORRELATION = 0.7


def require_no_shift(earlier: Scan, later: Scan) -> None:
    """A scanner may give two visits one header. Raises InputError if a shift plainly makes their images fit better."""
    is_registered = placing_of(earlier)[1] or placing_of(later)[1]
    if is_registered or session_of(earlier.key) == session_of(later.key) or not earlier.grid.matches(later.grid):
        return
    shape, spacing = np.array(later.grid.shape), later.grid.spacing_mm
    steps = np.maximum(np.rint(_STEP_MM / spacing), np.ceil(shape / _MOST_SAMPLES)).astype(int)
    one, other = _standardised(earlier, steps), _standardised(later, steps)
    if min((one > 0).mean(), (other > 0).mean()) < _LEAST_BODY_SHARE:
        return  # only lesions would be matched, and those may come and go

    spectrum = np.fft.rfftn(one) * np.fft.rfftn(other).conj()
    correlation = np.fft.irfftn(spectrum, one.shape, axes=(0, 1, 2)) / one.size  # at each shift, wrapping round
    peak = np.array(np.unravel_index(correlation.argmax(), one.shape))
    shift_mm = np.linalg.norm(np.minimum(peak, one.shape - peak) * steps * spacing)
    best, unshifted = correlation.max(), correlation[0, 0, 0]
    halves_the_misfit = 1 - best < (1 - unshifted) / 2
    if shift_mm >= _LEAST_SHIFT_MM and best >= _LEAST_CORRELATION and halves_the_misfit:
        raise InputError(
            f"{earlier.key} and {later.key} have one grid, but their anatomy lies about {shift_mm:.0f} mm apart. Run "
            "`volgrid ingest --register` on the store."
        )


def _standardised(scan: Scan, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """Every so many voxels of its first volume, with a mean of 0 and a variance of 1."""
    first_volume = (0,) * (scan.ndim - 3)
    voxels = scan[(*first_volume, *(slice(None, None, step) for step in steps.tolist()))]
    values = np.nan_to_num(np.real(voxels).astype(np.float64), posinf=0, neginf=0)
    return (values - values.mean()) / (values.std() or 1)
