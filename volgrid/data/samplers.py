"""Where patches lie on a case's grid. Shapes, sizes and starts are (slice, row, column)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from volgrid.data.cases import Case, CaseLesions, CaseVolume
from volgrid.data.read import Reader
from volgrid.errors import InputError
from volgrid.geometry.warp import Floats, Ints, Warp, crop_matrix, moved

MAX_TILES = 1_000_000
_VERTICES = np.array(list(product((2, 5), (1, 4), (0, 3))))  # of a box's corners, as (slice, row, column)


class LesionPlace(NamedTuple):
    """Its box's eight `vertices` and one of its own points, as indices of the grid. That is a voxel's centre if the
    lesion is a part of a mask."""

    vertices: Floats
    point: Floats
    in_mask: bool

    @classmethod
    def of(cls, corners: Sequence[float], to_grid: Floats, voxel: Ints | None = None) -> "LesionPlace":
        vertices = moved(to_grid, np.take(corners, _VERTICES) - 0.5)
        return cls(vertices, vertices.mean(axis=0) if voxel is None else moved(to_grid, voxel), voxel is not None)


class Spot(NamedTuple):
    """A patch that `overhangs` is read whole wherever it lies. Any other is cut to the grid, and padded."""

    start: Sequence[int]
    size: Sequence[int]
    lesion: LesionPlace | None = None
    overhangs: bool = False


@dataclass(frozen=True)
class RandomSampler:
    """`patches` of each case, with a `share` around a lesion. Each lesion is as likely as another; `by_class`, each
    label is, and among its parts each voxel."""

    patches: int = 1
    share: float = 0.0
    by_class: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.patches, int | np.integer) and self.patches >= 1):
            raise InputError(f"patches is how many to draw of each session, 1 or more; not {self.patches!r}.")
        if not 0 <= self.share <= 1:
            raise InputError(f"lesion_share is 0 to 1, not {self.share}.")

    def count(self, case: Case, size: Sequence[int]) -> int:
        return self.patches

    def spot(self, case: Case, size: Sequence[int], number: int, reader: Reader, rng: np.random.Generator) -> Spot:
        """A patch on a lesion holds it, or lies within it on an axis where the lesion is longer."""
        last = np.maximum(np.subtract(case.grid.shape, size), 0)
        if rng.random() >= self.share or not case.lesions.rows:
            return Spot(rng.integers(0, last, endpoint=True).tolist(), size)
        lesion = draw_lesion(case.lesions, self.by_class, reader, rng)
        near, far = (lesion.vertices.min(axis=0) + 0.5).round(9), (lesion.vertices.max(axis=0) + 0.5).round(9)
        ends = np.sort([np.ceil(far) - size, np.floor(near)], axis=0)
        if lesion.in_mask:
            ends = ends.clip(np.rint(lesion.point) - size + 1, np.rint(lesion.point))
        low, high = ends.clip(0, last).astype(int)
        return Spot(np.asarray(rng.integers(low, high, endpoint=True)).tolist(), size, lesion)


@dataclass(frozen=True)
class GridSampler:
    """Tiles that cover each case, with neighbours sharing at least `overlap` of a patch."""

    overlap: float

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < 1:
            raise InputError(f"overlap is 0 to below 1, not {self.overlap}.")

    def starts(self, key: str, shape: Sequence[int], size: Sequence[int]) -> list[list[int]]:
        """On each axis. The last is flush with the far end."""
        starts = [
            [*range(0, length - side, max(1, int(side * (1 - self.overlap)))), max(0, length - side)]
            for length, side in zip(shape, size, strict=True)
        ]
        if (count := math.prod(map(len, starts))) > MAX_TILES:
            raise InputError(
                f"{key} would take {count:,} windows of {size}, and the limit is {MAX_TILES:,}. Give a larger "
                "size, a coarser spacing or less overlap."
            )
        return starts

    def count(self, case: Case, size: Sequence[int]) -> int:
        return math.prod(map(len, self.starts(case.key, case.grid.shape, size)))

    def spot(self, case: Case, size: Sequence[int], number: int, reader: Reader, rng: np.random.Generator) -> Spot:
        starts = self.starts(case.key, case.grid.shape, size)
        places = np.unravel_index(number, list(map(len, starts)))
        return Spot([along[place] for along, place in zip(starts, places, strict=True)], size)


def draw_lesion(lesions: CaseLesions, by_class: bool, reader: Reader, rng: np.random.Generator) -> LesionPlace:
    if by_class:
        labels, sizes = np.array(lesions.rows)[:, 6:].T
        weights = sizes * (labels == rng.choice(np.unique(labels)))
        row = lesions.rows[rng.choice(len(weights), p=weights / weights.sum())]
    else:
        row = lesions.rows[rng.integers(len(lesions.rows))]
    if lesions.mask is None:
        return LesionPlace.of(row, np.eye(4))
    return LesionPlace.of(row[:6], lesions.mask.to_grid, _voxel(lesions.mask, np.array(row, np.int64), reader, rng))


def _voxel(mask: CaseVolume, part: Ints, reader: Reader, rng: np.random.Generator) -> Ints:
    """A voxel with the part's label. A connected part has some on every slice of its box, so one slice is read."""
    x1, y1, z1, x2, y2, z2, label, _ = part.tolist()
    start, shape = np.array([rng.integers(z1, z2), y1, x1]), (1, y2 - y1, x2 - x1)
    block = reader.block(replace(mask, from_grid=None, coarse=None), Warp(crop_matrix(start), shape))
    block.fill(labels := np.empty(shape, np.int64))
    voxels = np.flatnonzero(labels == label)
    return start + np.unravel_index(voxels[rng.integers(len(voxels))], shape)
