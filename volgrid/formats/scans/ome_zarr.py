"""The finest level of an OME-Zarr 0.4 or 0.5 image. Its orientation comes from a NIfTI-Zarr header, if it has one."""

import io
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import zarr

from volgrid.errors import InputError
from volgrid.formats.scans.nifti import millimetres_per_unit
from volgrid.formats.scans.volume import Volume, check_size, checked_grid

_UNIT_MM = {None: 1.0, "millimeter": 1.0, "micrometer": 1e-3, "nanometer": 1e-6, "centimeter": 10.0, "meter": 1e3}


def read_ome_zarr(path: Path) -> Volume:
    group: Any = zarr.open_group(path, mode="r")
    attributes = group.attrs.asdict()
    if not (multiscales := attributes.get("ome", attributes).get("multiscales")):
        raise InputError(f"{path}: no OME `multiscales` attribute. Give the folder of one OME-Zarr image.")
    image = multiscales[0]
    array, axes = group[image["datasets"][0]["path"]], image["axes"]
    check_size(path, array.shape, array.dtype.itemsize)
    space = [at for at, axis in enumerate(axes) if axis.get("type") == "space"]
    others = [at for at in range(len(axes)) if at not in space]
    if sum(array.shape[at] > 1 for at in others) > 1:
        raise InputError(f"{path}: it has both several times and several channels. Split it along one of them.")
    space.sort(key=lambda at: "zyx".find(axes[at]["name"]))
    spatial = (1, *(array.shape[at] for at in space))[-3:]
    voxels = array[...].transpose(others + space).reshape(-1, *spatial)
    voxels = voxels[0] if len(voxels) == 1 else voxels

    if own := attributes.get("volgrid"):  # one scan of another store
        grid = own["native"]["grid"]
        affine, oriented = np.array(grid["affine"])[:, [2, 1, 0, 3]], grid["oriented"]
        slope, intercept = own["slope"], own["intercept"]
    elif "nifti" in group:
        header = _nifti_header(path, group["nifti"][...].tobytes(), spatial)
        affine = np.diag([millimetres_per_unit(int(header["xyzt_units"]))] * 3 + [1.0]) @ header.get_best_affine()
        oriented = bool(header["sform_code"] or header["qform_code"])
        slope, intercept = header.get_slope_inter()
    else:
        if odd := [axes[at]["unit"] for at in space if axes[at].get("unit") not in _UNIT_MM]:
            raise InputError(f"{path}: the unit {odd[0]!r} is not supported. Give the scale in millimeter.")
        spacing = (1.0, *(_scale(image, at) * _UNIT_MM[axes[at].get("unit")] for at in space))[-3:]
        affine, oriented, slope, intercept = np.diag([*spacing[::-1], 1.0]), False, None, None
    notes = () if oriented else ("OME-Zarr records no patient orientation, so it is stored without one",)
    grid = checked_grid(path, spatial, affine, oriented=oriented)
    return Volume(voxels, grid, "OME-Zarr", float(slope or 1.0), float(intercept or 0.0), notes=notes)


def _scale(image: dict[str, Any], axis: int) -> float:
    steps = [*image["datasets"][0]["coordinateTransformations"], *(image.get("coordinateTransformations") or ())]
    return float(np.prod([step["scale"][axis] for step in steps if step["type"] == "scale"]))


def _nifti_header(path: Path, content: bytes, spatial: tuple[int, ...]) -> Any:
    kind: Any = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(content) else nib.Nifti1Header
    header = kind.from_fileobj(io.BytesIO(content[: kind.sizeof_hdr]))
    if (shape := (*header.get_data_shape(), 1)[:3]) != spatial[::-1]:
        raise InputError(f"{path}: its NIfTI header is for {shape} voxels, not {spatial[::-1]}. Convert it again.")
    return header
