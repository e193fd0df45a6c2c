"""The boxes of an item, in its own voxels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.data.cases import CaseLesions, DrawnBoxes
from volgrid.geometry import Boxes
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.parts import parts_of
from volgrid.geometry.sides import other_side
from volgrid.geometry.warp import Warp
from volgrid.store.summaries import MAX_COMPONENTS

NO_BOXES = Boxes(np.empty((0, 6)), label=np.empty(0, object))


def drawn_boxes(drawn: DrawnBoxes, warp: Warp) -> Boxes:
    """`warp` leads from the item to the session's grid."""
    return _warped(drawn.boxes, warp.then(drawn.from_grid))


def may_show(lesions: CaseLesions, warp: Warp) -> bool:
    """False if no part of the mask can be in the item, which saves reading it."""
    assert lesions.mask is not None
    if lesions.mask.coarse or not lesions.lists_all:
        return True
    start, end = warp.then(lesions.mask.from_grid).bounds(lesions.mask.array.shape[-3:])
    corners = np.array(lesions.rows).reshape(-1, 8)
    return bool(((corners[:, 2::-1] < end) & (corners[:, 5:2:-1] > start)).all(axis=1).any())


def outline_boxes(labels: NDArray[Any], names: Mapping[int, str]) -> Boxes:
    """Round the parts of those labels, largest first. On one slice they are its 8-connected pieces."""
    rows = parts_of(labels).table()
    rows = rows[[value in names for value in rows[:, 6].tolist()]]
    if not len(rows):
        return NO_BOXES
    rows = rows[np.argsort(-rows[:, 7], kind="stable")[:MAX_COMPONENTS]]
    return Boxes(rows[:, :6], label=[names[value] for value in rows[:, 6].tolist()])


def mirrored_boxes(boxes: Boxes) -> Boxes:
    """With the labels that they have in a mirror."""
    return (
        boxes.replace(label=np.array(list(map(other_side, np.asarray(boxes.label))), object)) if len(boxes) else boxes
    )


def _warped(boxes: Boxes, warp: Warp) -> Boxes:
    """Each becomes the box round the ellipsoid inside it, which rotation cannot inflate as it would the corners.

    A box round a cube's rotated corners would grow by up to 73% on a side. A lesion that fills its box's corners can
    stick out of the result.
    """
    if not len(boxes):
        return boxes
    inverse = np.linalg.inv(warp.matrix)
    if warp.is_crop:
        return moved_boxes(boxes, inverse, warp.shape)
    near, far = boxes.corners[:, 2::-1] - 0.5, boxes.corners[:, :2:-1] - 0.5
    radii = (far - near)[:, None] / 2
    slopes = inverse[:3, :3] * radii  # (box, axis of the item, axis of the scan)
    farthest = radii * slopes / np.maximum(np.linalg.norm(slopes, axis=2, keepdims=True), 1e-300)
    poles = (near + far)[:, None] / 2 + np.concatenate([farthest, -farthest], axis=1)
    edges = warp.backward(poles.reshape(-1, 3)).reshape(-1, 6, 3)[..., ::-1] + 0.5
    return moved_boxes(boxes.replace(corners=np.hstack([edges.min(axis=1), edges.max(axis=1)])), np.eye(4), warp.shape)
