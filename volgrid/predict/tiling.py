"""Where a case's windows lie, and the way from their grid back to its scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.geometry.warp import Floats, Ints

_SIGMA = 0.125  # of a window's side
_ON_A_VOXEL = 1e-6


class Part(NamedTuple):
    """Finished (class, slice, row, column) `scores`, from the voxel `start` of the windows' grid on."""

    start: Ints
    scores: Tensor

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.start + self.scores.shape[1:]))


@dataclass(frozen=True, eq=False)
class Tiling:
    """Windows at the `starts` on each axis of a grid of `shape`. They may reach beyond it, where they are padded.

    `weights` has a window's size, and says how much each of its voxels counts.
    """

    shape: Sequence[int]
    starts: Sequence[Sequence[int]]
    weights: Tensor

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.weights.shape)

    @cached_property
    def axes(self) -> list[int]:
        """From the slowest to the fastest. What two layers of windows share must be held, so the slowest is the axis
        along which that is least."""
        shares = [
            (side - np.diff(starts).min()) / length if len(starts) > 1 else np.inf
            for length, side, starts in zip(self.shape, self.size, self.starts, strict=True)
        ]
        slowest = int(np.argmin(shares))
        return [slowest, *(axis for axis in range(3) if axis != slowest)]

    @cached_property
    def windows(self) -> list[tuple[int, ...]]:
        """Each window's start, in the order in which they are predicted."""
        back = np.argsort(self.axes).tolist()
        ordered = product(*(self.starts[axis] for axis in self.axes))
        return [tuple(start[at] for at in back) for start in ordered]


@lru_cache(4)
def gaussian_weights(size: tuple[int, ...], centre: tuple[float, ...], least: float) -> Tensor:
    z, y, x = (
        ((torch.arange(side, device="cpu") - middle) / (_SIGMA * side)) ** 2
        for side, middle in zip(size, centre, strict=True)
    )
    return torch.exp(-0.5 * (z[:, None, None] + y[:, None] + x)).float().clamp_(min=least)


class Placement:
    """Scores on a grid of `scores_shape` are interpolated at the voxels of an array of `shape`. `matrix` leads from the
    first to the second. Here that grid is the windows' and that array is the scan; a subclass may add steps."""

    def __init__(self, scores_shape: Sequence[int], matrix: Floats, shape: Sequence[int]) -> None:
        self.scores_shape, self.matrix, self.shape = tuple(scores_shape), matrix, tuple(shape)

    @property
    def interpolates(self) -> list[bool]:
        """For each axis of the scores, whether some voxel of the array lies between two of theirs."""
        back = np.linalg.inv(self.matrix)[:3]
        drift = np.abs(back - back.round()) @ [*self.shape, 1]
        return [bool(one > _ON_A_VOXEL) for one in drift]

    def from_windows(self, part: Part) -> Part | None:
        """A part of the windows' grid as a part of the scores' grid; None if it has no voxel of that."""
        return part

    def onto_scan(self, array: NDArray[Any], outside: Any = 0) -> NDArray[Any]:
        """An array of (…, *shape) on the scan's own voxels. Those that it does not cover are `outside`."""
        return array
