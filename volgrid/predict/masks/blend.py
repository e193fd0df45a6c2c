"""Blends overlapping windows, and lets go of each part as soon as no later window touches it.

The grid is cut into cells along the windows' edges. A cell's sums exist from its first window to its last, so the most
that is held is about the overlap between two layers of windows.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.predict.masks.sums import DeviceSums, HostSums
from volgrid.predict.tiling import Part, Tiling
from volgrid_kernels import devices


class _Span(NamedTuple):
    """A cell's voxels along one axis, and the starts of the windows that touch them."""

    start: int
    stop: int
    windows: tuple[int, ...]


_Cell = tuple[_Span, ...]
_Region = tuple[slice, ...]


class Blend:
    """Takes the scores of a tiling's windows in its order, on any device.

    Along the axes that have a `seam`, neighbouring parts share a voxel, so that any point can be interpolated within
    one part. On the host, sums beyond `host_bytes`, or beyond a window's scores if those are more, wait in a file.
    """

    def __init__(
        self, tiling: Tiling, seams: Sequence[bool], classes: int, device: torch.device, host_bytes: int
    ) -> None:
        self._tiling = tiling
        self._numbers = {start: number for number, start in enumerate(tiling.windows)}
        self._weights = tiling.weights.to(device, non_blocking=True)
        waiting = self._waiting = dict[_Cell, deque[int]]()  # the numbers of each open cell's windows to come

        self._sums: HostSums | DeviceSums = DeviceSums(device)
        all_fit = True
        if devices.uses_numba(device):
            channels = classes + 1  # the last sums the weights
            largest_cell = channels * math.prod(side + 1 for side in tiling.size)
            whole_grid = channels * math.prod(tiling.shape)
            room = max(host_bytes // 4, largest_cell)
            all_fit = whole_grid <= room
            most_needed = 8 * whole_grid  # seams at most double each side
            self._sums = HostSums(min(room, most_needed), lambda cell: waiting[cell][0])

        # Large cells take fewer steps, and small ones less memory. Along the fastest axis, large ones cost little.
        self._spans = [
            _spans(tiling.shape[axis], tiling.size[axis], starts, seams[axis], all_fit or axis == tiling.axes[-1])
            for axis, starts in enumerate(tiling.starts)
        ]

    def add(self, start: Sequence[int], scores: Tensor) -> Iterator[Part]:
        """The parts that this window finishes. Each holds until the next is asked for."""
        touched = [
            [span for span in spans if first in span.windows] for first, spans in zip(start, self._spans, strict=True)
        ]
        for cell in product(*touched):
            finished = self._add_to_cell(cell, start, scores)
            if finished is not None:
                yield Part(np.array([span.start for span in cell]), finished)

    def _add_to_cell(self, cell: _Cell, start: Sequence[int], scores: Tensor) -> Tensor | None:
        """Gives the cell's blended scores if this was its last window."""
        in_window, in_cell = _overlap(cell, start, self._tiling.size)
        if all(len(span.windows) == 1 for span in cell):
            return scores[:, *in_window]
        if cell not in self._waiting:
            windows = product(*(span.windows for span in cell))
            self._waiting[cell] = deque(sorted(self._numbers[window] for window in windows))
        sums = self._sums.of(cell, (len(scores) + 1, *(span.stop - span.start for span in cell)))
        weights = self._weights[in_window]
        sums[:-1, *in_cell].addcmul_(scores[:, *in_window], weights)
        sums[-1][in_cell].add_(weights)

        self._waiting[cell].popleft()
        if self._waiting[cell]:
            return None
        del self._waiting[cell]
        self._sums.release(cell)
        return sums[:-1].div_(sums[-1])


def _spans(length: int, side: int, starts: Sequence[int], seam: bool, large: bool) -> list[_Span]:
    """An axis is cut wherever a window starts and, unless the cells are `large`, wherever one ends."""
    voxels = np.arange(length)
    first = np.searchsorted(np.add(starts, side), voxels, "right")
    last = np.searchsorted(starts, voxels, "right") - 1
    shared = int(seam and length > 1)
    if shared:  # the cut is then of the steps from one voxel to the next, each of which needs the windows of both
        first, last = first[:-1], last[1:]
    changes = np.diff(last) if large else np.diff(last) + np.diff(first)
    edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(last)]
    return [_Span(begin, end + shared, tuple(starts[first[begin] : last[begin] + 1])) for begin, end in pairwise(edges)]


def _overlap(cell: _Cell, start: Sequence[int], size: Sequence[int]) -> tuple[_Region, _Region]:
    """What a window and a cell share, in the indices of each."""
    in_window, in_cell = [], []
    for span, first, side in zip(cell, start, size, strict=True):
        low, high = max(span.start, first), min(span.stop, first + side)
        in_window.append(slice(low - first, high - first))
        in_cell.append(slice(low - span.start, high - span.start))
    return tuple(in_window), tuple(in_cell)
