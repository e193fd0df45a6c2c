"""How a model's numbers relate to pixels."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Resize:
    """Qwen's rule for the size at which it sees an image: multiples of `factor`, with an area between the limits."""

    factor: int = 28
    min_pixels: int = 3_136
    max_pixels: int = 12_845_056

    def __call__(self, width: float, height: float) -> tuple[int, int]:
        if max(width, height) > 200 * min(width, height):
            raise InputError(f"Qwen refuses a {width:g}×{height:g} image, whose sides differ over 200 times. Pad it.")
        wide, high = (max(1, round(side / self.factor)) for side in (width, height))
        if wide * high * self.factor**2 > self.max_pixels:
            shrink = math.sqrt(width * height / self.max_pixels)
            wide, high = (max(1, math.floor(side / shrink / self.factor)) for side in (width, height))
        elif wide * high * self.factor**2 < self.min_pixels:
            grow = math.sqrt(self.min_pixels / (width * height))
            wide, high = (math.ceil(side * grow / self.factor) for side in (width, height))
        return wide * self.factor, high * self.factor


@dataclass(frozen=True, slots=True)
class Scale:
    """`span` units cover the image, or with `padded` the square that it is centred in. With `resize` the units are
    pixels of the resized image, and with neither they are the image's own pixels.

    `centred` means that a number names a bin, and stands for its middle. Writing uses `written_span` where the
    makers write with another span than they read. With `inclusive`, the numbers name a box's first and last voxel.
    """

    span: float | None = None
    padded: bool = False
    resize: Resize | None = None
    centred: bool = False
    written_span: float | None = None
    rounding: Literal["nearest", "down"] = "nearest"
    decimals: int = 0
    inclusive: bool = False

    @property
    def needs_size(self) -> bool:
        return self.span is not None or self.resize is not None

    def sent_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which a frame must reach the model, for its numbers to mean what they are read as."""
        return (max(size), max(size)) if self.padded else size

    def to_pixels(self, corners: Floats, sizes: Floats, counts: NDArray[np.int64]) -> Floats:
        """(n, 4 or 6) corners from images of (k, 2 or 3) sizes, `counts` of them from each."""
        if not self.needs_size:
            return corners
        units, pixels, margin = (np.repeat(np.tile(part, 2), counts, axis=0) for part in self._terms(sizes, self.span))
        placed = (corners + 0.5 * self.centred) * pixels / units - margin
        return np.rint(placed) + np.repeat([0, 1], sizes.shape[1]) if self.inclusive else placed

    def from_pixels(self, corners: Floats, size: Floats) -> Floats:
        """Corners in an image of `size`, as the numbers that the model would write."""
        if self.inclusive:
            first, stop = np.split(np.rint(corners), 2, axis=1)
            corners = np.clip(np.hstack([first, np.maximum(stop - 1, first)]), 0, np.tile(size, 2) - 1)
        if self.needs_size:
            units, pixels, margin = (
                np.tile(part, 2) for part in self._terms(size[None], self.written_span or self.span)
            )
            corners = np.clip((corners + margin) * units / pixels, 0, units - self.centred)
        return np.floor(corners + 1e-9) if self.rounding == "down" else np.round(corners, self.decimals)

    def _terms(self, sizes: Floats, span: float | None) -> tuple[Floats, Floats, Floats]:
        """Per image and axis: so many units cover so many pixels, starting so far before the image."""
        pixels = np.broadcast_to(sizes.max(axis=1, keepdims=True), sizes.shape) if self.padded else sizes
        if self.resize is None:
            units = np.full(sizes.shape, span, np.float64)
        else:
            distinct, which = np.unique(np.nan_to_num(sizes, nan=1), axis=0, return_inverse=True)
            units = np.array([self.resize(*size) for size in distinct.tolist()], np.float64).reshape(-1, 2)[which]
        return units, pixels, (pixels - sizes) // 2
