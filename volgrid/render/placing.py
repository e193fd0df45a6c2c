"""One scan on the voxels of another, interpolated only where it is read."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid, View
from volgrid.render.volumes import Volume, renderable
from volgrid.store import Scan
from volgrid_kernels.taps import FACE

_SAME_PLACE_VOXELS = 0.01


def are_registered(one: Scan, other: Scan) -> bool:
    return bool(one.registration and other.registration)


def are_aligned(one: Scan, other: Scan) -> bool:
    """If not, only their headers say how they lie to each other."""
    return are_registered(one, other) or one.grid.matches(other.grid)


def placement(shown: Scan, other: Scan, *, aligned: bool = False) -> NDArray[np.float64]:
    """The affine from indices of `shown`, or of its `aligned` copy, to those of `other`. Both are native scans.

    It goes through their registrations if both have one, and else through their headers.
    """
    if not (shown.grid.oriented and other.grid.oriented) and not shown.grid.matches(other.grid):
        raise InputError(
            f"{other.key} cannot be laid on {shown.key}: their grids differ, and one has no orientation. "
            "Choose one on the same grid."
        )
    affine = shown.grid.affine
    if shown.registration and aligned:
        affine = np.array(shown.registration.transform) @ shown.aligned.grid.affine
    if shown.registration and other.registration:
        affine = np.array(other.registration.transform) @ np.linalg.solve(shown.registration.transform, affine)
    return np.linalg.solve(other.grid.affine, affine).astype(np.float64)


def placed(source: Volume, matrix: NDArray[np.float64], grid: Grid, *, labels: bool = False) -> Volume:
    """`source` on `grid`, whose indices `matrix` takes to its own. Outside it an image is NaN, and `labels` are 0."""
    same_shape = source.stored.shape[-3:] == grid.shape
    if same_shape and (np.abs(matrix - np.eye(4)) @ [*grid.shape, 1]).max() <= _SAME_PLACE_VOXELS:
        return replace(source, grid=grid)
    return Volume(_Interpolated(source, matrix, grid.shape, labels), grid=grid, stats=source.stats)


def upright(
    source: Volume, view: View, matrix: NDArray[np.float64] | None = None, *, labels: bool = False
) -> tuple[Volume, View]:
    """The same frames from a view that is not oblique. `matrix` places `source`, if it is not on the view's grid."""
    grid = view.resliced or view.grid
    onto = (np.eye(4) if matrix is None else matrix) @ np.linalg.solve(view.grid.affine, grid.affine)
    return placed(source, onto, grid, labels=labels), view.replace(grid=grid, resliced=None)


class _Interpolated:
    """Real values. It takes an index for each axis, as the renderer gives them: a slice or an array."""

    def __init__(self, source: Volume, matrix: NDArray[np.float64], shape: tuple[int, ...], labels: bool) -> None:
        self._source, self._matrix, self._labels = source, matrix, labels
        self.shape = (*source.stored.shape[:-3], *shape)

    def __getitem__(self, index: tuple[Any, ...]) -> NDArray[np.float32]:
        if index[-1] is Ellipsis:
            index = (*index[:-1], slice(None), slice(None), slice(None))
        lead, shape = index[:-3], self.shape[-3:]
        positions = [np.arange(length)[along] for length, along in zip(shape, index[-3:], strict=True)]
        block = np.full([len(along) for along in positions], 0 if self._labels else np.nan, np.float32)
        axis = int(np.argmin(block.shape))
        for at, plane in enumerate(np.moveaxis(block, axis, 0)):
            self._fill(plane, lead, [along[at : at + 1] if n == axis else along for n, along in enumerate(positions)])
        return block[(None,) * sum(isinstance(along, slice) for along in lead)]

    def _fill(self, plane: NDArray[np.float32], lead: tuple[Any, ...], positions: list[NDArray[Any]]) -> None:
        """Reads only the box round the plane."""
        from scipy.ndimage import map_coordinates

        source, (slices, rows, columns) = self._source, np.ix_(*positions)
        points = np.stack([z * slices + y * rows + (x * columns + shift) for z, y, x, shift in self._matrix[:3]])
        last = np.subtract(source.stored.shape[-3:], 1)[:, None]
        points = points.reshape(3, -1)
        inside = ((points >= -FACE) & (points <= last + FACE)).all(axis=0)
        if inside.any():
            points = np.clip(points[:, inside], 0, last)
            low, high = points.min(axis=1).astype(int), np.ceil(points.max(axis=1)).astype(int) + 1
            box = renderable(source.stored[(*lead, *map(slice, low, high))]).reshape(high - low)
            values = map_coordinates(box, points - low[:, None], np.float64, 0 if self._labels else 1, "nearest")
            plane[inside.reshape(plane.shape)] = values * source.slope + source.intercept
