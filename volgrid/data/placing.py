"""Where patches lie on a session's grid. Shapes, sizes and starts are (slice, row, column)."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from volgrid.data.distortion import Distortion
from volgrid.errors import InputError
from volgrid.geometry.warp import Floats, Ints, Warp, crop_matrix, moved

MAX_PATCH_VOXELS = 1 << 30
_THIN = 4  # a lesion that spans fewer voxels of the grid on some axis could fall between them


class Lesion(NamedTuple):
    """Its box's eight `vertices` and one of its own points, as indices of the grid. That is a voxel's centre if the
    lesion is a part of a mask."""

    vertices: Floats
    point: Floats
    in_mask: bool

    @classmethod
    def of(cls, corners: Sequence[float], to_grid: Floats, voxel: Ints | None = None) -> "Lesion":
        vertices = moved(to_grid, np.array(list(product(*np.reshape(corners, (2, 3)).T[::-1]))) - 0.5)
        return cls(vertices, vertices.mean(axis=0) if voxel is None else moved(to_grid, voxel), voxel is not None)


def checked_size(size: int | Sequence[int]) -> tuple[int, ...]:
    sides = np.array([size] * 3 if np.ndim(size) == 0 else size)
    if sides.shape != (3,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise InputError(f"size is one whole number above 0, or three as (slices, rows, columns), not {size!r}.")
    if math.prod(sides.tolist()) > MAX_PATCH_VOXELS:
        raise InputError(f"A patch of {size} is past the limit of {MAX_PATCH_VOXELS:,} voxels. Give a smaller size.")
    return tuple(sides.tolist())


def random_flips(allowed: Sequence[bool], rng: np.random.Generator) -> list[bool]:
    return ((rng.random(3) < 0.5) & allowed).tolist()


def random_start(
    shape: Sequence[int], size: Sequence[int], lesion: Lesion | None, rng: np.random.Generator
) -> list[int]:
    """Anywhere, or around a lesion: so as to hold it, or within it on an axis where it is longer."""
    last = np.maximum(np.subtract(shape, size), 0)
    if lesion is None:
        return rng.integers(0, last, endpoint=True).tolist()
    near, far = (lesion.vertices.min(axis=0) + 0.5).round(9), (lesion.vertices.max(axis=0) + 0.5).round(9)
    ends = np.sort([np.ceil(far) - size, np.floor(near)], axis=0)
    if lesion.in_mask:
        ends = ends.clip(np.rint(lesion.point) - size + 1, np.rint(lesion.point))
    low, high = ends.clip(0, last).astype(int)
    return np.asarray(rng.integers(low, high, endpoint=True)).tolist()


def grid_starts(shape: Sequence[int], size: Sequence[int], overlap: float) -> list[list[int]]:
    """On each axis, starts that cover it with neighbours sharing at least `overlap` of a patch. The last is flush."""
    return [
        [*range(0, length - side, max(1, int(side * (1 - overlap)))), max(0, length - side)]
        for length, side in zip(shape, size, strict=True)
    ]


def cropped(start: Sequence[int], shape: Sequence[int], flips: Sequence[bool], lesion: Lesion | None) -> Warp:
    """The map of a plain patch. It moves by less than a voxel if that is needed to show a thin part of a mask."""
    thin = lesion is not None and lesion.in_mask and np.ptp(lesion.vertices, axis=0).min() < _THIN
    shift = lesion.point - np.rint(lesion.point) if lesion and thin else 0
    return Warp(crop_matrix(np.add(start, shift), shape, flips), tuple(shape))


def distorted(crop: Warp, size: Sequence[int], distortion: Distortion, lesion: Lesion | None) -> Warp:
    """The map of a patch of `size` that is distorted about the middle of `crop`, or about the lesion in it.

    The lesion's point falls on a voxel's centre, and the patch moves as far as it must to hold the lesion's box.
    """
    matrix = np.eye(4)
    matrix[:3, :3] = distortion.linear @ crop.matrix[:3, :3]
    warp, final, spare = (
        Warp(matrix, tuple(size), distortion.elastic),
        np.subtract(size, 1),
        np.subtract(size, crop.shape),
    )
    if lesion is None:
        matrix[:3, 3] = moved(crop.matrix, (final - spare) / 2) - moved(matrix, final / 2)
        return warp
    offsets = np.linalg.solve(matrix[:3, :3], (lesion.vertices - lesion.point).T).T
    margin = 2 * warp.reach - 0.5  # the elastic part may move the point one way, and the box's edge the other
    ends = np.sort([np.ceil(margin - offsets.min(axis=0)), np.floor(final - margin - offsets.max(axis=0))], axis=0)
    pivot = np.rint(crop.backward(lesion.point) + spare / 2).clip(*ends).clip(0, final)
    matrix[:3, 3] = lesion.point - warp.forward(pivot[None])[0]
    return warp
