"""A case is a session as a recipe reads it: all that a worker needs, as it was when the dataset was built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from volgrid.data.cohort import Selection, Visit, checked_mask
from volgrid.data.normalise import Levels, levels_of
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid
from volgrid.geometry.moving import moved_boxes
from volgrid.geometry.warp import Floats
from volgrid.store import Scan
from volgrid.store.records import GridRecord, Layout, Matrix, Value, When
from volgrid.store.snapshot import coarse_level, component_rows, layout_of


class Source(Struct, frozen=True, array_like=True):
    """One volume of a stored array. `from_grid` leads to its indices from those of the case's grid, with the
    registration composed in; None if they are the same. `coarse` is the same volume in a coarser level."""

    key: str
    layout: Layout
    channel: int
    levels: Levels
    from_grid: Matrix | None
    coarse: "Source | None" = None

    @classmethod
    def of(cls, scan: Scan, grid: Grid, levels: Levels | None = None, channel: int = 0) -> "Source":
        """Without `levels`, a mask."""
        placed, level = scan.placed, coarse_level(scan)
        source = cls(
            scan.key, layout_of(scan), channel, levels or levels_of(scan, "labels"), between_grids(grid, placed)
        )
        if level is None:
            return source
        coarse = level.grid.build()
        coarse = Grid(coarse.shape, placed.affine @ np.linalg.solve(scan.grid.affine, coarse.affine), placed.oriented)
        steps = np.linalg.norm(np.linalg.solve(coarse.affine, grid.affine)[:3, :3], axis=1)
        if ((steps < 0.999) & (coarse.spacing_mm > 1.001 * placed.spacing_mm)).any():  # it lost what `grid` would show
            return source
        return replace(source, coarse=replace(source, layout=level.layout, from_grid=between_grids(grid, coarse)))

    @property
    def to_grid(self) -> Floats:
        return np.eye(4) if self.from_grid is None else np.linalg.inv(self.from_grid)


class BoxSet(Struct, frozen=True, array_like=True):
    """Boxes in the voxels of one array, which `from_grid` leads to."""

    corners: Matrix
    labels: list[str]
    from_grid: Matrix | None

    @classmethod
    def of(cls, sets: list[Boxes], from_grid: Matrix | None = None) -> "BoxSet":
        """A box that several have counts once."""
        rows = (zip(map(tuple, one.corners.tolist()), map(str, np.asarray(one.label)), strict=True) for one in sets)
        distinct = dict.fromkeys(chain.from_iterable(rows))
        return cls([list(corners) for corners, _ in distinct], [label for _, label in distinct], from_grid)

    @property
    def boxes(self) -> Boxes:
        return Boxes(np.array(self.corners).reshape(-1, 6), label=np.array(self.labels, object))


class Lesions(Struct, frozen=True):
    """What patches are placed around: boxes on the case's grid, or the rows of a `mask`'s parts that lie on it."""

    rows: Matrix
    mask: Source | None = None
    names: dict[int, str] = {}

    @classmethod
    def of(cls, mask: Scan, grid: Grid) -> "Lesions":
        source, rows = Source.of(mask, grid), component_rows(mask)
        shown = moved_boxes(Boxes(rows[:, :6], item=np.arange(len(rows))), source.to_grid, grid.shape)
        rows = rows[np.asarray(shown.item, np.int64)]
        return cls(rows[rows[:, 6] != mask.label_set.ignore].tolist(), source, dict(mask.names))


class Case(Struct, frozen=True, array_like=True):
    """`grid` is the one that items are cut from. `images` has an entry for each channel, and None for an absent one.

    `boxes` are drawn, or else the parts of a mask. `fault` says why the case cannot be read.
    """

    key: str
    date: When
    grid: GridRecord
    images: list[Source | None]
    present: list[bool]
    mask: Source | None
    boxes: list[BoxSet] | Lesions
    reviewed: bool
    lesions: Lesions
    fields: dict[str, Value]
    fault: str | None

    @classmethod
    def of(cls, visit: Visit, recipe: Recipe, selection: Selection, *, by_class: bool = False) -> "Case":
        """`by_class`, the lesions are always the parts of the mask."""
        grid, scans = recipe.grid_for(visit.key, visit.grid), visit.scans
        drawn = [scans[selection.boxes]] if selection.boxes else list(scans.values())
        boxes: list[BoxSet] | Lesions
        if selection.boxes and drawn[0].kind == "mask" and not drawn[0].reviewed:
            boxes = lesions = Lesions.of(checked_mask(drawn[0]), grid)
        else:
            boxes = _annotations(drawn, grid)
            lesions = Lesions([row for one in boxes for row in _on_grid(one, grid)])
        if selection.mask and (by_class or not lesions.rows):
            lesions = Lesions.of(scans[selection.mask], grid)
        fault = why_unreadable(scans.values())
        if fault and selection.mask:
            raise InputError(fault)
        return cls(
            visit.key,
            visit.date,
            GridRecord.of(grid),
            list(_images(scans, recipe, grid)),
            [name in scans for name in recipe.sequences],
            Source.of(scans[selection.mask], grid) if selection.mask else None,
            boxes,
            isinstance(boxes, Lesions) or any(scan.reviewed for scan in drawn),
            lesions,
            visit.fields,
            fault,
        )

    def sources(self) -> Iterator[Source]:
        return filter(None, (*self.images, self.mask, self.boxes.mask if isinstance(self.boxes, Lesions) else None))


def _images(scans: dict[str, Scan], recipe: Recipe, grid: Grid) -> Iterator[Source | None]:
    for name in recipe.sequences:
        if name in scans:
            for at, levels in enumerate(channel_levels(scans[name], name, recipe)):
                yield Source.of(scans[name], grid, levels, at)
        else:
            yield from [None] * recipe.channels_of(name)


def channel_levels(scan: Scan, sequence: str, recipe: Recipe) -> list[Levels]:
    """How each of its volumes is normalised, when the scan is that sequence of the recipe."""
    count = recipe.channels_of(sequence)
    if len(scan.channel_stats) != count:
        raise InputError(
            f"{scan.key} has {len(scan.channel_stats)} volumes along its fourth axis, and the recipe takes {count} "
            f"of {sequence}. Leave its subject out."
        )
    return [levels_of(scan, recipe.normalise[sequence], at, suv=sequence in recipe.suv) for at in range(count)]


def why_unreadable(scans: Iterable[Scan]) -> str | None:
    empty = [scan.key for scan in scans if not scan.stats.count]
    return f"{empty[0]} has no voxel that is a number. Ingest it again, or leave it out." if empty else None


def _annotations(scans: list[Scan], grid: Grid) -> list[BoxSet]:
    by_grid = defaultdict[Grid, list[Boxes]](list)
    for scan in scans:
        by_grid[next((one for one in by_grid if one.matches(scan.placed)), scan.placed)].append(scan.boxes)
    return [BoxSet.of(boxes, between_grids(grid, own)) for own, boxes in by_grid.items()]


def _on_grid(drawn: BoxSet, grid: Grid) -> Any:
    return moved_boxes(drawn.boxes, np.linalg.inv(drawn.from_grid or np.eye(4)), grid.shape).corners.tolist()


def between_grids(grid: Grid, other: Grid) -> Matrix | None:
    return None if other.matches(grid) else np.linalg.solve(other.affine, grid.affine).tolist()
