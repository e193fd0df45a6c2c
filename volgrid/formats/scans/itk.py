"""NRRD and MetaImage volumes, and transform files, through SimpleITK."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.units import millimetres_per
from volgrid.formats.scans.volume import LPS_TO_RAS, Volume, check_not_cut_off, check_size, checked_grid
from volgrid.geometry import Grid

_HEADER_BYTES = 1 << 16
_SPACES = {  # the signs that take each of NRRD's anatomical spaces to LPS; each may have time too
    **dict.fromkeys(("rightanteriorsuperior", "ras"), (-1, -1, 1)),
    **dict.fromkeys(("leftanteriorsuperior", "las"), (1, -1, 1)),
    **dict.fromkeys(("leftposteriorsuperior", "lps"), (1, 1, 1)),
}
_SPACING_FIELDS = ("spacings", "spacedirections", "elementspacing", "elementsize")
_DIRECTION_FIELDS = ("transformmatrix", "rotation", "orientation")


def read_itk(path: Path) -> Volume:
    import SimpleITK as sitk

    reader: Any = sitk.ImageFileReader()
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, channels, fields = reader.GetSize(), reader.GetNumberOfComponents(), _header(path)[0]
    itemsize = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    promised = check_size(path, [*size, channels] if channels > 1 else size, itemsize)
    if len(data := data_files(path) or [path]) == 1 and fields.get("encoding") not in ("bz2", "bzip2"):
        check_not_cut_off(data[0], promised, deflated=True)
    if len(size) + (channels > 1) > 4:
        raise InputError(f"{path}: it has {len(size)} axes and {channels} channels. Split it into 3D or 4D files.")
    voxels = sitk.GetArrayFromImage(reader.Execute())
    voxels = np.moveaxis(voxels, -1, 0) if channels > 1 else voxels
    voxels = voxels[..., None, :, :] if len(size) == 2 else voxels

    axes, affine = min(len(size), 3), np.eye(4)
    steps = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine[:axes, :axes], affine[:axes, 3] = steps[:axes, :axes], reader.GetOrigin()[:axes]
    timed = "time" in fields.get("kinds", "").split()
    if is_nrrd:
        space = re.sub(r"[^a-z]", "", fields.get("space", "").lower())
        signs = _SPACES.get(re.sub(r"t(ime)?$", "", space))
        if (
            (oriented := signs is not None)
            and signs
            and len(vectors := _vectors(fields.get("spacedirections", ""))) >= 3
        ):
            moving = np.flatnonzero(vectors[:, :3].any(axis=1))
            if len(vectors) == 4 and len(moving) == 3:  # time may be any of the axes
                voxels, timed = np.moveaxis(voxels, int(moving.sum()) - 3, 0), True
            if oriented := len(moving) == 3:
                origin = _vectors(fields.get("spaceorigin") or "(0,0,0)")[0]
                affine[:3] = np.array(signs)[:, None] * np.column_stack([*vectors[moving, :3], origin[:3]])
    else:
        oriented = any(field in fields for field in _DIRECTION_FIELDS)
    if (unit_mm := _millimetres_per_unit(path, fields, axes)) is None:
        grid = Grid.unoriented(voxels.shape[-3:])
    else:
        affine[:axes] *= unit_mm[:, None]
        grid = checked_grid(path, voxels.shape, LPS_TO_RAS @ affine, oriented=oriented and axes == 3)
    notes = () if grid.oriented else ("its header names no patient orientation, so it has none",)
    return Volume(voxels, grid, "NRRD" if is_nrrd else "MetaImage", notes=notes, timed=timed)


def _vectors(field: str) -> NDArray[np.float64]:
    """As the header has them. ITK turns only some of NRRD's spaces to LPS."""
    return np.array([vector.split(",") for vector in re.findall(r"\(([^)]*)\)", field)], np.float64)


def _millimetres_per_unit(path: Path, fields: dict[str, str], axes: int) -> NDArray[np.float64] | None:
    """Of the axes of space, and None if the header has no spacing or no length unit. ITK ignores the units."""
    if not any(re.search(r"\d", fields.get(name, "")) for name in _SPACING_FIELDS):
        return None
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units") or "")
    factors = [millimetres_per(unit, path) for unit in [unit for unit in units if unit.strip()][:axes]]
    return None if None in factors else np.resize(np.array(factors or [1.0], np.float64), axes)


def data_files(path: Path) -> list[Path]:
    """The files that a detached header points to."""
    fields, following = _header(path)
    name = fields.get("elementdatafile") or fields.get("datafile") or "LOCAL"
    if name.upper() == "LOCAL":
        return []
    if name.upper().split()[0] == "LIST":
        return [path.parent / line for line in following if line]
    if "%" in name:
        return sorted(path.parent.glob(re.sub(r"%\d*d", "*", name.split()[0])))
    return [path.parent / name]


def read_transform(path: Path) -> NDArray[np.float64]:
    """An ITK transform file as a 4×4 matrix on RAS mm. Like the file, it takes fixed points to moving points."""
    import SimpleITK as sitk

    if not path.is_file():
        raise InputError(f"{path}: no such transform file. Check the path.")
    try:
        transform: Any = sitk.ReadTransform(str(path))
    except RuntimeError:
        raise InputError(f"{path}: not an ITK transform. Give a .tfm, .txt, .mat or .h5 file that ITK wrote.") from None
    if transform.GetDimension() != 3 or not transform.IsLinear():
        raise InputError(f"{path}: only rigid and affine 3D transforms can be used. Give the linear part alone.")
    matrix = LPS_TO_RAS @ transform_matrix(transform) @ LPS_TO_RAS
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) < 1e-6:
        raise InputError(f"{path}: the transform mirrors or flattens the scan. Check how it was made.")
    return matrix


def transform_matrix(transform: Any) -> NDArray[np.float64]:
    """The 4×4 matrix of any linear SimpleITK transform, from where it sends four points."""
    origin, *ends = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    return np.vstack([np.column_stack([*(end - origin for end in ends), origin]), [0, 0, 0, 1]])


def _header(path: Path) -> tuple[dict[str, str], list[str]]:
    """The text fields by lower-case name without spaces, and the lines after the one that names the data file."""
    with path.open("rb") as file:
        lines = [line.strip() for line in file.read(_HEADER_BYTES).decode(errors="surrogateescape").split("\n")]
    is_nrrd, fields = lines[0].startswith("NRRD"), {}
    for at, line in enumerate(lines):
        if is_nrrd and not line:
            break
        name, _, value = line.partition(":" if is_nrrd else "=")
        fields[name := name.replace(" ", "").lower()] = value.strip()
        if name == "elementdatafile" or (name == "datafile" and value.strip().startswith("LIST")):
            return fields, lines[at + 1 :]
    return fields, []
