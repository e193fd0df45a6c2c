"""Blends overlapping windows, and lets go of each part as soon as no later window touches it.

The grid is cut into cells along the windows' edges. A cell's sums exist from its first window to its last, so the most
that is held is about the overlap between two layers of windows.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from torch import Tensor

from volgrid.predict.masks.spill import Spill, Spilled
from volgrid.predict.tiling import Part, Tiling


class _Span(NamedTuple):
    """A cell's voxels along one axis, and the starts of the windows that touch them."""

    start: int
    stop: int
    windows: tuple[int, ...]


_Spans = tuple[_Span, ...]


@dataclass
class _Cell:
    """`sums` has a channel for each class, and then one for the weights. `waiting` numbers the windows to come."""

    sums: Tensor | Spilled
    waiting: deque[int]


class Blend:
    """Takes the scores of a tiling's windows in its order, on any device.

    Along the axes that have a `seam`, neighbouring parts share a voxel, so that any point can be interpolated within
    one part. Sums beyond `most_bytes` wait in a temporary file.
    """

    def __init__(self, tiling: Tiling, seams: Sequence[bool], most_bytes: float = math.inf) -> None:
        self._tiling, self._seams, self._most_bytes = tiling, seams, most_bytes
        self._numbers = {start: number for number, start in enumerate(tiling.windows)}
        self._weights = tiling.weights
        self._spans: list[list[_Span]] = []
        self._cells: dict[_Spans, _Cell] = {}
        self._spill = Spill()
        self._held_bytes = 0

    def add(self, start: Sequence[int], scores: Tensor) -> Iterator[Part]:
        """The parts that this window finishes."""
        if not self._spans:
            self._begin(scores)
        touched = [
            [span for span in spans if first in span.windows] for first, spans in zip(start, self._spans, strict=True)
        ]
        for spans in product(*touched):
            finished = self._add_to_cell(spans, start, scores)
            if finished is not None:
                yield Part(np.array([span.start for span in spans]), finished)
        if tuple(start) == self._tiling.windows[-1]:
            self._spill.close()

    def _begin(self, scores: Tensor) -> None:
        """Large cells take fewer steps, and small ones less memory. Along the fastest axis, large ones cost little."""
        tiling = self._tiling
        self._weights = tiling.weights.to(scores.device, non_blocking=True)
        self._most_bytes = max(self._most_bytes, scores.nbytes)
        all_fit = len(scores) * math.prod(tiling.shape) * scores.itemsize <= self._most_bytes
        for axis in range(3):
            large = all_fit or axis == tiling.axes[-1]
            self._spans.append(
                _spans(tiling.shape[axis], tiling.size[axis], tiling.starts[axis], self._seams[axis], large)
            )

    def _add_to_cell(self, spans: _Spans, start: Sequence[int], scores: Tensor) -> Tensor | None:
        """Gives the cell's blended scores if this was its last window."""
        in_window, in_cell = _overlap(spans, start, self._tiling.size)
        if all(len(span.windows) == 1 for span in spans):
            return scores[:, *in_window]
        sums = self._sums(spans, scores)
        weights = self._weights[in_window]
        sums[:-1, *in_cell].addcmul_(scores[:, *in_window], weights)
        sums[-1][in_cell].add_(weights)
        waiting = self._cells[spans].waiting
        waiting.popleft()
        if waiting:
            return None
        del self._cells[spans]
        self._held_bytes -= sums.nbytes
        return sums[:-1].div_(sums[-1])

    def _sums(self, spans: _Spans, scores: Tensor) -> Tensor:
        """A cell's, in memory: as they are, from the file, or new."""
        cell = self._cells.get(spans)
        if cell and isinstance(cell.sums, Tensor):
            return cell.sums
        shape = (len(scores) + 1, *(span.stop - span.start for span in spans))
        self._make_room(math.prod(shape) * scores.itemsize)
        if cell and isinstance(cell.sums, Spilled):
            cell.sums = sums = self._spill.take(cell.sums)
        else:
            sums = scores.new_zeros(shape)
            numbers = sorted(self._numbers[start] for start in product(*(span.windows for span in spans)))
            self._cells[spans] = _Cell(sums, deque(numbers))
        self._held_bytes += sums.nbytes
        return sums

    def _make_room(self, wanted_bytes: int) -> None:
        """The cells whose next window is farthest off go to the file."""
        if self._held_bytes + wanted_bytes <= self._most_bytes:
            return
        for cell in sorted(self._cells.values(), key=lambda cell: -cell.waiting[0]):
            if isinstance(cell.sums, Tensor) and self._held_bytes + wanted_bytes > self._most_bytes:
                self._held_bytes -= cell.sums.nbytes
                cell.sums = self._spill.put(cell.sums)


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


def _overlap(spans: _Spans, start: Sequence[int], size: Sequence[int]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """What a window and a cell share, in the indices of each."""
    in_window, in_cell = [], []
    for span, first, side in zip(spans, start, size, strict=True):
        low, high = max(span.start, first), min(span.stop, first + side)
        in_window.append(slice(low - first, high - first))
        in_cell.append(slice(low - span.start, high - span.start))
    return tuple(in_window), tuple(in_cell)
