"""Where a scan's findings lie on the frames of a view."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, Grid, View
from volgrid.geometry.resampling import resample
from volgrid.metrics.boxes.tracking import frame_boxes, track, track_boxes
from volgrid.metrics.masks.boxes import mask_boxes, mask_tracks
from volgrid.store import Finding, MaskLabel, Scan, SliceBoxes, Store, require_placed


class Place(NamedTuple):
    """One finding. Each box's `item` says which of its lesions it is of, and `solids` has a row for each lesion."""

    boxes: Boxes
    """2D, on the frames."""
    solids: Boxes
    """3D, in the view's pixels and frames."""
    outlined: bool
    """If not, `boxes` are only cuts through the solids, and do not fit what a frame shows."""


def placer(store: Store, scan: Scan, view: View) -> Callable[[Finding], Place]:
    """Places the scan's findings, and reads each mask once."""
    masks: dict[str, NDArray[Any]] = {}

    def place(finding: Finding) -> Place:
        if isinstance(where := finding.place, MaskLabel):
            if where.key not in masks:
                masks[where.key] = _on_frames(store[where.key], scan, view)
            return _of_mask(masks[where.key] == where.value, view)
        assert where is not None
        drawn = Boxes(np.unique(np.atleast_2d(where.corners), axis=0))
        drawn = drawn[(drawn.extents[:, :2] > 0).all(axis=1)]
        if not isinstance(where, SliceBoxes):
            return _of_solids(drawn, view)
        flat = frame_boxes(drawn)
        lesions = track(flat)
        solids = track_boxes(flat, lesions)
        if view.array or view.resliced or view.axes[0] != 0:
            return _of_solids(solids, view)
        pieces = View.stored(scan.grid).to_voxels(flat.replace(item=lesions))
        return Place(view.to_frames(pieces), view.to_volume(solids.replace(item=np.arange(len(solids)))), True)

    return place


def _on_frames(mask: Scan, scan: Scan, view: View) -> NDArray[Any]:
    """The labels on the grid that the frames are cut from, or for a model's array on the scan's own."""
    require_placed(scan, mask)
    grid = view.grid if view.array else view.upright.grid
    onto = Grid(grid.shape, scan.placed.affine @ np.linalg.solve(scan.grid.affine, grid.affine), grid.oriented)
    labels = mask[(0,) * (mask.ndim - 3) + (...,)]
    return labels if mask.placed.matches(onto) else resample(labels, mask.placed, onto, "nearest", outside=0)


def _of_mask(inside: NDArray[np.bool_], view: View) -> Place:
    solids = mask_boxes(labels := inside.view(np.uint8)).replace(label=None)
    if view.array:
        return _of_solids(solids, view)
    boxes, lesions = mask_tracks(labels, view.upright)
    solids = view.upright.to_volume(solids.replace(item=np.arange(len(solids))))
    return Place(boxes.replace(item=lesions, label=None), solids, True)


def _of_solids(solids: Boxes, view: View) -> Place:
    solids = Boxes(solids.corners.reshape(-1, 6), np.arange(len(solids)))
    return Place(view.to_frames(solids), view.to_volume(solids), False)
