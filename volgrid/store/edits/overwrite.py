"""The one writer of a scan's voxels. It decides who may replace whom, and what survives.

| The new voxels come from | They replace                     | What survives                                          |
|--------------------------|----------------------------------|--------------------------------------------------------|
| a prediction             | only a prediction                | nothing                                                |
| a file                   | only that source's own voxels    | what was said about the scan: see `_with_descriptions` |
| a person                 | anything                         | that, and what the file said: see `_after_correction`  |

The last two differ on purpose. A person corrects voxels, so the scan keeps its source, its modality, its units and
its place. A file states those itself, and its voxels may have moved, so it must be registered again.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.scaling import real_values
from volgrid.store import commits
from volgrid.store.fields import Maker, PlainGrid, Registration
from volgrid.store.records import Origin, ScanRecord
from volgrid.store.storage import Storage


def commit_voxels(
    storage: Storage,
    key: str,
    new: ScanRecord,
    *,
    check: Callable[[ScanRecord | None], None],
    describe: Callable[[ScanRecord], ScanRecord],
    renumbered: bool = False,
) -> ScanRecord:
    """Commits the arrays that `new` points to, or removes them if that is refused.

    `check` may refuse the key's latest record. `describe` adds what the caller was told of the scan, which prevails
    over what survives. `renumbered` is as in `successor`.
    """

    def replacing(latest: ScanRecord | None) -> ScanRecord:
        check(latest)
        return describe(successor(latest, new, renumbered=renumbered))

    with commits.tentative(storage, key, new.arrays):
        return commits.commit(storage, key, replacing)


# Who may replace whom


def require_replaceable(key: str, present: ScanRecord | None, maker: Maker) -> None:
    """For an array, from a person or a prediction."""
    if present and maker == "prediction" and present.maker != "prediction":
        made = "comes from a file" if present.maker == "file" else "was written or corrected by a person"
        raise InputError(f"{key} {made}, so no prediction replaces it. Choose another name, or remove it first.")


def why_kept_from_file(present: ScanRecord, new: Origin, shape: tuple[int, ...]) -> str | None:
    """Why a file whose voxels have that `shape` may not replace the scan without `force`. None if it may."""
    if present.maker == "prediction":
        return "is a prediction"
    if present.maker == "person":
        return "was written or corrected by a person"
    old = present.origin
    if old.digest != new.digest:
        if old.source and not old.is_from(new.source, new.path):
            return "came from another source"
        same_series = old.series is not None and old.series == new.series
        if not old.source and old.stamp != new.stamp and not same_series:  # early formats kept no source
            return "may have come from another source"
    if new.format == "DICOM" and math.prod(shape[:-2]) < math.prod(present.native.layout.shape[:-2]):
        return "has more slices of this series"
    return None


# What survives


def predecessor(present: ScanRecord | None, maker: Maker) -> ScanRecord | None:
    """The record that passes anything on to voxels from that maker."""
    return None if maker == "prediction" else present


def successor(present: ScanRecord | None, new: ScanRecord, *, renumbered: bool = False) -> ScanRecord:
    """`new` with what survives of `present`. Label names do not, where a file's labels may have been `renumbered`."""
    old = predecessor(present, new.maker)
    if old is None:
        return new
    if new.maker == "person":
        return _after_correction(old, new)
    return _after_file(old, new, renumbered)


def _with_descriptions(old: ScanRecord, new: ScanRecord) -> ScanRecord:
    """What layouts, tables and people have said about the scan, which no array and no header says again."""
    return replace(
        new,
        date=old.date,
        mask_of=old.mask_of,
        annotations=old.annotations,
        box_sets=old.box_sets,
        meta=old.meta,
        regions=old.regions,
        names=new.names or old.names,
        sentences=new.sentences or old.sentences,
    )


def _after_correction(old: ScanRecord, new: ScanRecord) -> ScanRecord:
    """The origin and the copies must be known before the commit: see `corrected_origin` and `kept_placement`."""
    uptake = old.uptake
    if uptake and len(uptake.factors) > 1 and new.native.layout.shape != old.native.layout.shape:
        uptake = None  # it had a factor for each of the old slices
    return replace(_with_descriptions(old, new), modality=old.modality, units=old.units, uptake=uptake)


def _after_file(old: ScanRecord, new: ScanRecord, renumbered: bool) -> ScanRecord:
    record = _with_descriptions(_with_boxes_on(old, new.native.grid), new)
    if renumbered:
        record = replace(record, names=new.names)
    if old.origin.renamed:
        record = replace(record, origin=replace(record.origin, renamed=True))
    return record


def _with_boxes_on(record: ScanRecord, grid: PlainGrid) -> ScanRecord:
    """Boxes are in voxels, so a new spacing for a scan without an orientation does not move them."""
    if record.native.grid.oriented or grid.oriented or tuple(record.native.grid.shape) != tuple(grid.shape):
        return record
    old_grid = record.native.grid.build()
    box_sets = dict(record.box_sets)
    for name, box_set in record.box_sets.items():
        if old_grid.matches(box_set.grid.build()):
            box_sets[name] = replace(box_set, grid=grid)
    drawn = record.annotations
    if drawn and old_grid.matches(drawn.grid.build()):
        drawn = replace(drawn, grid=grid)
    return replace(record, box_sets=box_sets, annotations=drawn)


def corrected_origin(old: ScanRecord, stored: NDArray[Any]) -> Origin:
    """A corrected scan keeps its source, so that ingesting that again is known for what it is."""
    origin = replace(old.origin, copy_of=None)
    if old.maker == "file":
        origin = replace(origin, source_digest=origin.digest)
    if old.native.layout.shape != stored.shape or (origin.rgb and stored.dtype != np.uint8):
        origin = replace(origin, shape=stored.shape[::-1], rgb=False)
    if origin.padding:  # it was a range of scaled numbers, and an array is stored unscaled
        low, high = sorted(real_values(np.array(origin.padding), old.slope, old.intercept).tolist())
        origin = replace(origin, padding=(low, high))
    return origin


def kept_placement(old: ScanRecord | None, grid: Grid) -> tuple[Registration | None, Grid | None]:
    """A corrected scan's registration, and the grid of the coarse copy that is to be made again."""
    if old is None:
        return None, None
    if old.coarse and old.native.grid.build().matches(grid):
        return old.registration, old.coarse.grid.build()
    return old.registration, None


def fitted_to_kind(record: ScanRecord) -> ScanRecord:
    """An image has none of what only a mask can have, whoever wrote it."""
    if record.kind == "mask":
        return record
    return replace(record, mask_of=None, names={}, sentences={}, regions=None)


def losses_to_file(old: ScanRecord, grid: Grid) -> list[str]:
    """A note on each thing that is of no more use, once a file on `grid` has replaced the scan."""
    old = _with_boxes_on(old, PlainGrid.of(grid))
    notes = []
    if old.annotations and old.annotations.corners and not old.annotations.grid.build().matches(grid):
        notes.append("its boxes were drawn on another grid, and cannot be read until it is annotated again")
    if stale := [name for name, box_set in old.box_sets.items() if not box_set.grid.build().matches(grid)]:
        notes.append(f"its box sets {', '.join(stale)} were made on another grid, and cannot be read until made again")
    if old.registration and old.registration.method != "follows":
        notes.append("it was stored again, so it is no longer aligned until registered again")
    return notes
