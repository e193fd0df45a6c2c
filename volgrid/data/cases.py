"""A case is a session as a recipe reads it: all that a worker needs, as it was when the dataset was built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from volgrid.data.cohort import Selection, Visit, box_sources
from volgrid.data.normalise import Levels, levels_of
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.warp import Floats
from volgrid.lesions.sources import DrawnSource
from volgrid.store import Scan
from volgrid.store.fast_reads import StoredArray, coarse_copy
from volgrid.store.fields import Matrix, PlainGrid, Value, When
from volgrid.store.listing import component_rows
from volgrid.store.summaries import MAX_COMPONENTS


class CaseVolume(Struct, frozen=True, array_like=True):
    """One volume of a stored array. `from_grid` leads to its indices from those of the case's grid, with the
    registration composed in; None if they are the same. `coarse` is the same volume in a coarser level."""

    key: str
    array: StoredArray
    channel: int
    levels: Levels
    from_grid: Matrix | None
    coarse: "CaseVolume | None" = None

    @classmethod
    def of(cls, scan: Scan, grid: Grid, levels: Levels | None = None, channel: int = 0) -> "CaseVolume":
        """Without `levels`, a mask."""
        placed, level = scan.placed, coarse_copy(scan)
        source = cls(
            scan.key, StoredArray.of(scan), channel, levels or levels_of(scan, "labels"), between_grids(grid, placed)
        )
        if level is None:
            return source
        array, coarse = level
        coarse = placed.with_affine(placed.affine @ np.linalg.solve(scan.grid.affine, coarse.affine), coarse.shape)
        steps = np.linalg.norm(np.linalg.solve(coarse.affine, grid.affine)[:3, :3], axis=1)
        if ((steps < 0.999) & (coarse.spacing_mm > 1.001 * placed.spacing_mm)).any():  # it lost what `grid` would show
            return source
        return replace(source, coarse=replace(source, array=array, from_grid=between_grids(grid, coarse)))

    @property
    def to_grid(self) -> Floats:
        return np.eye(4) if self.from_grid is None else np.linalg.inv(self.from_grid)


class DrawnBoxes(Struct, frozen=True, array_like=True):
    """Boxes in the voxels of one array, which `from_grid` leads to."""

    corners: Matrix
    labels: list[str]
    from_grid: Matrix | None

    @classmethod
    def of(cls, sets: list[Boxes], from_grid: Matrix | None = None) -> "DrawnBoxes":
        """A box that several have counts once."""
        rows = (zip(map(tuple, one.corners.tolist()), map(str, np.asarray(one.label)), strict=True) for one in sets)
        distinct = dict.fromkeys(chain.from_iterable(rows))
        return cls([list(corners) for corners, _ in distinct], [label for _, label in distinct], from_grid)

    @property
    def boxes(self) -> Boxes:
        return Boxes(np.array(self.corners).reshape(-1, 6), label=np.array(self.labels, object))


class CaseLesions(Struct, frozen=True):
    """What patches are placed around: boxes on the case's grid, or the rows of a `mask`'s parts that lie on it.

    `names` are those of the labels that give boxes. A record `lists_all` parts unless there are very many.
    """

    rows: Matrix
    mask: CaseVolume | None = None
    names: dict[int, str] = {}
    lists_all: bool = True

    @classmethod
    def of(cls, mask: Scan, grid: Grid, names: dict[int, str] | None = None) -> "CaseLesions":
        source, rows = CaseVolume.of(mask, grid), component_rows(mask)
        lists_all = len(rows) < MAX_COMPONENTS
        if names is not None:
            rows = rows[np.isin(rows[:, 6], list(names))]
        shown = moved_boxes(Boxes(rows[:, :6], item=np.arange(len(rows))), source.to_grid, grid.shape)
        rows = rows[np.asarray(shown.item, np.int64)]
        return cls(rows[rows[:, 6] != mask.label_set.ignore].tolist(), source, names or {}, lists_all)


class Case(Struct, frozen=True, array_like=True):
    """`grid` is the one that items are cut from. `images` has an entry for each channel, and None for an absent one.

    Its boxes are those that were `drawn`, some perhaps `on_slices`, and those round the parts of the `outlined` masks.
    `fault` says why the case cannot be read.
    """

    key: str
    date: When
    grid: PlainGrid
    images: list[CaseVolume | None]
    present: list[bool]
    mask: CaseVolume | None
    drawn: list[DrawnBoxes]
    on_slices: bool
    outlined: list[CaseLesions]
    reviewed: bool
    lesions: CaseLesions
    fields: dict[str, Value]
    fault: str | None

    @classmethod
    def of(cls, visit: Visit, recipe: Recipe, selection: Selection, *, by_class: bool = False) -> "Case":
        """`by_class`, the lesions are always the parts of the mask."""
        grid, scans = recipe.grid_for(visit.key, visit.grid_to_cut(recipe)), visit.scans
        sources = box_sources(visit, selection)
        drawn = _annotations(sources.drawn, grid)
        outlined = [CaseLesions.of(source.mask, grid, source.names) for source in sources.masks]
        lesions = _to_sample(drawn, outlined, grid)
        mask = scans.get(selection.mask or "")
        if mask is not None and (by_class or not lesions.rows):
            lesions = CaseLesions.of(mask, grid)
        fault = why_unreadable(scans.values())
        if fault and selection.mask:
            raise InputError(fault)
        return cls(
            visit.key,
            visit.date,
            PlainGrid.of(grid),
            list(_images(scans, recipe, grid)),
            [name in scans for name in recipe.sequences],
            None if mask is None else CaseVolume.of(mask, grid),
            drawn,
            any(source.on_slices.any() for source in sources.drawn),
            outlined,
            sources.reviewed,
            lesions,
            visit.fields,
            fault,
        )

    def sources(self) -> Iterator[CaseVolume]:
        return filter(None, (*self.images, self.mask, *(lesions.mask for lesions in self.outlined)))


def _images(scans: dict[str, Scan], recipe: Recipe, grid: Grid) -> Iterator[CaseVolume | None]:
    for name in recipe.sequences:
        if name in scans:
            for at, levels in enumerate(channel_levels(scans[name], name, recipe)):
                yield CaseVolume.of(scans[name], grid, levels, at)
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


def _annotations(sources: list[DrawnSource], grid: Grid) -> list[DrawnBoxes]:
    by_grid = defaultdict[Grid, list[Boxes]](list)
    for scan, boxes, *_ in sources:
        if len(boxes):
            by_grid[next((one for one in by_grid if one.matches(scan.placed)), scan.placed)].append(boxes)
    return [DrawnBoxes.of(boxes, between_grids(grid, own)) for own, boxes in by_grid.items()]


def _to_sample(drawn: list[DrawnBoxes], outlined: list[CaseLesions], grid: Grid) -> CaseLesions:
    """The parts of the only mask, in which a patch can be put on a voxel; or else all the boxes."""
    if len(outlined) == 1 and not drawn:
        return outlined[0]
    boxes = [moved_boxes(one.boxes, np.linalg.inv(one.from_grid or np.eye(4)), grid.shape) for one in drawn]
    for lesions in outlined:
        assert lesions.mask is not None
        boxes.append(moved_boxes(Boxes(np.reshape(lesions.rows, (-1, 8))[:, :6]), lesions.mask.to_grid, grid.shape))
    return CaseLesions([row for one in boxes for row in one.corners.tolist()])


def between_grids(grid: Grid, other: Grid) -> Matrix | None:
    return None if other.matches(grid) else np.linalg.solve(other.affine, grid.affine).tolist()
