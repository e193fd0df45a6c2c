"""Tight boxes on each slice. A mask gives one round each 8-connected piece, and its 26-connected parts are the lesions.

Boxes here have six corners in voxels, and their `item` says which lesion each is of.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, Grid, View
from volgrid.geometry.box_mapping import moved_boxes, on_slices, parallel_axis
from volgrid.geometry.parts import Parts, Runs, pieces_along
from volgrid.geometry.resampling import resample
from volgrid.geometry.tracking import lesion_boxes, slice_lesions
from volgrid.geometry.warp import Ints
from volgrid.lesions.sources import BoxSources, DrawnSource, MaskSource
from volgrid.store import Scan, require_placed
from volgrid.store.summaries import as_labels

UNNAMED = "finding"  # where a format needs a name for a label that has none


class Outlines(NamedTuple):
    """Unless they are all `on_slices`, some are 3D boxes, which say nothing of the outline on any slice."""

    boxes: Boxes
    on_slices: bool


def no_outlines() -> Outlines:
    return Outlines(_joined([], 6), True)


def outlines(sources: BoxSources, scan: Scan, axis: int = 0) -> Outlines:
    """In the voxels of `scan`, on its slices along that array axis."""
    of_masks = [Outlines(named_pieces(source, scan, scan.grid, axis), True) for source in sources.masks]
    found = of_masks + [_drawn_on(source, scan, axis) for source in _distinct(sources.drawn)]
    return Outlines(_joined([one.boxes for one in found], 6), all(one.on_slices for one in found))


def frame_outlines(sources: BoxSources, scan: Scan, view: View) -> Boxes:
    """The same as 2D boxes on the frames of a view of `scan`. A 3D box is cut, and is not tight."""
    found = [
        view.upright.to_frames(named_pieces(source, scan, view.upright.grid, view.axes[0])) for source in sources.masks
    ]
    axis = None if view.resliced else view.axes[0]
    found += [view.to_frames(_drawn_on(source, scan, axis).boxes) for source in _distinct(sources.drawn)]
    return _joined(found, 4)


def named_pieces(source: MaskSource, scan: Scan, grid: Grid, axis: int) -> Boxes:
    """`mask_pieces` of the source's labels, under their names."""
    pieces = mask_pieces(source.mask, scan, grid, axis)
    pieces = pieces[np.isin(np.asarray(pieces.label), list(source.names))]
    return pieces.replace(label=np.array([source.names[value] for value in np.asarray(pieces.label)], object))


def mask_pieces(mask: Scan, scan: Scan, grid: Grid, axis: int) -> Boxes:
    """On the slices along an axis of `grid`, which is in the scan's own millimetres. Labels are the mask's values.

    The lesions are found on the mask's own voxels, so another grid neither joins, splits nor loses one.
    """
    require_placed(scan, mask)
    first_volume = (0,) * (mask.ndim - 3)
    parts = Runs.read(lambda slices: as_labels(mask[(*first_volume, slices)]), mask.grid.shape).connected()
    onto = grid.with_affine(scan.placed.affine @ np.linalg.solve(scan.grid.affine, grid.affine))
    if mask.placed.matches(onto):
        corners, lesions = parts.pieces(axis)
    else:
        numbered = parts.painted(np.arange(1, len(parts.labels) + 1, dtype=np.int32))
        numbered = resample(numbered, mask.placed, onto, "nearest", outside=0)
        corners, numbers = pieces_along(numbered, axis)
        voxels, lost = _between_voxels(parts, numbers - 1, mask.placed, onto)
        corners, lesions = np.vstack([corners, voxels]), np.r_[numbers - 1, lost]
    return Boxes(corners, item=lesions.astype(np.int64), label=parts.labels[lesions].astype(np.int64))


def drawn_lesions(boxes: Boxes, is_on_slice: NDArray[np.bool_], axis: int) -> Boxes:
    """With their lesions: boxes on slices are linked, and each 3D box is one. Those without an area are left out."""
    with_area = np.delete(boxes.extents.reshape(-1, 3) > 0, 2 - axis, axis=1).all(axis=1)
    boxes, is_on_slice = boxes[with_area], is_on_slice[with_area]
    if boxes.item is not None:
        return boxes
    lesions = np.arange(len(boxes)) + len(boxes)
    lesions[is_on_slice] = slice_lesions(boxes[is_on_slice], axis)
    return boxes.replace(item=lesions)


def _between_voxels(parts: Parts, shown: Ints, own: Grid, onto: Grid) -> tuple[Ints, Ints]:
    """For the parts that lie on a grid and hold none of its voxels' centres: the voxel under each, and their rows."""
    lost = np.setdiff1d(np.arange(len(parts.labels)), shown)
    middles = (parts.extents()[lost].sum(axis=1) - 1) / 2
    voxels = np.rint(onto.to_indices(own.to_mm(middles))).astype(np.int64)
    inside = ((voxels >= 0) & (voxels < onto.shape)).all(axis=1)
    near = voxels[inside, ::-1]
    return np.hstack([near, near + 1]), lost[inside]


def _drawn_on(source: DrawnSource, scan: Scan, axis: int | None) -> Outlines:
    """Boxes that were drawn on slices which are tilted to these become a 3D box for each lesion."""
    boxes = drawn_lesions(source.boxes, source.on_slices, source.axis)
    if not len(boxes):
        return Outlines(boxes, True)
    require_placed(scan, source.scan)
    same_grid = source.scan.placed.matches(scan.placed)
    if same_grid and axis == source.axis:
        return Outlines(boxes, bool(source.on_slices.all()))
    solids = lesion_boxes(boxes)
    if same_grid:
        return Outlines(solids, False)
    to_scan = np.linalg.solve(scan.placed.affine, source.scan.placed.affine)
    solids = moved_boxes(solids, to_scan, scan.grid.shape)
    if axis is not None and source.on_slices.all() and parallel_axis(to_scan, source.axis) == axis:
        sliced = on_slices(moved_boxes(boxes, to_scan, scan.grid.shape), axis)
        if np.isin(np.asarray(solids.item), np.asarray(sliced.item)).all():  # no lesion falls between the slices
            return Outlines(sliced, True)
    return Outlines(solids, False)


def _distinct(drawn: Sequence[DrawnSource]) -> list[DrawnSource]:
    """A box that several scans on one grid have counts once."""
    seen, distinct = list[tuple[Grid, set[tuple[object, ...]]]](), []
    for source in drawn:
        rows = [
            (*corners, label)
            for corners, label in zip(source.boxes.corners.tolist(), np.asarray(source.boxes.label), strict=True)
        ]
        earlier = set().union(*(own for grid, own in seen if grid.matches(source.scan.placed)))
        new = np.array([row not in earlier for row in rows], bool)
        distinct.append(source._replace(boxes=source.boxes[new], on_slices=source.on_slices[new]))
        seen.append((source.scan.placed, set(rows)))
    return distinct


def _joined(parts: Sequence[Boxes], width: int) -> Boxes:
    """With each part's lesions numbered on from the last part's. Beside confidences, a box without one is certain."""
    scored = any(part.score is not None for part in parts)
    empty = Boxes(np.empty((0, width)), np.empty(0, np.int64), None, np.empty(0, object), [] if scored else None)
    joined, count = [empty], 0
    for part in filter(len, parts):
        lesions, numbers = np.unique(np.asarray(part.item), return_inverse=True)
        certain = scored and part.score is None
        joined.append(part.replace(item=numbers + count, score=1.0 if certain else part.score))
        count += len(lesions)
    return Boxes.concatenate(joined)
