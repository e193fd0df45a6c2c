"""Boxes from one array's voxels to another's."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.boxes import Boxes

_VERTICES = list(product((2, 5), (1, 4), (0, 3)))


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
