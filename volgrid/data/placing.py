"""Where patches lie. Shapes, sizes and starts are (slice, row, column)."""

import math
from collections.abc import Sequence

import numpy as np

from volgrid.errors import InputError
from volgrid.store.records import Matrix

MAX_PATCH_VOXELS = 1 << 30


def checked_size(size: int | Sequence[int]) -> tuple[int, ...]:
    sides = np.array([size] * 3 if np.ndim(size) == 0 else size)
    if sides.shape != (3,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise InputError(f"size is one whole number above 0, or three as (slices, rows, columns), not {size!r}.")
    if math.prod(sides.tolist()) > MAX_PATCH_VOXELS:
        raise InputError(f"A patch of {size} is past the limit of {MAX_PATCH_VOXELS:,} voxels. Give a smaller size.")
    return tuple(sides.tolist())


def checked_flips(flip: bool | Sequence[int]) -> tuple[bool, ...]:
    """Whether each axis may be flipped."""
    if isinstance(flip, bool):
        return (flip,) * 3
    if np.ndim(flip) != 1 or any(isinstance(axis, bool) or axis not in (0, 1, 2) for axis in flip):
        raise InputError(
            f"flip is True, False or a list of axes: 0 for slices, 1 for rows, 2 for columns; not {flip!r}."
        )
    return tuple(axis in flip for axis in range(3))


def random_flips(allowed: Sequence[bool], rng: np.random.Generator) -> list[bool]:
    return ((rng.random(3) < 0.5) & allowed).tolist()


def random_start(shape: Sequence[int], size: Sequence[int], lesions: Matrix, rng: np.random.Generator) -> list[int]:
    """Anywhere, or with `lesions` around one of them: so as to hold it, or within it on an axis where it is longer."""
    last = np.maximum(np.subtract(shape, size), 0)
    if not lesions:
        return rng.integers(0, last, endpoint=True).tolist()
    near, far = np.reshape(lesions[rng.integers(len(lesions))], (2, 3))[:, ::-1]
    low, high = np.sort([np.ceil(far) - size, np.floor(near)], axis=0).clip(0, last).astype(int)
    return np.asarray(rng.integers(low, high, endpoint=True)).tolist()


def grid_starts(shape: Sequence[int], size: Sequence[int], overlap: float) -> list[list[int]]:
    """On each axis, starts that cover it with neighbours sharing at least `overlap` of a patch. The last is flush."""
    return [
        [*range(0, length - side, max(1, int(side * (1 - overlap)))), max(0, length - side)]
        for length, side in zip(shape, size, strict=True)
    ]
