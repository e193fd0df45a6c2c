"""Where a scan's findings lie on the frames of a view.

The scanner's midline, x = 0, is taken as the patient's if it lies within a tenth of the scan's width, and within 20 mm,
of the scan's middle. A finding that may cross the midline, a single sagittal image and a scan with no known midline get
a position in the image, in place of the patient's side.

Boxes that were drawn on slices keep their outlines in that plane. In any other, each lesion is one 3D box. The single
images that a 3D box crosses are not asked about.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from volgrid.geometry import Boxes, View
from volgrid.geometry.tracking import frame_boxes, lesion_boxes
from volgrid.lesions.outlines import drawn_lesions, mask_pieces
from volgrid.store import Finding, MaskLabel, Scan, SliceBoxes, Store


class FindingOnFrames(NamedTuple):
    """One finding. Each box's `item` says which of its lesions it is of, and `solids` has a row for each lesion."""

    boxes: Boxes
    """2D, on the frames."""
    solids: Boxes
    """3D, in the view's pixels and frames."""
    outlined: bool
    """If not, `boxes` are only cuts through the solids, and do not fit what a frame shows."""


def placer(store: Store, scan: Scan, view: View) -> Callable[[Finding], FindingOnFrames]:
    """Places the scan's findings, and reads each mask once."""
    pieces: dict[str, Boxes] = {}

    def place(finding: Finding) -> FindingOnFrames:
        if isinstance(where := finding.place, MaskLabel):
            if where.key not in pieces:
                pieces[where.key] = view_pieces(store[where.key], scan, view)
            return pieces_on_frames(pieces[where.key][pieces[where.key].label == where.value], view)
        assert where is not None
        drawn = Boxes(np.unique(np.atleast_2d(where.corners), axis=0))
        if not isinstance(where, SliceBoxes):
            return _of_solids(drawn_lesions(drawn, np.zeros(len(drawn), bool), 0), view)
        drawn = View.stored(scan.grid).to_voxels(frame_boxes(drawn))  # a box for each slice of a thick one
        drawn = drawn_lesions(drawn, np.ones(len(drawn), bool), 0)
        if view.array or view.resliced or view.axes[0] != 0:
            return _of_solids(lesion_boxes(drawn), view)
        return _of_pieces(drawn, view)

    return place


def view_pieces(mask: Scan, scan: Scan, view: View) -> Boxes:
    """`mask_pieces` on the slices that a view of the scan shows."""
    grid = view.grid if view.array else view.upright.grid  # a model's array is not cut into frames
    return mask_pieces(mask, scan, grid, view.axes[0])


def pieces_on_frames(pieces: Boxes, view: View) -> FindingOnFrames:
    """Some of `view_pieces`, as one finding."""
    own = _renumbered(pieces)
    return _of_solids(lesion_boxes(own), view) if view.array else _of_pieces(own, view.upright)


def _renumbered(pieces: Boxes) -> Boxes:
    return Boxes(pieces.corners, np.unique(np.asarray(pieces.item), return_inverse=True)[1])


def _of_pieces(pieces: Boxes, view: View) -> FindingOnFrames:
    return FindingOnFrames(view.to_frames(pieces), view.to_volume(lesion_boxes(pieces)), True)


def _of_solids(solids: Boxes, view: View) -> FindingOnFrames:
    solids = Boxes(solids.corners.reshape(-1, 6), np.arange(len(solids)))
    return FindingOnFrames(view.to_frames(solids), view.to_volume(solids), False)
