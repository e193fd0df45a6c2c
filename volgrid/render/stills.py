"""One frame at a time, for a page that waits for it. Only an oblique plane needs a compiled kernel."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.render.cpu import draw_layer
from volgrid.render.layers import read_layers
from volgrid.render.masks import PALETTE


def only_frame(view: View, at: int) -> View:
    """The view of one of its frames, counted from 0."""
    return view.replace(slices=view.slices[at : at + 1])


def still(scan: Any, view: View, volume: int = 0) -> NDArray[np.uint8]:
    """`frames(scan, view)[0]` to within one grey level, for a view of one frame."""
    layers = [draw_layer(layer, view, _draw)[0] for layer in read_layers(scan, view, volume)]
    return layers[0] if len(layers) == 1 else np.stack(layers, axis=-1)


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


def _draw(planes: NDArray[Any], levels: NDArray[np.float32], rows: Any, columns: Any, out: NDArray[np.uint8]) -> None:
    """`volgrid_kernels.draw.draw` in NumPy."""
    for plane, (low, gain), frame in zip(planes, levels, out, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            grey = np.fmin(np.fmax((plane.astype(np.float32) - low) * gain, 0), 255)
        for axis, (index, weight) in ((1, columns), (0, rows)):
            taps = [(grey.take(at, axis), share) for at, share in zip(index, weight, strict=True) if share.any()]
            grey = sum(voxels * np.expand_dims(share, 1 - axis) for voxels, share in taps)
        frame[:] = grey + 0.5
