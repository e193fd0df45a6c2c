"""PNG, JPEG and TIFF pictures, alone or as the slices of one scan. They have no orientation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from volgrid.errors import InputError
from volgrid.formats.scans.units import millimetres_per
from volgrid.formats.scans.volume import ColourChannel, Volume, check_size, reading
from volgrid.geometry import Grid

_EXIF_ORIENTATION = 0x0112


class _PictureFile(NamedTuple):
    """`pixels` are (channel, page, row, column). A `turned` picture asks viewers to turn it.

    `fourth_axis` is tifffile's letter for the first axis of `pixels`: S for colour, C for channels and T for time.
    """

    pixels: NDArray[Any]
    format: str
    turned: bool = False
    fourth_axis: str = "S"
    spacing_mm: tuple[float, ...] | None = None


def read_pictures(paths: Sequence[Path], channel: ColourChannel | None, *, mask: bool) -> Volume:
    """The slices are in the order of `paths`. Grey that was saved as colour becomes one channel."""
    pictures = list[_PictureFile]()
    for path in paths:
        with reading(path):
            picture = _read_tiff(path, mask) if path.suffix.lower().startswith(".tif") else _read_plain(path, mask)
        picture = picture._replace(pixels=_chosen_channels(path, picture.pixels, channel))
        if pictures:
            _require_alike(paths[0], pictures[0], path, picture)
        else:
            check_size(path, (len(paths), *picture.pixels.shape), picture.pixels.itemsize)
        pictures.append(picture)

    channels = max(len(one.pixels) for one in pictures)
    voxels = np.concatenate([np.broadcast_to(one.pixels, (channels, *one.pixels.shape[1:])) for one in pictures], 1)
    first = pictures[0]
    grid = Grid.unoriented(voxels.shape[1:], first.spacing_mm if len(paths) == 1 else None)
    notes = []
    if any(one.turned for one in pictures):
        notes.append("its EXIF tag asks viewers to turn it; the pixels are stored as they lie in the file")
    rgb = channels == 3 and voxels.dtype == np.uint8 and first.fourth_axis == "S"
    timed = channels > 1 and first.fourth_axis == "T"
    return Volume(voxels[0] if channels == 1 else voxels, grid, first.format, rgb=rgb, timed=timed, notes=tuple(notes))


def _read_plain(path: Path, mask: bool) -> _PictureFile:
    """A mask with a palette keeps its indices, which are its labels."""
    with Image.open(path, formats=["PNG", "JPEG"]) as picture:
        check_size(path, picture.size, 4)
        plain = picture.mode in ("L", "I", "I;16") or (mask and picture.mode in ("P", "1"))
        pixels = np.asarray(picture if plain else picture.convert("RGB"))
        turned = picture.getexif().get(_EXIF_ORIENTATION, 1) != 1
        format_ = picture.format or "PNG"
    channels = pixels[None] if pixels.ndim == 2 else np.moveaxis(pixels, -1, 0)
    return _PictureFile(channels[:, None], format_, turned)


def _read_tiff(path: Path, mask: bool) -> _PictureFile:
    import imagecodecs
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if len(file.pages) == 1 and not file.is_imagej:  # ImageJ may describe only the first page of a stack
            check_size(path, page.shape, page.dtype.itemsize if page.dtype else 1)
            pixels, axes = imagecodecs.tiff_decode(path.read_bytes()).reshape(page.shape), page.axes  # 7 times as fast
        else:
            pixels, axes = _tiff_pages(path, file.series)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not mask:
            pixels, axes = (page.colormap[:, pixels] >> 8).astype(np.uint8), f"S{axes}"
        colours = 3 if page.photometric == tifffile.PHOTOMETRIC.RGB else None  # a fourth sample is opacity
        turned = page.tags.valueof("Orientation", 1) != 1
        spacing_mm = _tiff_spacing(path, file)
    fourth_axis = next((axis for axis in axes if axis in "SCT"), None)
    if fourth_axis:
        pixels = np.moveaxis(pixels, axes.index(fourth_axis), 0)[:colours]
    pixels = pixels.reshape(len(pixels) if fourth_axis else 1, -1, *pixels.shape[-2:])
    return _PictureFile(pixels, "TIFF", turned, fourth_axis or "S", spacing_mm)


def _tiff_pages(path: Path, series: Sequence[Any]) -> tuple[NDArray[Any], str]:
    """The pixels of a file of several pages, and tifffile's letters for their axes."""
    first = series[0]
    check_size(path, (len(series), *first.shape), first.dtype.itemsize)
    axes = first.axes
    if len(series) > 1:  # pages that were written one by one
        axes = f"Z{axes}"
    elif axes == "CYX" and first.kind == "imagej":  # tifffile calls the pages of a plain stack so
        axes = "ZYX"
    depths = [axis for axis in axes if axis in "ZIQ"]  # depth, a plain run of pages, and an unknown axis
    others = [axis for axis in axes if axis not in "ZIQYX"]
    are_alike = all((one.shape, one.dtype) == (first.shape, first.dtype) for one in series)
    if not are_alike or len(depths) > 1 or others not in ([], ["S"], ["C"], ["T"]):
        raise InputError(f"{path}: it is not one stack of slices (its axes are {axes}). Save it as NIfTI.")
    return np.stack([one.asarray() for one in series]) if len(series) > 1 else first.asarray(), axes


def _tiff_spacing(path: Path, file: Any) -> tuple[float, ...] | None:
    """As (slice, row, column), where ImageJ or OME states all three. A TIFF's own resolution is a printer's."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        stated = {} if pixels is None else pixels.attrib
        steps = [stated.get(f"PhysicalSize{axis}") for axis in "ZYX"]
        units = [stated.get(f"PhysicalSize{axis}Unit", "um") for axis in "ZYX"]
    elif file.is_imagej:
        stated, (across, down) = file.imagej_metadata, file.pages.first.resolution
        steps = [stated.get("spacing"), down and 1 / down, across and 1 / across]
        units = [stated.get(f"{axis}unit") or stated.get("unit", "") for axis in "zyx"]
    else:
        return None
    if not all(steps):
        return None
    factors = [millimetres_per(unit, path) for unit in units]
    if None in factors:
        return None
    return tuple(np.multiply(np.array(steps, np.float64), np.array(factors, np.float64)).tolist())


def _chosen_channels(path: Path, pixels: NDArray[Any], channel: ColourChannel | None) -> NDArray[Any]:
    if channel and len(pixels) == channel.of:
        return pixels[channel.number, None].copy()  # a view would keep the other channels in memory
    if len(pixels) > 1 and (pixels == pixels[:1]).all():
        pixels = pixels[:1].copy()
    is_blank = len(pixels) == 1 and not pixels.any()  # some programs save an empty colour slice as grey
    if channel and len(pixels) != channel.of and not is_blank:
        raise InputError(f"{path}: it has {len(pixels)} channels, and --channels names {channel.of}. Name each once.")
    return pixels


def _require_alike(first_path: Path, first: _PictureFile, path: Path, picture: _PictureFile) -> None:
    def described(pixels: NDArray[Any]) -> str:
        return f"{pixels.shape[3]}×{pixels.shape[2]} {pixels.dtype}" + (
            " in several pages" if pixels.shape[1] > 1 else ""
        )

    if described(first.pixels) != described(picture.pixels) or picture.pixels.shape[1] > 1:
        raise InputError(
            f"{path}: it is {described(picture.pixels)} and {first_path.name} is {described(first.pixels)}, so they "
            "are not slices of one scan. If each is a scan of its own, give --separate-pictures."
        )
