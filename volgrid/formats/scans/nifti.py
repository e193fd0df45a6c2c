"""NIfTI-1 and NIfTI-2, single or paired, and Analyze 7.5, through nibabel."""

import math
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.volume import Volume, check_not_cut_off, check_size, checked_grid, unpacked
from volgrid.geometry.nifti_forms import NiftiForms

_UNIT_MM = {1: 1000.0, 3: 0.001}  # by NIfTI's codes; anything else is taken as mm
_BLOCK = 1 << 18  # bytes
_UNIT_S = {16: 1e-3, 24: 1e-6}


def read_nifti(path: Path) -> Volume:
    image: Any = nib.load(path)
    if not isinstance(image, nib.AnalyzeImage):
        raise InputError(f"{path}: this is a {type(image).__name__}, which is not a volume. Give a NIfTI volume.")
    header: Any = image.header
    shape, stored = image.shape, _stored(image)
    if rgb := stored.dtype.names is not None:
        if len(shape) > 3:
            raise InputError(f"{path}: colour with a fourth axis is not supported. Split it into 3D files.")
        stored = np.stack([stored[name] for name in stored.dtype.names or ()], axis=-1)
    spatial, extra = (*shape, 1, 1)[:3], stored.shape[len(shape) :] if rgb else shape[3:]
    voxels = stored.reshape(spatial + ((math.prod(extra),) if extra else ()), order="F").T

    is_nifti = isinstance(header, nib.Nifti1Header)
    units = int(header["xyzt_units"]) if is_nifti else 0
    unit_mm = millimetres_per_unit(units)
    time_step = float(header["pixdim"][4]) * _UNIT_S.get(units & 0x38, 1.0) if len(shape) > 3 else 0.0
    affine = np.diag([unit_mm] * 3 + [1.0]) @ image.affine
    oriented = not is_nifti or bool(header["sform_code"] or header["qform_code"])
    proxy: Any = image.dataobj
    return Volume(
        voxels,
        checked_grid(path, voxels.shape, affine, oriented=oriented),
        "NIfTI-2" if isinstance(header, nib.Nifti2Header) else "NIfTI-1" if is_nifti else "Analyze",
        slope=1.0 if rgb else float(proxy.slope),
        intercept=0.0 if rgb else float(proxy.inter),
        file_shape=shape,
        time_step_s=time_step if 0 < time_step < math.inf else None,
        unit_mm=unit_mm,
        rgb=rgb,
        timed=(units & 0x38) in (8, *_UNIT_S) and time_step > 0 and len(shape) == 4,
        space=int(header["sform_code"] or header["qform_code"]) or None if is_nifti else None,
        names=_label_names(header) if is_nifti else {},
        forms=NiftiForms.of(header) if is_nifti else None,
        notes=_notes(header, is_nifti, oriented),
    )


def millimetres_per_unit(xyzt_units: int) -> float:
    return _UNIT_MM.get(xyzt_units & 0x07, 1.0)


def _stored(image: Any) -> NDArray[Any]:
    """Read a block at a time into its place, which holds no second copy."""
    proxy, data = image.dataobj, Path(image.file_map["image"].filename)
    size = check_size(data, proxy.shape, proxy.dtype.itemsize)
    if (suffix := data.suffix.lower()) != ".bz2":
        check_not_cut_off(data, proxy.offset + size, deflated=suffix == ".gz")
    content, file = np.empty(size, np.uint8), cast(BufferedIOBase, unpacked(data))
    with file:
        file.seek(proxy.offset)
        if sum(file.readinto(content[start : start + _BLOCK].data) for start in range(0, size, _BLOCK)) < size:
            raise EOFError(f"it has fewer than the {size:,} bytes of voxels that its header promises")
        while file.read(_BLOCK):  # gzip verifies its checksum only on reaching the end
            pass
    return content.view(proxy.dtype).reshape(proxy.shape, order="F")


def _label_names(header: Any) -> dict[int, str]:
    """From a Caret label table, which TotalSegmentator and Connectome Workbench put in an extension."""
    for extension in header.extensions:
        if b"<LabelTable" in extension.content:
            with suppress(ElementTree.ParseError):  # the voxels are no worse for it
                labels = ElementTree.fromstring(extension.content.strip(b"\0 \r\n")).iter("Label")
                named = {label.get("Key", ""): (label.text or "").strip() for label in labels}
                return {int(key): name for key, name in named.items() if key.isdecimal() and int(key) and name}
    return {}


def _notes(header: Any, is_nifti: bool, oriented: bool) -> tuple[str, ...]:
    if not is_nifti:
        return ("Analyze records no reliable orientation; SPM's convention is assumed, so confirm left and right",)
    if not oriented:
        return ("its sform and qform codes are both 0, so it is stored without an orientation",)
    if header["sform_code"] and header["qform_code"]:
        qform_is_mirrored = header["pixdim"][0] < 0
        if qform_is_mirrored != (np.linalg.det(header.get_sform()) < 0):
            return ("its sform and qform are mirror images; the sform is used, so confirm left and right",)
    spacing = np.linalg.norm(header.get_sform()[:3, :3], axis=0)
    if header["sform_code"] and not np.allclose(spacing[: header["dim"][0]], header.get_zooms()[:3], rtol=1e-3):
        return ("its sform and pixdim give different spacings; the sform is used, where MONAI may use the qform",)
    return ()
