"""Which format a file's name stands for."""

import re
from collections.abc import Sequence
from pathlib import Path

READ_FORMATS = "NIfTI, DICOM, NRRD, MHA, Analyze, MGZ, MINC, OME-Zarr, HDF5, NumPy, PNG, JPEG or TIFF"

_FORMATS = {
    **{f".{kind}{packing}": "nifti" for kind in ("nii", "hdr", "img") for packing in ("", ".gz", ".bz2")},
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".mgz", ".mgh"), "mgh"),
    **dict.fromkeys((".mnc", ".mnc.gz"), "minc"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".ome.tif", ".ome.tiff"), "picture"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".npy.h5", ".npy", ".npz"), "arrays"),
    **dict.fromkeys((".ome.zarr", ".nii.zarr", ".zarr"), "ome-zarr"),
}
_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, _FORMATS))})\Z")

_CONVERT = "volgrid does not read this format, so convert it to NIfTI"
_OTHER_SCANS = ".par .brik .mif .mih .vtk .vti .gipl .mrc .am .v .vmr .mat .b2nd .czi .lsm .nd2 .svs .bmp .webp"
_UNREAD = {
    ".mrk.json": "3D Slicer's markups are read only through --annotations",
    **dict.fromkeys(_OTHER_SCANS.split(), _CONVERT),
    **dict.fromkeys((".raw", ".zraw", ".vol"), "it has no header beside it, so write a .mhd or .nhdr file for it"),
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "a pickle can run code, so if it is a scan, save it as .npy or NIfTI"),
    **dict.fromkeys(
        (".7z", ".rar", ".zst", ".xz", ".iso"), "only zip and tar archives are read, so unpack it yourself"
    ),
}
_HEADERS = (".mhd", ".nhdr", ".hdr", ".hdr.gz")


def split_name(path: Path) -> tuple[str, str | None]:
    """A name without its suffix, and the format that the suffix stands for. DICOM is not known by its name."""
    lower = path.name.lower()
    suffix = found[0] if (found := _SUFFIX.search(lower)) else ""
    if not suffix and path.is_dir() and ((path / "zarr.json").exists() or (path / ".zgroup").exists()):
        return path.name, "ome-zarr"
    format_ = "slicer-seg" if lower.endswith((".seg.nrrd", ".seg.nhdr")) else _FORMATS.get(suffix)
    return path.name[: len(path.name) - len(suffix)], format_


def without_companions(files: Sequence[Path]) -> list[Path]:
    """An array beside a scan of its name is no further scan: nnU-Net writes a mask's probabilities so, as .npz."""
    names = {path: split_name(path) for path in files}
    if all(format_ != "arrays" for _, format_ in names.values()):
        return list(files)
    scans = {(path.parent, stem) for path, (stem, format_) in names.items() if format_ != "arrays"}
    return [path for path, (stem, format_) in names.items() if format_ != "arrays" or (path.parent, stem) not in scans]


def why_unread(path: Path) -> str | None:
    """For a file that `split_name` does not know. None if it does not look like a scan, or is part of another file."""
    name = path.name.lower().removesuffix(".gz")
    if name != path.name.lower() and split_name(Path(name))[1]:
        return "only NIfTI, MINC and DICOM files are read gzipped, so unpack it yourself"
    suffix = next((suffix for suffix in _UNREAD if name.endswith(suffix)), None)
    if suffix is None:
        return None
    stem = path.name[: len(name) - len(suffix)]
    if any(path.with_name(stem + header).exists() for header in _HEADERS):
        return None
    return _UNREAD[suffix]
