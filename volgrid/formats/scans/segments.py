"""Labels that are drawn slice by slice, put on an image's grid and packed into as few masks as keeps each whole.

A segment's label is its number, or its number plus 1 if the file has a segment 0 that is not the background. Each
segment goes whole into the first mask where it overlaps no other. Labels are placed by their millimetres, and must be
drawn parallel to the image's slices. A note says if they had to be resampled, if some lie outside the image, if a
segment skips slices, or if a region is left out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.volume import Volume
from volgrid.geometry import Grid

MAX_LAYERS = 256
ON_GRID_VOXELS = 0.1  # positions are rounded decimal text


class Piece(NamedTuple):
    """Part of a segment on one slice: `inside` covers the voxels at `region`."""

    region: tuple[int, slice, slice]
    inside: NDArray[np.bool_]


class Segments:
    """Collects the pieces of numbered segments. `acquired` is as in the image's `Volume`."""

    def __init__(self, path: Path, grid: Grid, names: Mapping[int, str], acquired: Sequence[float] = ()) -> None:
        if not grid.oriented:
            raise InputError(f"{path}: its image has no orientation to place labels by. Ingest the image's DICOM.")
        self.path, self.grid, self.names = path, grid, names
        self._pieces = defaultdict[int, list[Piece]](list)
        self._outside = 0
        self._acquired = np.array(acquired)
        middles = (self._acquired[1:] + self._acquired[:-1]) / 2
        self._sources = np.searchsorted(middles, np.arange(grid.shape[0]))  # the nearest acquired slice to each

    def acquired_slice(self, depth: float) -> tuple[float, list[int]] | None:
        """Where an image was resampled from uneven slices: the nearest of those, and the slices that it became."""
        if not len(self._acquired) or not -0.5 <= depth <= self.grid.shape[0] - 0.5:
            return None
        at = int(np.abs(self._acquired - depth).argmin())
        if abs(self._acquired[at] - depth) > 0.25:
            return None
        return self._acquired[at], np.flatnonzero(self._sources == at).tolist() or [round(depth)]

    def indices(self, points_lps: NDArray[np.float64]) -> NDArray[np.float64]:
        """(slice, row, column) of points that must lie in a plane parallel to the image's slices."""
        indices = self.grid.to_indices(points_lps * [-1, -1, 1])
        if not np.ptp(indices[:, 0]) <= 0.5:
            raise InputError(
                f"{self.path}: its labels are drawn in another plane than the slices of its image. "
                "Check that they belong together, or export them again on the image's own slices."
            )
        return indices

    def add(self, number: int, index: int, top: int, left: int, inside: NDArray[np.bool_]) -> None:
        """Pixels of a segment on slice `index`, from row `top` and column `left`. What is off the grid is counted."""
        depth, height, width = self.grid.shape
        kept = inside[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
        count = np.count_nonzero(kept) if 0 <= index < depth else 0
        self._outside += int(np.count_nonzero(inside) - count)
        if count:
            top, left = max(0, top), max(0, left)
            region = (index, slice(top, top + kept.shape[0]), slice(left, left + kept.shape[1]))
            self._pieces[number].append(Piece(region, kept.copy()))

    def layers(self, format_: str, notes: Sequence[str]) -> Iterator[Volume]:
        """One mask at a time. A segment keeps its number, and goes in the first mask where it covers no other."""
        if self._outside and not self._pieces:
            raise InputError(f"{self.path}: its labels lie wholly outside its image. Check that they belong together.")
        if self._outside:
            notes = [*notes, f"{self._outside:,} of its voxels lie outside its image, and are left out"]
        if sparse := [self.names.get(number) or str(number) for number in self._pieces if self._skips_slices(number)]:
            notes = [*notes, f"the slices between those drawn are left empty, in {', '.join(sparse)}"]
        waiting = sorted({*self.names, *self._pieces})
        for layer in range(MAX_LAYERS):
            voxels: NDArray[Any] = np.zeros(self.grid.shape, np.min_scalar_type(max(waiting, default=0)))
            placed = [number for number in waiting if self._paint(voxels, number)]
            names = {number: self.names[number] for number in placed if self.names.get(number)}
            yield Volume(voxels, self.grid, format_, names=names, notes=() if layer else tuple(notes))
            if not (waiting := sorted(set(waiting) - set(placed))):
                return
        raise InputError(f"{self.path}: its segments overlap in more than {MAX_LAYERS} layers. Split the file.")

    def _skips_slices(self, number: int) -> bool:
        """Whether it has a lone slice between two gaps, as when it was drawn on thicker slices than the image's."""
        gaps = np.diff(np.unique([piece.region[0] for piece in self._pieces[number]])) > 1
        return bool((gaps[1:] & gaps[:-1]).any())

    def _paint(self, voxels: NDArray[Any], number: int) -> bool:
        if any(voxels[region][inside].any() for region, inside in self._pieces[number]):
            return False
        for region, inside in self._pieces[number]:
            voxels[region][inside] = number
        return True
