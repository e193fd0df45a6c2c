"""A mask that a callable gave as its answer: the boxes that are scored, and the form in which it is kept."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.geometry.frame_masks import checked_masks
from volgrid_kernels.arrays import is_tensor


class MaskAnswer(NamedTuple):
    """`masks` are (frame, height, width), on the frames of `view`. `key` is its scan, if that is in a store."""

    item_id: str
    key: str | None
    view: View
    masks: NDArray[Any]


def are_masks(answer: object) -> bool:
    """An array or a tensor, or a list of them."""
    parts = answer if isinstance(answer, list | tuple) and len(answer) else [answer]
    return all(isinstance(part, np.ndarray) or is_tensor(part) for part in parts)


def checked_labels(answer: Any, volume_size: tuple[int, int, int]) -> NDArray[Any]:
    """Booleans or whole numbers, as (frame, height, width)."""
    masks = checked_masks(answer, volume_size)
    if masks.dtype.kind != "f":
        return masks
    if not np.isin(masks, (0, 1)).all():
        raise InputError("A mask holds booleans or integers, and this one has scores. Threshold it first: mask > 0.5.")
    return masks.astype(bool)


def boxes_round(masks: NDArray[Any], ndim: int) -> Boxes:
    """A 2D box round each piece on each frame, or a 3D box round each connected part."""
    from volgrid.metrics.masks.boxes import mask_boxes, mask_tracks

    if ndim == 3:
        return mask_boxes(masks).replace(label=None)
    pieces, _ = mask_tracks(masks)
    return pieces.replace(label=None)


def packed(masks: NDArray[Any]) -> bytes:
    """As a compressed .npz file."""
    file = io.BytesIO()
    np.savez_compressed(file, masks=masks)
    return file.getvalue()


def unpacked(data: bytes, view: View) -> NDArray[Any]:
    """At the size of the view's frames, which some dialects are sent in the middle of a square."""
    masks = np.load(io.BytesIO(data), allow_pickle=False)["masks"]
    width, height = view.size
    top = (masks.shape[1] - height) // 2
    left = (masks.shape[2] - width) // 2
    return masks[:, top : top + height, left : left + width]
