"""What became of each lesion between two stored masks. `volgrid change` and questions about change both ask here."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid, box_mapping
from volgrid.geometry.resampling import resample
from volgrid.lesions.shifts import require_no_shift
from volgrid.lesions.visits import CHANGES
from volgrid.metrics.masks.boxes import NumberedLesions
from volgrid.metrics.masks.change import Change, as_read, lesion_changes, require_volumes
from volgrid.store import Scan, Store, require_placed
from volgrid.store.keys import session_of, subject_of

_ON_AN_EDGE = 1e-3  # of a voxel


class MaskChanges(NamedTuple):
    """The corners of the `changes` are in the voxels of `grid`. Their rows are those of each mask's own lesions."""

    grid: Grid
    changes: list[Change]


def compare_masks(store: Store, before: Scan, after: Scan, **allowances: float) -> MaskChanges:
    """As `lesion_changes`, on the earlier mask's voxels."""
    for mask in (before, after):
        require_mask(mask)
        _require_lesions(mask)
        require_volumes(mask.key, mask.grid)
    if subject_of(before.key) != subject_of(after.key):
        raise InputError(f"{before.key} and {after.key} are of different subjects. Give two visits of one.")
    require_placed(before, after)
    _require_images_in_place(store, before, after)

    later = NumberedLesions.of(after)
    grid, margins = _widened(before.placed, later.corners, after.placed)
    moved = _moved(later, after.placed, grid)
    later_labels = np.r_[0, later.labels].astype(np.int32)[moved]
    copy_rows = _rows_in_copy(later._replace(numbered=moved), NumberedLesions.of(later_labels))

    found = lesion_changes(np.pad(before[...], margins), later_labels, grid, **allowances)
    changes = []
    for change in as_read(found, before, after, grid):
        own_rows = np.flatnonzero(np.isin(copy_rows, change.after))
        changes.append(replace(change, after=tuple(own_rows.tolist())))
    return MaskChanges(grid, changes)


def require_mask(mask: object) -> None:
    if not isinstance(mask, Scan) or mask.kind != "mask":
        key = getattr(mask, "key", mask)
        raise InputError(f"{key} is not a mask. Give a mask's whole key, or ingest it with `--kind mask`.")


def whole_voxels(corners: NDArray[Any], grid: Grid, onto: Grid) -> NDArray[np.int64]:
    """Round boxes in the voxels of `grid`, the least boxes of whole voxels of `onto`. They may reach past its edges."""
    moved = box_mapping.enclose(box_mapping.vertices_on(onto, corners.reshape(-1, 6).astype(np.float64), grid))
    return np.hstack([np.floor(moved[:, :3] + _ON_AN_EDGE), np.ceil(moved[:, 3:] - _ON_AN_EDGE)]).astype(np.int64)


def _require_lesions(mask: Scan) -> None:
    names = {name.casefold() for value, name in mask.names.items() if value}
    if names and names <= set(CHANGES):
        raise InputError(
            f"{mask.key} is a mask of what changed, by its labels' names, and not of a visit's lesions. Give a mask of "
            "the lesions, or give this one to `volgrid questions` as --change-mask."
        )


def _require_images_in_place(store: Store, before: Scan, after: Scan) -> None:
    """By one sequence that both visits have: if it can be, the one that the later mask was drawn on."""
    earlier, later = store[session_of(before.key)], store[session_of(after.key)]
    shared = [name for name in later if name in earlier and later[name].kind == earlier[name].kind == "image"]
    drawn_on = [name for name in shared if later[name].key == after.mask_of]
    for name in (drawn_on or shared)[:1]:
        require_no_shift(earlier[name], later[name])


def _widened(grid: Grid, corners: NDArray[Any], own: Grid) -> tuple[Grid, NDArray[np.int64]]:
    """The grid with room for those boxes of another, and the voxels that it gained at both ends of each axis."""
    if grid.matches(own):
        return grid, np.zeros((3, 2), np.int64)
    boxes = whole_voxels(corners, own, grid)
    below = -boxes[:, :3].min(axis=0, initial=0)[::-1]
    above = np.maximum(boxes[:, 3:].max(axis=0, initial=0)[::-1] - grid.shape, 0)
    shift = np.eye(4)
    shift[:3, 3] = -below
    shape = tuple((below + grid.shape + above).tolist())
    return grid.with_affine(grid.affine @ shift, shape), np.column_stack([below, above])


def _moved(lesions: NumberedLesions, own: Grid, onto: Grid) -> NDArray[Any]:
    """Their numbers on another grid. One that lies between its voxels' centres keeps the voxel under its middle."""
    if own.matches(onto):
        return lesions.numbered
    moved = resample(lesions.numbered, own, onto, "nearest", outside=0)
    is_lost = np.bincount(moved[moved > 0], minlength=len(lesions.labels) + 1)[1:] == 0
    for row in np.flatnonzero(is_lost):
        low, high = lesions.corners[row].reshape(2, 3)[:, ::-1]
        voxel = np.rint(onto.to_indices(own.to_mm((low + high - 1) / 2))).astype(int)
        moved[*voxel] = moved[*voxel] or row + 1
    return moved


def _rows_in_copy(moved: NumberedLesions, copy: NumberedLesions) -> NDArray[np.int64]:
    """Moving can join lesions or split one. For each, the row of the copy's lesion that has most of it, or -1."""
    own_rows, copy_rows, shared = moved.overlaps(copy)
    rows = np.full(len(moved.labels), -1)
    for pair in np.argsort(shared):  # so that the largest overlap is written last
        rows[own_rows[pair]] = copy_rows[pair]
    return rows
