"""The one call from a scan to an array of frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.render.batches import tensors
from volgrid.render.layers import read_layers
from volgrid.render.overlay import draw_boxes


def frames(
    scan: Any,
    view: View,
    *,
    boxes: Boxes | None = None,
    device: Any = None,
    volume: int = 0,
    mask: Any = None,
    predicted: Any = None,
) -> NDArray[np.uint8]:
    """The view's frames as (frames, height, width), with a last axis of 3 if they are in colour.

    `scan` is a stored scan or a (slice, row, column) array, or a list of three for red, green and blue. `boxes` to
    outline are 3D in voxels, or 2D in the frames' pixels. `volume` picks along a fourth axis. With a torch
    `device` other than the CPU the work is done there, and the frames are brought back. A `mask` on the scan's
    grid is drawn with a colour for each label or, given a `predicted` one too, as that one's reference.
    """
    if mask is None and predicted is not None:
        raise InputError("A prediction is drawn against its reference. Give that as the mask (--mask).")
    if mask is not None:
        from volgrid.render.masks import draw_overlay, mask_overlay

        codes = mask_overlay(view, mask, predicted, volume)
        pictures = draw_overlay(frames(scan, view, device=device, volume=volume), codes)
    elif device is not None and str(device) != "cpu":
        drawn = tensors([(scan, view, boxes)], device, volume=volume)
        return (drawn[:, 0] if drawn.shape[1] == 1 else drawn.permute(0, 2, 3, 1)).contiguous().numpy(force=True)
    else:
        from volgrid.render.cpu import draw_layer

        layers = [draw_layer(layer, view) for layer in read_layers(scan, view, volume)]
        pictures = layers[0] if len(layers) == 1 else np.stack(layers, axis=-1)
    return pictures if boxes is None else draw_boxes(pictures, view.to_frames(boxes) if boxes.ndim == 3 else boxes)
