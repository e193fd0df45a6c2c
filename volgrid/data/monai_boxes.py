"""Keeps boxes on their voxels through MONAI's spatial transforms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from volgrid.data import batching, meta_tensors  # noqa: F401 - importing them teaches torch to collate these items
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.moving import moved_boxes
from volgrid.geometry.orders import to_monai


class FollowBoxesd:
    """Put this after the spatial transforms. It moves "boxes" to the array of "image" as that now is.

    The move is read off the `MetaTensor`'s affine, so it is right for every transform that keeps that true: crop, pad,
    flip, orientation, rotation, zoom, spacing and resize, but no elastic one. The boxes start from the item's "affine",
    which is then updated; in an item without one, from the voxels of the file or scan that was loaded. In the result x
    runs along the image's last axis. With `standard`, "box" also has the corners in MONAI's standard mode.
    """

    def __init__(self, boxes: str = "boxes", image: str = "image", *, standard: bool = False) -> None:
        self._boxes, self._image, self._standard = boxes, image, standard

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        image, boxes = item[self._image], item[self._boxes]
        if not hasattr(image, "affine") or image.ndim != 4:
            raise InputError(
                f"{self._image!r} must be a MetaTensor with a channel axis and three others. Pass meta_tensor=True to "
                "the dataset, or ensure_channel_first=True to LoadImaged."
            )
        if not isinstance(boxes, Boxes) or (len(boxes) and boxes.ndim != 3):
            raise InputError(f"{self._boxes!r} must be volgrid.Boxes with six corners, such as a scan's .boxes.")
        if "affine" in item:
            before = np.asarray(item["affine"])
        else:
            before = np.asarray(image.meta["original_affine"])[:, [2, 1, 0, 3]]
        now = np.array(image.peek_pending_affine().numpy(), np.float64)
        moved = moved_boxes(boxes, np.linalg.inv(now) @ before, tuple(image.peek_pending_shape()))
        result = {**item, self._boxes: moved, "affine": torch.from_numpy(now)}
        if self._standard:
            result["box"] = torch.tensor(to_monai(moved, axes="zyx"), dtype=torch.float32)
        return result
