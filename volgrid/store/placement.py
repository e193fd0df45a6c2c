"""Whether anything trustworthy says how two scans lie to each other."""

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid, outer_corners
from volgrid.store.keys import session_of, subject_of
from volgrid.store.misplacement import DECIDE, REGISTER, lost_header, lost_header_message
from volgrid.store.scan import Scan


def require_placed(one: Scan, other: Scan) -> None:
    """Raises InputError unless the `placed` grids of two scans can be related."""
    if one.grid.matches(other.grid) and one.placed.matches(other.placed):
        return
    if not (one.placed.oriented and other.placed.oriented):
        _require_headers(one, other)
        raise InputError(
            f"{one.key} and {other.key} are on different grids, {one.grid} and {other.grid}, and without an "
            "orientation nothing says how they lie to each other. Ingest them on one grid, or give a mask that has "
            "its image's shape that grid with `volgrid ingest --copy-grid`."
        )
    _require_headers(one, other)
    (first, ours), (second, theirs) = one._placing, other._placing
    if first != second and subject_of(first) == subject_of(second):
        apart = session_of(first) != session_of(second)
        for key, own, peer, fellow in ((first, ours, theirs, other), (second, theirs, ours, one)):
            moved = not fellow.placed.matches(fellow.grid)
            if own is None and (apart or moved):
                raise InputError(f"{key} is not aligned with {fellow.key}. {REGISTER}")
            if own and peer and not own.sure and (apart or (moved and own.withheld)):
                raise InputError(
                    f"{key} cannot be laid on {fellow.key}: its registration is doubtful: {own.doubt}. {DECIDE}"
                )
    if not (_reaches(one.placed, other.placed) and _reaches(other.placed, one.placed)):
        remedy = DECIDE if ours and theirs else REGISTER
        raise InputError(f"By their headers, {one.key} and {other.key} do not overlap. {remedy}")


def _require_headers(one: Scan, other: Scan) -> None:
    """A mask that names its scan is checked against that by `placed`."""
    for mask, image in ((one, other), (other, one)):
        unlinked = mask.kind == "mask" and not mask.mask_of and not mask.registration
        if unlinked and image.kind == "image" and lost_header(mask.grid, image.grid):
            raise InputError(lost_header_message(mask.key, image.key))


def _reaches(grid: Grid, other: Grid) -> bool:
    """False if `grid` lies wholly beyond a face of `other`."""
    corners = other.to_indices(grid.to_mm(outer_corners(grid.shape)))
    return bool(((corners.max(axis=0) > -0.5) & (corners.min(axis=0) < np.array(other.shape) - 0.5)).all())
