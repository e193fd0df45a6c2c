"""NIfTI-1 and NIfTI-2, single or paired, and Analyze 7.5, through nibabel."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.gzipped import gzip_blocks
from volgrid.formats.scans.nifti_placement import nifti_placement
from volgrid.formats.scans.volume import Trust, Volume, check_not_cut_off, check_size, checked_grid, unpacked
from volgrid.geometry import Grid

_BLOCK = 1 << 18  # bytes
_UNIT_S = {8: 1.0, 16: 1e-3, 24: 1e-6}  # by NIfTI's codes


def read_nifti(path: Path, trust: Trust | None = None) -> Volume:
    image = _loaded(path)
    header, shape = _unrepaired_header(image), image.shape
    is_nifti = isinstance(header, nib.Nifti1Header)
    placement = nifti_placement(path, header, trust) if is_nifti else None
    grid, notes = (placement.grid, placement.notes) if placement else _analyze_grid(path, image, header, trust)
    time_unit = int(header["xyzt_units"]) & 0x38 if is_nifti else 0
    time_step = float(header["pixdim"][4]) * _UNIT_S.get(time_unit, 1.0) if len(shape) > 3 else 0.0
    voxels, rgb = _voxels(path, image)
    return Volume(
        voxels,
        grid,
        "NIfTI-2" if isinstance(header, nib.Nifti2Header) else "NIfTI-1" if is_nifti else "Analyze",
        slope=1.0 if rgb else float(image.dataobj.slope),
        intercept=0.0 if rgb else float(image.dataobj.inter),
        file_shape=shape,
        time_step_s=time_step if 0 < time_step < math.inf else None,
        unit_mm=placement.unit_mm if placement else 1.0,
        rgb=rgb,
        timed=time_unit in _UNIT_S and time_step > 0 and len(shape) == 4,
        space=int(header["sform_code"] or header["qform_code"]) or None if is_nifti else None,
        names=_label_names(image.header) if is_nifti else {},
        forms=placement.forms if placement else None,
        notes=notes,
    )


def read_nifti_values(path: Path) -> Volume:
    """For a file whose header does not describe its axes. Its grid has only the shape."""
    image = _loaded(path)
    voxels, _ = _voxels(path, image)
    scale = float(image.dataobj.slope), float(image.dataobj.inter)
    return Volume(voxels, Grid.unoriented(voxels.shape[-3:]), "NIfTI-1", *scale, file_shape=image.shape)


def _loaded(path: Path) -> Any:
    image = nib.load(path)
    if not isinstance(image, nib.AnalyzeImage):
        raise InputError(f"{path}: this is a {type(image).__name__}, which is not a volume. Give a NIfTI volume.")
    check_size(path, image.shape, image.get_data_dtype().itemsize)
    return image


def _unrepaired_header(image: Any) -> Any:
    holder, kind = image.file_map.get("header") or image.file_map["image"], type(image.header)
    with holder.get_prepare_fileobj("rb") as file:
        return kind(file.read(kind.sizeof_hdr), check=False)


def _analyze_grid(path: Path, image: Any, header: Any, trust: Trust | None) -> tuple[Grid, tuple[str, ...]]:
    """Analyze does not record left and right. SPM keeps an affine in a .mat file beside it."""
    shape = (*image.shape, 1, 1)[2::-1]
    if trust == "spm" or _has_spm_affine(image):
        return checked_grid(path, shape, image.affine), ()
    steps = np.abs(header["pixdim"][3:0:-1]).astype(np.float64)
    steps[(np.array(shape) == 1) & ~(steps > 0)] = 1.0
    note = "Analyze records no orientation, so it has none; if it follows SPM's convention, give --trust spm"
    return Grid.unoriented(shape, steps if (steps > 0).all() else None), (note,)


def _has_spm_affine(image: Any) -> bool:
    """The variable `M` of older files is without the flip from left to right, which was a setting of the site."""
    if "mat" not in image.file_map or not Path(image.file_map["mat"].filename).is_file():
        return False
    from scipy.io import whosmat

    with image.file_map["mat"].get_prepare_fileobj("rb") as file:
        return any(name == "mat" for name, _, _ in whosmat(file))


def _voxels(path: Path, image: Any) -> tuple[NDArray[Any], bool]:
    """As (slice, row, column) with any further axes as one in front, and whether that one is colour."""
    shape, stored = image.shape, _stored(image)
    if rgb := stored.dtype.names is not None:
        if len(shape) > 3:
            raise InputError(f"{path}: colour with a fourth axis is not supported. Split it into 3D files.")
        stored = np.stack([stored[name] for name in stored.dtype.names or ()], axis=-1)
    spatial, extra = (*shape, 1, 1)[:3], stored.shape[len(shape) :] if rgb else shape[3:]
    return stored.reshape(spatial + ((math.prod(extra),) if extra else ()), order="F").T, rgb


def _stored(image: Any) -> NDArray[Any]:
    """Read a block at a time into its place, which holds no second copy."""
    proxy, data = image.dataobj, Path(image.file_map["image"].filename)
    size = check_size(data, proxy.shape, proxy.dtype.itemsize)
    if (suffix := data.suffix.lower()) != ".bz2":
        check_not_cut_off(data, proxy.offset + size, deflated=suffix == ".gz")
    content, place = np.empty(size, np.uint8), -proxy.offset
    for block in _blocks(data):  # to the end, since only that verifies a checksum
        voxels = np.frombuffer(block, np.uint8)[max(-place, 0) : max(size - place, 0)]
        content[max(place, 0) :][: len(voxels)] = voxels
        place += len(block)
    if place < size:
        raise EOFError(f"it has fewer than the {size:,} bytes of voxels that its header promises")
    return content.view(proxy.dtype).reshape(proxy.shape, order="F")


def _blocks(path: Path) -> Iterator[bytes]:
    if path.suffix.lower() == ".gz":
        yield from gzip_blocks(path, _BLOCK)
    else:
        with unpacked(path) as file:
            yield from iter(partial(file.read, _BLOCK), b"")


def _label_names(header: Any) -> dict[int, str]:
    """From a Caret label table, which TotalSegmentator and Connectome Workbench put in an extension."""
    for extension in header.extensions:
        if b"<LabelTable" in extension.content:
            with suppress(ElementTree.ParseError):  # the voxels are no worse for it
                labels = ElementTree.fromstring(extension.content.strip(b"\0 \r\n")).iter("Label")
                named = {label.get("Key", ""): (label.text or "").strip() for label in labels}
                return {int(key): name for key, name in named.items() if key.isdecimal() and int(key) and name}
    return {}
