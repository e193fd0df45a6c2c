"""One scan on the voxels of another, interpolated only where it is read."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid, View
from volgrid.render.volumes import Renderable, renderable
from volgrid.store import Scan, require_placed
from volgrid.store.listing import placing_of

_SAME_PLACE_VOXELS = 0.01


def placed_by(scan: Scan) -> str:
    """The key of the scan that decides where this one lies: its own, or for a mask the one that it was drawn on."""
    return placing_of(scan)[0]


def doubt_about(scan: Scan) -> str | None:
    """A sentence, if the registration that decides where it lies is in doubt."""
    key, registration = placing_of(scan)
    if registration is None or registration.doubt is None:
        return None
    return f"The registration of {key}{' and its masks' * (key != scan.key)} is in doubt: {registration.doubt}"


def are_aligned(one: Scan, other: Scan) -> bool:
    """If not, only their headers or a doubtful registration say how they lie to each other."""
    try:
        require_placed(one, other)
    except InputError:
        return False
    return bool(one.registration or other.registration) or one.placed.matches(other.placed)


def placement(shown: Scan, other: Scan, *, aligned: bool = False) -> NDArray[np.float64]:
    """The affine from indices of `shown`, or of its `aligned` copy, to those of `other`. Both are native scans."""
    if not (shown.grid.oriented and other.grid.oriented) and not shown.grid.matches(other.grid):
        raise InputError(
            f"{other.key} cannot be laid on {shown.key}: their grids differ, and one has no orientation. "
            "Choose one on the same grid."
        )
    return np.linalg.solve(other.placed.affine, (shown.aligned if aligned else shown).placed.affine).astype(np.float64)


def placed(source: Renderable, matrix: NDArray[np.float64], grid: Grid, *, labels: bool = False) -> Renderable:
    """`source` on `grid`, whose indices `matrix` takes to its own. Outside it an image is NaN, and `labels` are 0."""
    same_shape = source.stored.shape[-3:] == grid.shape
    if same_shape and (np.abs(matrix - np.eye(4)) @ [*grid.shape, 1]).max() <= _SAME_PLACE_VOXELS:
        return replace(source, grid=grid)
    return Renderable(_Interpolated(source, matrix, grid.shape, labels), grid=grid, stats=source.stats)


def upright(
    source: Renderable, view: View, matrix: NDArray[np.float64] | None = None, *, labels: bool = False
) -> tuple[Renderable, View]:
    """The same frames from a view that is not oblique. `matrix` places `source`, if it is not on the view's grid."""
    grid = view.upright.grid
    onto = (np.eye(4) if matrix is None else matrix) @ np.linalg.solve(view.grid.affine, grid.affine)
    return placed(source, onto, grid, labels=labels), view.upright


class _Interpolated:
    """Real values. It takes an index for each axis, as the renderer gives them: slices, and one array at most."""

    def __init__(self, source: Renderable, matrix: NDArray[np.float64], shape: tuple[int, ...], labels: bool) -> None:
        self._source, self._matrix, self._labels = source, matrix, labels
        self.shape = (*source.stored.shape[:-3], *shape)

    def __getitem__(self, index: tuple[Any, ...]) -> NDArray[np.float32]:
        if index[-1] is Ellipsis:
            index = (*index[:-1], slice(None), slice(None), slice(None))
        lead, shape = index[:-3], self.shape[-3:]
        positions = [np.arange(length)[along] for length, along in zip(shape, index[-3:], strict=True)]
        listed = [axis for axis, along in enumerate(index[-3:]) if not isinstance(along, slice)]
        block = np.empty([len(along) for along in positions], np.float32)
        axis = listed[0] if listed else int(np.argmin(block.shape))
        for at, plane in enumerate(np.split(block, block.shape[axis], axis)):
            first = [along[at if n == axis else 0] for n, along in enumerate(positions)]
            plane[:] = self._plane(lead, first, plane.shape)
        return block[(None,) * sum(isinstance(along, slice) for along in lead)]

    def _plane(self, lead: tuple[Any, ...], first: list[int], shape: tuple[int, ...]) -> Any:
        """Reads only the box round it."""
        from volgrid.geometry.resampling import resample_indices

        source, matrix = self._source, self._matrix.copy()
        matrix[:, 3] = matrix @ [*first, 1]
        corners = np.array(list(product(*((0, length - 1) for length in shape), [1]))) @ matrix[:3].T
        last = np.subtract(source.stored.shape[-3:], 1)
        low, high = (np.clip(end, 0, last).astype(int) for end in (corners.min(axis=0), np.ceil(corners.max(axis=0))))
        box = renderable(source.stored[(*lead, *map(slice, low, high + 1))]).reshape(high + 1 - low)
        matrix[:3, 3] -= low
        if self._labels:
            return resample_indices(source.real(box), matrix, shape, "nearest")
        return source.real(resample_indices(box, matrix, shape, "linear", outside=np.nan))
