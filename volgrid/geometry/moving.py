"""Boxes from one array's voxels to another's."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import sections
from volgrid.geometry.boxes import Boxes

_VERTICES = list(product((2, 5), (1, 4), (0, 3)))
_PARALLEL = 1e-3  # the most that a step may stray onto another axis, as a share of it


def moved_boxes(boxes: Boxes, index_to_index: NDArray[np.floating], shape: Sequence[int]) -> Boxes:
    """The least box around each moved one, cut to an array of `shape` or dropped if outside it.

    Edges are (x, y, z) and indices are (slice, row, column), half a voxel apart.
    """
    if not len(boxes):
        return boxes
    indices = boxes.corners[:, _VERTICES] - 0.5
    edges = (indices @ index_to_index[:3, :3].T + index_to_index[:3, 3] + 0.5)[..., ::-1].round(9)
    placed = boxes.replace(corners=np.hstack([edges.min(axis=1), edges.max(axis=1)]))
    return placed[~placed.outside(shape[::-1])].clip(shape[::-1])


def on_slices(boxes: Boxes, axis: int) -> Boxes:
    """Each slice along that array axis gets the boxes that hold its middle."""
    ends = [2 - axis, 5 - axis]
    first, stop = np.ceil(boxes.corners[:, ends] - 0.5).T
    rows, slices = sections.expand(first, stop)
    corners = boxes.corners[rows]
    corners[:, ends] = np.column_stack([slices, slices + 1])
    return boxes[rows].replace(corners=corners)


def parallel_axis(index_to_index: NDArray[np.floating], axis: int) -> int | None:
    """The other array's axis that runs along this one's. None if the arrays are tilted to each other."""
    steps = np.abs(index_to_index[:3, :3])
    is_tilted = ((steps > _PARALLEL * steps.max(axis=0)).sum(axis=0) > 1).any()
    return None if is_tilted else int(steps[:, axis].argmax())
