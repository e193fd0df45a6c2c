"""Blends a network's overlapping windows, and lets go of each part as soon as no later window touches it.

Windows come in order along three axes. What a window shares with its next neighbour on an axis is carried over to
that one, and the rest is finished. So the most that is held is the overlap between two layers of windows.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.geometry.warp import Ints

_SIGMA, _LEAST_WEIGHT = 0.125, 1e-3  # of a window's side, and at its corners: MONAI's defaults


class Finished(NamedTuple):
    """(class, slice, row, column) `scores` from `start` on. They repeat the last voxels of the parts before them, so
    that any point can be interpolated within one part."""

    start: Ints
    scores: Tensor


class Blend:
    """Over an array of `shape`, with windows of `size` at the `starts` on each axis."""

    def __init__(
        self, shape: Sequence[int], size: Sequence[int], starts: Sequence[Sequence[int]], weights: Tensor | None = None
    ) -> None:
        self._starts, self._axes = starts, np.argsort(np.negative(shape), kind="stable").tolist()
        self._weights = gaussian(tuple(size))[*map(slice, shape)] if weights is None else weights
        self._carried: dict[tuple[int, ...], Tensor] = {}
        self._sums: Tensor | None = None
        self._spare: list[Tensor] = []

    def windows(self) -> Iterator[list[int]]:
        """The starts, in the order that `add` needs: layers follow each other along the longest axis."""
        for ordered in product(*(self._starts[axis] for axis in self._axes)):
            yield [ordered[self._axes.index(axis)] for axis in range(3)]

    def add(self, start: Sequence[int], scores: Tensor) -> Finished:
        self._weights = weights = self._weights.to(scores.device)
        margin = [int(first > 0) for first in start]
        if self._sums is None:  # the weights' own sum comes last
            self._sums = weights.new_empty((len(scores) + 1, *np.add(weights.shape, 1)))
        sums = self._sums[:, 1 - margin[0] :, 1 - margin[1] :, 1 - margin[2] :]
        for axis in np.flatnonzero(margin).tolist():
            sums.select(axis + 1, 0).zero_()
        own = sums[:, margin[0] :, margin[1] :, margin[2] :]
        torch.mul(scores[:, *map(slice, weights.shape)], weights, out=own[:-1])
        own[-1] = weights
        for axis in reversed(self._axes):
            along = sums.movedim(axis + 1, 0)
            if margin[axis]:
                carried = self._carried.pop((axis, *start))
                along[: len(carried)] += carried
                self._spare.append(carried)
            if (following := next((one for one in self._starts[axis] if one > start[axis]), None)) is not None:
                done = margin[axis] + following - start[axis]
                self._carried[axis, *start[:axis], following, *start[axis + 1 :]] = self._copied(along[done - 1 :])
                sums = sums.narrow(axis + 1, 0, done)
        return Finished(np.subtract(start, margin), sums[:-1] / sums[-1])

    def _copied(self, part: Tensor) -> Tensor:
        """Into the smallest spare tensor that has room, since new memory costs more than the copy does."""
        self._spare.sort(key=_room)
        if (at := bisect_left(self._spare, part.nbytes, key=_room)) == len(self._spare):
            del self._spare[-1:]  # so that those that are too small do not pile up
            return part.clone()
        return self._spare.pop(at).resize_(part.shape).copy_(part)


def _room(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes()


def gaussian(size: Sequence[int], centre: Sequence[float] | None = None, least: float = _LEAST_WEIGHT) -> Tensor:
    centre = [(side - 1) / 2 for side in size] if centre is None else centre
    z, y, x = (
        ((torch.arange(side) - middle) / (_SIGMA * side)) ** 2 for side, middle in zip(size, centre, strict=True)
    )
    return torch.exp(-0.5 * (z[:, None, None] + y[:, None] + x)).clamp_(min=least)
