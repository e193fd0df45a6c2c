"""The finest level of an OME-Zarr 0.4 or 0.5 image. Its orientation comes from a NIfTI-Zarr header, if it has one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import zarr

from volgrid.errors import InputError
from volgrid.formats.scans.nifti_placement import nifti_placement
from volgrid.formats.scans.units import millimetres_per
from volgrid.formats.scans.volume import Trust, Volume, check_size
from volgrid.geometry import Grid

_UNIT_S = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1.0, "minute": 60.0, "hour": 3600.0, "day": 86400.0}


def read_ome_zarr(path: Path, trust: Trust | None) -> Volume:
    group: Any = zarr.open_group(path, mode="r")
    attributes = group.attrs.asdict()
    if not (multiscales := attributes.get("ome", attributes).get("multiscales")):
        raise InputError(f"{path}: no OME `multiscales` attribute. Give the folder of one OME-Zarr image.")
    image = multiscales[0]
    array, axes = group[image["datasets"][0]["path"]], image["axes"]
    check_size(path, array.shape, array.dtype.itemsize)
    space = [at for at, axis in enumerate(axes) if axis.get("type") == "space"]
    others = [at for at in range(len(axes)) if at not in space]
    fourth = [at for at in others if array.shape[at] > 1]
    if len(fourth) > 1:
        raise InputError(f"{path}: it has both several times and several channels. Split it along one of them.")
    space.sort(key=lambda at: "zyx".find(axes[at]["name"]))
    shape = (1, *(array.shape[at] for at in space))[-3:]
    voxels = array[...].transpose(others + space).reshape(-1, *shape)
    volume = Volume(voxels if fourth else voxels[0], Grid.unoriented(shape), "OME-Zarr")

    if fourth and axes[fourth[0]].get("type") == "time":
        unit_s = _UNIT_S.get(axes[fourth[0]].get("unit"))
        volume = replace(volume, timed=True, time_step_s=unit_s and _mapping(image, fourth[0])[0] * unit_s)
    if own := attributes.get("volgrid"):  # one scan of another store
        return replace(volume, grid=Grid(**own["native"]["grid"]), slope=own["slope"], intercept=own["intercept"])
    if "nifti" in group:
        return _as_in_header(path, volume, group["nifti"][...].tobytes(), trust)
    note = "OME-Zarr records no patient orientation, so it has none"
    return replace(volume, grid=_scaled_grid(path, image, space, volume.grid), notes=(note,))


def _mapping(image: dict[str, Any], axis: int) -> tuple[float, float]:
    """The scale and the translation from an index along that axis to its unit."""
    scale, translation = 1.0, 0.0
    for step in (*image["datasets"][0]["coordinateTransformations"], *(image.get("coordinateTransformations") or ())):
        if step["type"] == "scale":
            scale, translation = scale * step["scale"][axis], translation * step["scale"][axis]
        elif step["type"] == "translation":
            translation += step["translation"][axis]
    return scale, translation


def _scaled_grid(path: Path, image: dict[str, Any], space: list[int], bare: Grid) -> Grid:
    """`bare` with the scale and the translation of those axes, if each has a length for its unit."""
    affine = bare.affine.copy()
    for along, axis in enumerate(reversed(space)):  # x, y and then any z
        unit_mm = millimetres_per(image["axes"][axis].get("unit") or "", path)
        if unit_mm is None:
            return bare
        scale, translation = _mapping(image, axis)
        affine[along, 2 - along], affine[along, 3] = scale * unit_mm, translation * unit_mm
    return Grid(bare.shape, affine, oriented=False)


def _as_in_header(path: Path, volume: Volume, content: bytes, trust: Trust | None) -> Volume:
    kind: Any = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(content) else nib.Nifti1Header
    header = kind(content[: kind.sizeof_hdr], check=False)
    placement = nifti_placement(path, header, trust)
    if placement.grid.shape != volume.grid.shape:
        raise InputError(
            f"{path}: its NIfTI header is for {placement.grid.shape[::-1]} voxels, not {volume.grid.shape[::-1]}. "
            "Convert it again."
        )
    slope, intercept = header.get_slope_inter()
    volume = replace(volume, slope=float(slope or 1.0), intercept=float(intercept or 0.0))
    return replace(volume, grid=placement.grid, notes=placement.notes)
