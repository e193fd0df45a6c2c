"""PNG and JPEG pictures as scans of one slice, without an orientation."""

from pathlib import Path

import numpy as np
from PIL import Image

from volgrid.formats.scans.volume import Volume, check_size
from volgrid.geometry import Grid

_EXIF_ORIENTATION = 0x0112


def read_picture(path: Path, *, mask: bool) -> Volume:
    """Grey saved as colour becomes one channel. A mask with a palette keeps its indices, which are its labels."""
    with Image.open(path, formats=["PNG", "JPEG"]) as picture:
        check_size(path, picture.size, 4)
        plain = picture.mode in ("L", "I", "I;16") or (mask and picture.mode in ("P", "1"))
        pixels = np.asarray(picture if plain else picture.convert("RGB"))
        turned = picture.getexif().get(_EXIF_ORIENTATION, 1) != 1
        format_ = picture.format or "PNG"
    if pixels.ndim == 3:
        pixels = pixels[..., 0] if (pixels == pixels[..., :1]).all() else np.moveaxis(pixels, -1, 0)
    notes = ("its EXIF tag asks viewers to turn it; the pixels are stored as they lie in the file",) if turned else ()
    grid = Grid.unoriented((1, pixels.shape[-2], pixels.shape[-1]))
    return Volume(pixels[..., None, :, :], grid, format_, rgb=pixels.ndim == 3, notes=notes)
