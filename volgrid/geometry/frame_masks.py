"""Masks that were drawn on frames, put back on the slices that the frames show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid_kernels.arrays import to_numpy


def checked_masks(masks: Any, volume_size: tuple[int, int, int]) -> NDArray[Any]:
    """As (frame, height, width), for that (width, height, frames). The mask of a single frame needs no frame axis."""
    width, height, count = volume_size
    pixels = _stacked(masks) if isinstance(masks, list | tuple) else to_numpy(masks)
    if pixels.ndim == 2 and count == 1:
        pixels = pixels[None]
    if pixels.shape != (count, height, width) or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"The masks are {pixels.dtype} of shape {pixels.shape}. Give numbers as (frame, height, width), at the "
            f"size of the frames that were shown: {(count, height, width)}."
        )
    return pixels


def paint_slices(slices: NDArray[Any], masks: NDArray[Any], spans: NDArray[np.int64]) -> None:
    """Stretches each mask over the whole of a slice, and writes it to the `slices` of its span."""
    rows = _pixels_under(slices.shape[1], masks.shape[1])
    columns = _pixels_under(slices.shape[2], masks.shape[2])
    for mask, (first, stop) in zip(masks, spans.tolist(), strict=True):
        stretched = mask[np.ix_(rows, columns)]
        np.copyto(slices[first:stop], stretched, where=stretched != 0)  # slabs may overlap


def _stacked(masks: Sequence[Any]) -> NDArray[Any]:
    """From a list with a mask for each frame."""
    frames = [to_numpy(mask) for mask in masks]
    shapes = {frame.shape for frame in frames}
    if len(shapes) > 1:
        raise InputError(f"The frames' masks have the shapes {sorted(shapes)}. Give each the size of its frame.")
    return np.array(frames)


def _pixels_under(voxels: int, pixels: int) -> NDArray[np.int64]:
    """The pixel under the centre of each of so many voxels, which were shown as so many pixels."""
    return (2 * np.arange(voxels) + 1) * pixels // (2 * voxels)
