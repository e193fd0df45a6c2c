"""Outlines of boxes. Every renderer paints the same list of pixels."""

import zlib

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, box_mapping
from volgrid.geometry.ids import factorize

Colour = tuple[int, int, int]

# After Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = np.array(
    [(240, 228, 66), (86, 180, 233), (230, 159, 0), (0, 158, 115), (204, 121, 167), (213, 94, 0)], np.uint8
)
_PIXELS_PER_STROKE = 300


def draw_boxes(frames: NDArray[np.uint8], boxes: Boxes, colour: Colour | None = None) -> NDArray[np.uint8]:
    """An RGB copy of grey or RGB frames, with 2D boxes outlined in `colour`, or in one that their label picks."""
    if frames.shape[3:] not in ((), (3,)) or frames.ndim < 3:
        raise InputError(f"Frames have the shape (n, height, width) or (n, height, width, 3), not {frames.shape}.")
    painted = np.stack([frames] * 3, axis=-1) if frames.ndim == 3 else frames.copy()
    pixels, colours = outlines(boxes, len(frames), (frames.shape[2], frames.shape[1]))
    painted[tuple(pixels)] = colours if colour is None else colour
    return painted


def outlines(boxes: Boxes, count: int, size: tuple[int, int]) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The distinct (frame index, y, x) to paint as (3, n), and their colours. Of two boxes, the later is on top.

    An outline takes the box's outermost pixels, and on large frames thickens outwards.
    """
    if len(boxes) and boxes.ndim != 2:
        raise InputError("Outlines are drawn from 2D boxes in pixels. Convert these with view.to_frames.")
    frame = np.maximum(boxes.frame, 1) if count == 1 else boxes.frame
    if (stray := np.flatnonzero((frame < 1) | (frame > count))).size:
        raise InputError(f"Box {stray[0]} has frame {frame[stray[0]]}, not one of 1 to {count}. Leave such boxes out.")
    boxes = boxes.replace(corners=boxes.corners.reshape(-1, 4), frame=frame)
    boxes = boxes[~boxes.outside(size)].clip(size)[::-1]
    stroke = max(min(size) // _PIXELS_PER_STROKE, 1)
    low = np.minimum(np.floor(boxes.corners[:, :2] + 1e-6), np.subtract(size, 1))
    high = np.maximum(np.ceil(boxes.corners[:, 2:] - 1e-6), low + 1)
    (x1, y1), (x2, y2) = (low - stroke + 1).T, (high + stroke - 1).T
    bars = np.array(
        [(x1, y1, x2, y1 + stroke), (x1, y2 - stroke, x2, y2), (x1, y1, x1 + stroke, y2), (x2 - stroke, y1, x2, y2)]
    )
    bars = np.clip(bars.transpose(2, 0, 1).reshape(-1, 4), 0, np.tile(size, 2))
    bar, y = box_mapping.expand(bars[:, 1], bars[:, 3])
    row, x = box_mapping.expand(bars[bar, 0], bars[bar, 2])
    owner = bar[row] // 4
    pixels = np.stack([boxes.frame[owner] - 1, y[row], x])
    _, first = np.unique(np.ravel_multi_index(tuple(pixels), (count, *size[::-1])), return_index=True)
    return pixels[:, first].astype(np.int32), _colours(boxes)[owner[first]]


def _colours(boxes: Boxes) -> NDArray[np.uint8]:
    """A label has the same colour in every picture."""
    if boxes.label is None or not len(boxes):
        return COLOURS[np.zeros(len(boxes), int)]
    labels, (codes,) = factorize(boxes.label)
    return COLOURS[[zlib.crc32(str(label).encode()) % len(COLOURS) for label in labels]][codes]
