"""A map from the voxels of a patch to those of an array. Points are indices (slice, row, column), whole at centres."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]

_WHOLE, _NONE = 1e-9, 1e-13
_INVERSION_STEPS = 12
_AXES, _STILL = np.eye(3), np.zeros(3)


@dataclass(frozen=True, slots=True, eq=False)
class Elastic:
    """A smooth displacement in a patch's voxels: a cubic B-spline whose (3, …) `controls` lie `step` voxels apart."""

    controls: Floats
    step: Floats

    @staticmethod
    def lattice(shape: Sequence[int], step: Floats) -> list[int]:
        """How many controls a patch needs on each axis."""
        return [int((length - 1) / apart) + 4 for length, apart in zip(shape, step, strict=True)]

    @property
    def reach(self) -> Floats:
        """No point moves farther than this on each axis."""
        return np.abs(self.controls).max(axis=(1, 2, 3))

    def weights(self, axis: int, places: ArrayLike) -> Floats:
        """(place, control): what each control along an axis adds at each place."""
        away = np.abs(np.asarray(places)[:, None] / self.step[axis] + 1 - np.arange(self.controls.shape[1 + axis]))
        return (np.maximum(2 - away, 0) ** 3 - 4 * np.maximum(1 - away, 0) ** 3) / 6

    def at(self, points: Floats) -> Floats:
        return np.einsum("aijk,ni,nj,nk->na", self.controls, *map(self.weights, range(3), points.T))


@dataclass(frozen=True, eq=False)
class Warp:
    """Each voxel of a patch of `shape` is displaced by `elastic`, if any, and then goes through the 4×4 `matrix`."""

    matrix: Floats
    shape: tuple[int, ...]
    elastic: Elastic | None = None

    def then(self, matrix: ArrayLike | None) -> "Warp":
        """The map onto another array, which `matrix` leads to from this one. None leads to the same array."""
        if matrix is None:
            return self
        matrix = np.asarray(matrix, np.float64)
        if (key := matrix.tobytes()) not in self._known:
            self._known[key] = Warp(matrix @ self.matrix, self.shape, self.elastic)
        return self._known[key]

    @cached_property
    def _known(self) -> dict[Any, Any]:
        """What `then` and `bounds` gave. The sequences of a patch mostly share a grid, and so ask for the same."""
        return {}

    def with_neighbours(self, count: int) -> "Warp":
        """Of a patch of one slice: that slice with `count` more on each side, which are all bent as it is."""
        if not count:
            return self
        shape, elastic = (2 * count + 1, *self.shape[1:]), self.elastic
        if elastic:
            on_slice = np.einsum("aijk,i->ajk", elastic.controls, elastic.weights(0, [0])[0])
            depth = Elastic.lattice(shape, elastic.step)[0]
            elastic = Elastic(np.repeat(on_slice[:, None], depth, axis=1), elastic.step)
        return Warp(self.matrix @ crop_matrix([-count, 0, 0]), shape, elastic)

    def forward(self, points: Floats) -> Floats:
        return moved(self.matrix, points if self.elastic is None else points + self.elastic.at(points))

    def backward(self, points: Floats) -> Floats:
        """Where (n, 3) points of the array are in the patch."""
        found = displaced = moved(np.linalg.inv(self.matrix), points)
        if self.elastic:
            for _ in range(_INVERSION_STEPS):
                found = displaced - self.elastic.at(found)
        return found

    @property
    def reach(self) -> Floats:
        return _STILL if self.elastic is None else self.elastic.reach

    @cached_property
    def is_crop(self) -> bool:
        """Whether the patch is a part of the array as it is, or flipped."""
        return all(self._on_voxels)

    @cached_property
    def _on_voxels(self) -> list[bool]:
        """For each axis, whether the patch steps along the array's own voxels, so that nothing is interpolated."""
        whole = self.matrix[:3].round()
        is_whole = np.abs(self.matrix[:3] - whole).max(axis=1) < _WHOLE
        return (is_whole & (np.abs(whole[:, :3]) == _AXES).all(axis=1) & (self.elastic is None)).tolist()

    @cached_property
    def keeps_rows(self) -> bool:
        """Whether each row of the patch lies along a row of the array, and all have the same columns."""
        return self.elastic is None and bool(np.abs(self.matrix[[0, 1, 2, 2], [2, 2, 0, 1]]).max() < _NONE)

    @cached_property
    def keeps_slices(self) -> bool:
        """Whether each slice of the patch lies in a slice of the array, and all have the same rows and columns."""
        return self._on_voxels[0] and bool(np.abs(self.matrix[[0, 0, 1, 2], [1, 2, 0, 0]]).max() < _NONE)

    def bounds(self, shape: Iterable[int]) -> tuple[Ints, Ints]:
        """The start and the end of a block that has every voxel of an array of `shape` that the patch draws on.

        It is never empty, even where the patch lies outside the array.
        """
        if (lengths := tuple(shape)) not in self._known:
            ends = np.array([self._bounds_along(axis, length) for axis, length in enumerate(lengths)], np.int64)
            ends.flags.writeable = False
            self._known[lengths] = ends[:, 0], ends[:, 1]
        return self._known[lengths]

    def _bounds_along(self, axis: int, length: int) -> tuple[int, int]:
        *steps, middle = self.matrix[axis].tolist()
        radius = 0.0
        for step, side, reach in zip(steps, self.shape, self.reach.tolist(), strict=True):
            middle += step * (side - 1) / 2
            radius += abs(step) * ((side - 1) / 2 + reach)
        if self._on_voxels[axis]:
            first, last = round(middle - radius), round(middle + radius)
        else:  # two voxels at the least, as interpolation reads
            first = min(math.floor(middle - radius - _WHOLE), length - 2)
            last = max(math.floor(middle + radius + _WHOLE) + 1, 1)
        return min(max(first, 0), length - 1), min(max(last, 0), length - 1) + 1

    def touches(self, starts: Ints, size: Sequence[int]) -> NDArray[np.bool_]:
        """False for those blocks of one `size`, at (n, 3) `starts`, that the patch surely does not draw on."""
        inverse, half = np.linalg.inv(self.matrix), (np.array(self.shape) - 1) / 2
        middles = moved(inverse, starts + (np.array(size) - 1) / 2)
        # A point draws on voxels up to 1 away, and up to 1.5 away just outside the array.
        radius = np.abs(inverse[:3, :3]) @ ((np.array(size) - 1) / 2 + 1.5 + 1e-6)
        return np.asarray((np.abs(middles - half) <= half + self.reach + radius).all(axis=1))

    def terms(self) -> tuple[Floats, Floats, Floats]:
        """The `matrix`, `bends` and `basis` that the kernels of `volgrid_kernels.warp` take."""
        matrix = np.array(self.matrix[:3], order="C")
        if self.elastic is None:
            return matrix, np.empty((0, 0, 3, 0)), np.empty((0, 0))
        slices, rows, columns = (self.elastic.weights(axis, np.arange(n)) for axis, n in enumerate(self.shape))
        by_slice = np.einsum("ba,aijk,zi->zjbk", matrix[:, :3], self.elastic.controls, slices)
        bends = np.einsum("zjbk,yj->zybk", by_slice, rows)
        return matrix, np.ascontiguousarray(bends), np.ascontiguousarray(columns.T)


def moved(matrix: Floats, points: NDArray[Any]) -> Floats:
    """(…, 3) points through a 4×4 matrix."""
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


def crop_matrix(start: ArrayLike, shape: ArrayLike = 1, flips: ArrayLike = False) -> Floats:
    """From a block of `shape`, flipped, to the array where it lies from `start` on."""
    matrix = np.eye(4)
    matrix[:3, :3] -= 2 * _AXES * np.asarray(flips)
    matrix[:3, 3] = np.add(start, np.multiply(flips, np.subtract(shape, 1)))
    return matrix
