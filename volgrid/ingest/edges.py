"""How well the edges of two scans line up: a second opinion on a transform, which no map of intensities enters.

The measure is that of normalised gradient fields (Haber and Modersitzki, 2006), less what chance would give.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from volgrid.geometry import Grid
from volgrid.geometry.grid import respaced
from volgrid.geometry.resampling import resample_indices

Transform = NDArray[np.float64]

_SCALE_MM, _MOST_VOXELS = 5.0, 100_000
_STEPS_MM, _MOST_ROUNDS = (8.0, 4.0, 2.0, 1.0, 0.5), 20
_LEVER_MM = 70.0  # a turn is measured by how far it moves a point this far from the centre


class Edges:
    """Called with a transform from mm of the fixed scan to mm of the moving one. 0 is chance, and more is better."""

    def __init__(self, fixed: NDArray[Any], fixed_grid: Grid, moving: NDArray[Any], moving_grid: Grid) -> None:
        scale_mm = max(_SCALE_MM, (fixed.size * fixed_grid.voxel_volume_mm3 / _MOST_VOXELS) ** (1 / 3))
        self._grid = respaced(fixed_grid, np.maximum(scale_mm, fixed_grid.spacing_mm), None)
        self._moving, self._moving_grid = _blurred(moving, moving_grid, scale_mm), moving_grid
        gradients = self._gradients(_blurred(fixed, fixed_grid, scale_mm), fixed_grid, np.eye(4))
        self._directions = _directions(gradients)

    def __call__(self, transform: Transform) -> float:
        moving = _directions(self._gradients(self._moving, self._moving_grid, transform))
        aligned = np.square((self._directions * moving).sum(axis=0))
        by_chance = np.square(self._directions).sum(axis=0) * np.square(moving).sum(axis=0) / 3
        return float(np.nansum(aligned - by_chance)) / max(1, aligned.size)

    def climb(self, start: Transform) -> Transform:
        """The nearest rigid transform that no small shift or turn improves. Shifts are tried first."""
        centre, pose, best = self._grid.to_mm((np.array(self._grid.shape) - 1) / 2), np.zeros(6), self(start)
        for step in _STEPS_MM:
            moves = step * np.repeat(np.eye(6)[: 3 if step == _STEPS_MM[0] else 6], 2, axis=0)
            moves[1::2] *= -1
            for _ in range(_MOST_ROUNDS):
                before = best
                for move in moves:
                    if (value := self(start @ _posed(pose + move, centre))) > best:
                        pose, best = pose + move, value
                if best == before:
                    break
        return start @ _posed(pose, centre)

    def _gradients(self, voxels: NDArray[Any], grid: Grid, transform: Transform) -> NDArray[np.float32]:
        """At the inner voxels of the working grid. They are NaN where the scan does not reach."""
        matrix = np.linalg.solve(grid.affine, transform @ self._grid.affine)
        values = resample_indices(voxels, matrix, self._grid.shape, "linear", outside=np.nan)
        inner, ahead, behind = slice(1, -1), slice(2, None), slice(None, -2)
        return np.stack(
            [
                values[ahead, inner, inner] - values[behind, inner, inner],
                values[inner, ahead, inner] - values[inner, behind, inner],
                values[inner, inner, ahead] - values[inner, inner, behind],
            ]
        )


def _blurred(voxels: NDArray[Any], grid: Grid, scale_mm: float) -> NDArray[np.float32]:
    """The square root keeps one hot spot from hiding all other edges."""
    levels = np.sqrt((voxels - voxels.min()) / (np.ptp(voxels) or 1))
    widths = np.sqrt(np.maximum(scale_mm**2 - grid.spacing_mm**2 / 2, 0)) / 2 / grid.spacing_mm
    return ndimage.gaussian_filter(levels.astype(np.float32), widths)


def _directions(gradients: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of length near 1 at an edge, and near 0 where the gradient is less than usual."""
    squares = np.square(gradients).sum(axis=0)
    usual = np.median(filled[::7]) if (filled := squares[squares > 1e-10]).size else 1.0
    return gradients / np.sqrt(squares + usual)


def _posed(pose: NDArray[np.float64], centre: NDArray[np.float64]) -> Transform:
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(pose[3:] / _LEVER_MM).as_matrix()
    transform[:3, 3] = centre - transform[:3, :3] @ centre + pose[:3]
    return transform
