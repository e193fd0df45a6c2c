"""Where patches lie on a case's grid. Shapes, sizes and starts are (slice, row, column)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from volgrid.data.cases import Case, CaseLesions, CaseVolume
from volgrid.data.read import Reader
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.warp import Floats, Ints, Warp, crop_matrix, moved
from volgrid.store.fields import Value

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
        if voxel is None:
            return cls(vertices, vertices.mean(axis=0), in_mask=False)
        return cls(vertices, moved(to_grid, voxel), in_mask=True)


class Spot(NamedTuple):
    """A patch that `overhangs` is read whole wherever it lies. Any other is cut to the grid, and padded."""

    start: Sequence[int]
    size: Sequence[int]
    lesion: LesionPlace | None = None
    overhangs: bool = False


class SampledSession:
    """What a `Sampler` is told of a session. Shapes and indices are those of its `grid`, as (slice, row, column)."""

    def __init__(self, case: Case, size: Sequence[int], reader: Reader) -> None:
        self._case = case
        self._size = tuple(size)
        self._reader = reader

    @property
    def key(self) -> str:
        return self._case.key

    @property
    def grid(self) -> Grid:
        """The grid that patches are cut from, at the recipe's spacing and orientation."""
        return self._case.grid.build()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._case.grid.shape)

    @property
    def size(self) -> tuple[int, ...]:
        """Of a patch. A 2D patch has one slice."""
        return self._size

    @property
    def last_start(self) -> Ints:
        """The greatest start of a patch that needs no padding, or 0 on an axis that is shorter than the patch."""
        return np.maximum(np.subtract(self.shape, self.size), 0)

    @property
    def fields(self) -> Mapping[str, Value]:
        """The metadata that the selection names."""
        return self._case.fields

    @property
    def lesions(self) -> Boxes:
        """The session's boxes or, without any, one round each part of its mask: x1 y1 z1 x2 y2 z2 in voxels."""
        lesions = self._case.lesions
        boxes = Boxes(np.reshape([row[:6] for row in lesions.rows], (-1, 6)))
        if lesions.mask is None:
            return boxes
        return moved_boxes(boxes, lesions.mask.to_grid, self.shape)


@runtime_checkable
class Sampler(Protocol):
    """Says how many patches each session gives, and where each lies. docs/extending.md has an example.

    Augmentation rotates and zooms a patch about its middle. `predict` covers each session with tiles instead.
    """

    def count(self, session: SampledSession) -> int:
        """How many patches the session gives in each epoch, 0 or more. It is asked once, when the dataset is built."""

    def place(self, session: SampledSession, number: int, rng: np.random.Generator) -> ArrayLike | Spot:
        """The (slice, row, column) of the first voxel of the session's patch `number`, which counts from 0.

        What a built-in sampler's `place` gives may be returned as it is. Draw only from `rng`, and keep no state.
        """


@dataclass(frozen=True)
class RandomSampler:
    """Draws `patches` of each session, with a `lesion_share` of them around a lesion.

    Each lesion is as likely as another. With `by_class` each label of the mask is, and among its parts each voxel.
    """

    patches: int = 8
    lesion_share: float = 0.0
    by_class: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.patches, int | np.integer) and self.patches >= 1):
            raise InputError(f"patches is how many to draw of each session, 1 or more; not {self.patches!r}.")
        if not 0 <= self.lesion_share <= 1:
            raise InputError(f"lesion_share is 0 to 1, not {self.lesion_share}.")
        if self.by_class and not self.lesion_share:
            raise InputError("by_class balances the patches that lie on lesions. Give a lesion_share above 0 too.")

    def count(self, session: SampledSession) -> int:
        return self.patches

    def place(self, session: SampledSession, number: int, rng: np.random.Generator) -> Spot:
        lesions = session._case.lesions
        if rng.random() >= self.lesion_share or not lesions.rows:
            return Spot(rng.integers(0, session.last_start, endpoint=True).tolist(), session.size)
        lesion = draw_lesion(lesions, self.by_class, session._reader, rng)
        least, greatest = _starts_around(lesion, session.size).clip(0, session.last_start).astype(int)
        start = np.asarray(rng.integers(least, greatest, endpoint=True))
        return Spot(start.tolist(), session.size, lesion)


@dataclass(frozen=True)
class GridSampler:
    """Tiles that cover each session, with neighbours sharing at least `overlap` of a patch."""

    overlap: float = 0.25

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < 1:
            raise InputError(f"overlap is 0 to below 1, not {self.overlap}.")

    def starts(self, key: str, shape: Sequence[int], size: Sequence[int]) -> list[list[int]]:
        """On each axis. The last is flush with the far end."""
        starts = []
        for length, side in zip(shape, size, strict=True):
            last = max(0, length - side)
            step = max(1, int(side * (1 - self.overlap)))
            starts.append([*range(0, last, step), last])
        count = math.prod(map(len, starts))
        if count > MAX_TILES:
            raise InputError(
                f"{key} would take {count:,} windows of {size}, and the limit is {MAX_TILES:,}. Give a larger "
                "size, a coarser spacing or less overlap."
            )
        return starts

    def count(self, session: SampledSession) -> int:
        return math.prod(map(len, self.starts(session.key, session.shape, session.size)))

    def place(self, session: SampledSession, number: int, rng: np.random.Generator) -> Spot:
        starts = self.starts(session.key, session.shape, session.size)
        tile = np.unravel_index(number, list(map(len, starts)))
        return Spot([along[at] for along, at in zip(starts, tile, strict=True)], session.size)


def checked_count(sampler: Sampler, session: SampledSession) -> int:
    count = sampler.count(session)
    if not isinstance(count, int | np.integer) or count < 0:
        raise InputError(
            f"{type(sampler).__name__}.count gave {count!r:.80} for {session.key}. Return how many patches the "
            "session gives, as a whole number of 0 or more."
        )
    return int(count)


def checked_spot(sampler: Sampler, session: SampledSession, number: int, rng: np.random.Generator) -> Spot:
    placed = sampler.place(session, number, rng)
    if isinstance(placed, Spot):
        return placed
    if not _is_a_voxel(placed, session.shape):
        raise InputError(
            f"{type(sampler).__name__}.place gave {placed!r:.80} for {session.key}, whose grid has the shape "
            f"{session.shape}. Return the patch's first voxel as three whole numbers (slice, row, column) within that."
        )
    return Spot(np.asarray(placed).tolist(), session.size)


def _is_a_voxel(given: ArrayLike, shape: Sequence[int]) -> bool:
    try:
        indices = np.asarray(given)
    except ValueError:  # rows of unequal length
        return False
    if indices.shape != (3,) or indices.dtype.kind not in "iu":
        return False
    return bool((indices >= 0).all() and (indices < shape).all())


def _starts_around(lesion: LesionPlace, size: Sequence[int]) -> Floats:
    """The least and the greatest start of a patch that holds the lesion, or lies within it where that is longer."""
    near = (lesion.vertices.min(axis=0) + 0.5).round(9)
    far = (lesion.vertices.max(axis=0) + 0.5).round(9)
    ends = np.sort([np.ceil(far) - size, np.floor(near)], axis=0)
    if lesion.in_mask:  # the patch must also hold the voxel that was drawn
        voxel = np.rint(lesion.point)
        return ends.clip(voxel - size + 1, voxel)
    return ends


def draw_lesion(lesions: CaseLesions, by_class: bool, reader: Reader, rng: np.random.Generator) -> LesionPlace:
    if by_class and lesions.mask is None:
        raise InputError("by_class balances the labels of a mask, and these lesions are boxes. Leave it out.")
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
    start = np.array([rng.integers(z1, z2), y1, x1])
    shape = (1, y2 - y1, x2 - x1)
    block = reader.block(replace(mask, from_grid=None, coarse=None), Warp(crop_matrix(start), shape))
    labels = np.empty(shape, np.int64)
    block.fill(labels)
    voxels = np.flatnonzero(labels == label)
    return start + np.unravel_index(voxels[rng.integers(len(voxels))], shape)
