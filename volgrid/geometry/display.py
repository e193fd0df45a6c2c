"""Radiological display: which way rows, columns and frames run in each plane."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from volgrid.errors import InputError
from volgrid.geometry.grid import PLANES, Grid, outer_corners

_RUNS = {"axial": "SPL", "coronal": "AIL", "sagittal": "RIP"}  # of frames, rows and columns
_CODES = "RASLPI"  # a code's opposite is three places on
_OFF_CENTRE_SHARE, _OFF_CENTRE_MM = 0.1, 20.0
_WORDS = ("right", "anterior", "superior", "left", "posterior", "inferior")

Midline = float | str | None


class Sides(NamedTuple):
    """The patient's side at each edge of an image: left, right, anterior, posterior, superior or inferior."""

    left: str
    right: str
    top: str
    bottom: str


def arrangement(grid: Grid, plane: str) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """The array axes along which frames, rows and columns run, and whether each runs against its axis."""
    if plane not in _RUNS:
        raise InputError(f"The plane is axial, coronal, sagittal or a normal (R, A, S), not {plane!r}.")
    codes = _codes(grid)
    lines = [_CODES.index(code) % 3 for code in codes]
    axes = tuple(lines.index(_CODES.index(run) % 3) for run in _RUNS[plane])
    return axes, tuple(codes[axis] != run for axis, run in zip(axes, _RUNS[plane], strict=True))


def sides(grid: Grid, axes: tuple[int, ...], flips: tuple[bool, ...]) -> Sides:
    """The sides of an image whose rows and columns run along `axes`, or against them where flipped."""
    codes = _codes(grid)
    bottom, right = (_CODES.index(codes[axis]) + 3 * flip for axis, flip in zip(axes, flips, strict=True))
    return Sides(*(_WORDS[at % 6] for at in (right + 3, right, bottom + 3, bottom)))


def midline_band(grid: Grid, stated: Any = None) -> tuple[float, float] | None:
    """The least and the greatest RAS x at which the patient's midline may lie, or None if the scan cannot tell.

    It is `stated` in millimetres, or as the scan's "middle". Otherwise it is between that middle and the scanner's own
    midline, where the two agree. In a scan of one limb, a crop or a header that lost its origin, they do not.
    """
    if not grid.oriented:
        return None
    middle = float(grid.to_mm((np.array(grid.shape) - 1) / 2)[0])
    if stated is None:
        agree = abs(middle) <= min(_OFF_CENTRE_SHARE * float(np.abs(grid.affine[0, :3]) @ grid.shape), _OFF_CENTRE_MM)
        return (min(middle, 0), max(middle, 0)) if agree else None
    with suppress(TypeError, ValueError):
        if np.isfinite(x := middle if str(stated).lower() == "middle" else float(stated)):
            return x, x
    raise InputError(f'A midline is its RAS x in millimetres, or "middle" for the middle of the scan; not {stated!r}.')


def oblique_grid(grid: Grid, normal: ArrayLike) -> Grid:
    """Cubic voxels that cover `grid` in slices across a RAS normal, laid out like the nearest anatomical plane."""
    _codes(grid)
    across = np.asarray(normal, dtype=np.float64)
    if across.shape != (3,) or not np.isfinite(across).all() or not across.any():
        raise InputError(f"A plane's normal is three numbers (R, A, S), not all zero; got {normal!r}.")
    upright = np.vstack([np.eye(3), -np.eye(3)])[[_CODES.index(run) for run in _RUNS[PLANES[np.abs(across).argmax()]]]]
    basis, triangle = np.linalg.qr(np.stack([across * np.sign(across @ upright[0]), upright[1], upright[2]], axis=1))
    basis *= np.sign(np.diag(triangle))
    step = float(grid.spacing_mm.min())
    corners = grid.to_mm(outer_corners(grid.shape)) @ basis
    shape = np.ceil(np.ptp(corners, axis=0) / step - 1e-6).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = basis * step
    affine[:3, 3] = basis @ (corners.mean(axis=0) - (shape - 1) / 2 * step)
    return Grid(tuple(shape), affine)


def _codes(grid: Grid) -> str:
    if (codes := grid.axis_codes) is None:
        raise InputError(
            "This scan's file gives no patient orientation, so it has no anatomical planes. "
            "Leave the plane out to see the slices as stored."
        )
    return codes
