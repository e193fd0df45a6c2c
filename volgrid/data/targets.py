"""A batch's boxes in the forms that detectors train on."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.ids import same_label
from volgrid.geometry.orders import to_monai
from volgrid.geometry.tracking import lesion_boxes

KEY = "box_labels"
"""An item's key for the recipe's labels. It holds text, which every kind of collation hands on."""

DetectorForm = Literal["torchvision", "monai"]
FIRST_LABEL = {"torchvision": 1, "monai": 0}  # torchvision keeps 0 for the background

_TOUCHING = 1e-6


def described_labels(names: Sequence[str], drawn_on_slices: bool) -> str:
    """What an item has under `KEY`."""
    return json.dumps([list(names), drawn_on_slices])


def detection_targets(batch: Mapping[str, Any], form: DetectorForm = "torchvision") -> list[dict[str, torch.Tensor]]:
    """For each item of a batch, its "boxes" and "labels" as torchvision's or MONAI's detectors take them.

    A label's number is its place in the recipe's `box_labels`: from 1 for torchvision, and from 0 for MONAI. The
    tensors are on the device of the batch's "image".
    """
    if form not in FIRST_LABEL:
        raise InputError(f'The form of the targets is "torchvision" or "monai", not {form!r}.')
    boxes, images = _checked(batch)
    ndim = images.ndim - 2
    if form == "torchvision" and ndim != 2:
        raise InputError(
            "torchvision's detectors are 2D, and these items are 3D. Give the recipe a size of (rows, columns), or ask "
            'for detection_targets(batch, "monai").'
        )
    boxes = boxes[(boxes.extents.reshape(-1, 3).astype(np.float32) > 1e-3).all(axis=1)]  # detectors refuse flat boxes
    all_corners, all_labels = boxes.corners.reshape(-1, 6), np.ravel(np.asarray(boxes.label))
    targets = []
    for at, description in enumerate(batch[KEY]):
        numbers, drawn_on_slices = _read_description(description)
        rows = np.flatnonzero(boxes.item == at)
        corners, labels = all_corners[rows], all_labels[rows]
        if ndim == 3 and drawn_on_slices and len(rows):
            lesions = _as_lesions(boxes[rows])
            corners, labels = lesions.corners, np.asarray(lesions.label)
        places = [_number(label, numbers, batch["key"][at]) + FIRST_LABEL[form] for label in labels]
        corners = corners[:, [0, 1, 3, 4]] if ndim == 2 else corners
        if form == "monai":
            corners = to_monai(Boxes(corners), axes="zyx"[-ndim:])
        targets.append(
            {
                "boxes": torch.tensor(corners, dtype=torch.float32, device=images.device),
                "labels": torch.tensor(places, dtype=torch.int64, device=images.device),
            }
        )
    return targets


def _checked(batch: Mapping[str, Any]) -> tuple[Boxes, torch.Tensor]:
    boxes, images = batch.get("boxes"), batch.get("image")
    is_batch = isinstance(boxes, Boxes) and boxes.item is not None and isinstance(images, torch.Tensor)
    if not is_batch or images is None or images.ndim not in (4, 5):
        raise InputError("detection_targets takes a batch that a DataLoader made of a PatchDataset or a VolumeDataset.")
    unreviewed = [key for key, reviewed in zip(batch["key"], batch["reviewed"], strict=True) if not reviewed]
    if unreviewed or KEY not in batch:
        raise InputError(
            f"{(unreviewed or batch['key'])[0]} has no boxes to learn from, so a detector would be taught that it is "
            'healthy. Give the dataset boxes="NAME", with the name of a mask, of an annotated scan or of a box set.'
        )
    assert boxes is not None
    return boxes, images


@lru_cache(16)
def _read_description(description: str) -> tuple[dict[str, int], bool]:
    names, drawn_on_slices = json.loads(description)
    return {same_label(name): number for number, name in enumerate(names)}, drawn_on_slices


def _number(label: str, numbers: Mapping[str, int], key: str) -> int:
    if (number := numbers.get(same_label(label))) is None:
        raise InputError(
            f"{key} has a box labelled {label!r}, and the recipe's box_labels are {list(numbers)}. Fit the recipe with "
            "box_labels= and all the labels, or leave the subject out."
        )
    return number


def _as_lesions(boxes: Boxes) -> Boxes:
    """A 3D detector learns whole lesions, so boxes of one label that touch become one. Rotation may have tilted the
    slices that they were drawn on, so they cannot be linked slice by slice."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and most datasets never come here

    low, high, labels = boxes.corners[:, :3], boxes.corners[:, 3:], np.asarray(boxes.label)
    touching = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low) > -_TOUCHING).all(axis=2)
    _, lesions = connected_components(touching & (labels[:, None] == labels), directed=False)
    return lesion_boxes(boxes.replace(item=lesions))
