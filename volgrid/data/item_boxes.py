"""The boxes of an item, in its own voxels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.data.cases import BoxSet
from volgrid.geometry import Boxes
from volgrid.geometry.labels import other_side
from volgrid.geometry.moving import moved_boxes
from volgrid.geometry.warp import Warp
from volgrid.store.summaries import mask_components
from volgrid.store.values import named


def annotation_boxes(sets: list[BoxSet], warp: Warp) -> Boxes:
    """`warp` leads from the item to the session's grid."""
    found = [_warped(one.boxes, warp.then(one.from_grid)) for one in sets]
    return found[0] if len(found) == 1 else Boxes.concatenate(found)


def outline_boxes(labels: NDArray[Any], names: Mapping[int, str]) -> Boxes:
    rows = np.array(mask_components(labels), np.int64).reshape(-1, 8)
    return Boxes(rows[:, :6], label=np.array(list(map(str, named(rows[:, 6], names))), object))


def mirrored_boxes(boxes: Boxes) -> Boxes:
    """With the labels that they have in a mirror."""
    return (
        boxes.replace(label=np.array(list(map(other_side, np.asarray(boxes.label))), object)) if len(boxes) else boxes
    )


def _warped(boxes: Boxes, warp: Warp) -> Boxes:
    """Each becomes the box round the ellipsoid inside it, which rotation cannot inflate as it would the corners."""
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
