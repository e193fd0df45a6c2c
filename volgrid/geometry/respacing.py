"""A grid over the same part of the patient, with another spacing or orientation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid

_CODES = "RASLPI"
_SPARE_VOXELS = 0.01  # an extent may pass a whole number of voxels by this much, as rounded headers make it do


def checked_orientation(codes: object) -> str:
    upper = codes.upper() if isinstance(codes, str) else ""
    if len(upper) != 3 or not set(upper) <= set(_CODES) or len({_CODES.index(code) % 3 for code in upper}) != 3:
        raise InputError(
            f"orientation is three letters that say where slices, rows and columns run: one each of S or I, A or P, "
            f'and R or L, such as "SAR"; not {codes!r}.'
        )
    return upper


def checked_steps(spacing: object) -> NDArray[np.float64]:
    steps = np.asarray(spacing)
    if steps.dtype.kind not in "iuf" or steps.shape not in ((), (3,)) or not ((steps > 0) & (steps < np.inf)).all():
        raise InputError(
            f"spacing is millimetres above 0: one number, or three as (slice, row, column); not {spacing}."
        )
    return np.full(3, steps, np.float64)


def spacing_along(grid: Grid, orientation: str | None) -> NDArray[np.float64]:
    """The grid's spacing, in the order of the axes of `orientation`."""
    if orientation is None or grid.axis_codes is None:
        return grid.spacing_mm
    axes = [_CODES.index(code) % 3 for code in grid.axis_codes]
    return grid.spacing_mm[[axes.index(_CODES.index(code) % 3) for code in orientation]]


def respaced(grid: Grid, spacing_mm: ArrayLike | None, orientation: str | None, *, own_axes: bool = False) -> Grid:
    """The least grid that covers `grid` and has the same centre. What is None stays as it is.

    With an `orientation` its axes are exactly the patient's, so an oblique or sheared grid is straightened. With
    `own_axes` they are the grid's own, in the order and the directions that come nearest to that.
    """
    directions = grid.affine[:3, :3] / grid.spacing_mm
    if orientation is not None and own_axes and (codes := grid.axis_codes):
        by_code = dict(zip(codes, directions.T, strict=True))
        by_code |= {_CODES[_CODES.index(code) - 3]: -direction for code, direction in by_code.items()}
        directions = np.column_stack([by_code[code] for code in orientation])
    elif orientation is not None:
        directions = np.hstack([np.eye(3), -np.eye(3)])[:, [_CODES.index(code) for code in orientation]]
    affine = np.eye(4)
    affine[:3, :3] = directions * (spacing_along(grid, orientation) if spacing_mm is None else np.asarray(spacing_mm))
    extents = np.abs(np.linalg.solve(affine[:3, :3], grid.affine[:3, :3])) @ grid.shape
    shape = np.maximum(np.ceil(extents - _SPARE_VOXELS), 1)
    affine[:3, 3] = grid.to_mm((np.array(grid.shape) - 1) / 2) - affine[:3, :3] @ ((shape - 1) / 2)
    return grid.with_affine(affine, tuple(shape))
