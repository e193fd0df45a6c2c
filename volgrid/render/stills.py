"""One frame at a time, for a page that waits for it."""

import io

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.render.masks import PALETTE


def only_frame(view: View, at: int) -> View:
    """The view of one of its frames, counted from 0."""
    return view.replace(slices=view.slices[at : at + 1])


def quick_png(frame: NDArray[np.uint8]) -> bytes:
    """In a third of Pillow's time, which tries every filter on every row."""
    from imagecodecs import PNG, png_encode

    return bytes(png_encode(frame, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB))


def overlay_png(codes: NDArray[np.uint8], palette: NDArray[np.uint8] = PALETTE) -> bytes:
    """One frame of a `mask_overlay`, or of other codes in their own RGBA `palette`, with its transparency."""
    from PIL import Image

    image, buffer = Image.fromarray(codes), io.BytesIO()
    image.putpalette(palette.tobytes(), "RGBA")
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
