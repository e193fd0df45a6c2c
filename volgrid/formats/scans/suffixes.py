"""Which format a file's name stands for."""

import re
from pathlib import Path

_FORMATS = {
    **{f".{kind}{packing}": "nifti" for kind in ("nii", "hdr", "img") for packing in ("", ".gz", ".bz2")},
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff"), "picture"),
    **dict.fromkeys((".h5", ".hdf5"), "fastmri"),
    **dict.fromkeys((".ome.zarr", ".nii.zarr", ".zarr"), "ome-zarr"),
}
_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, _FORMATS))})\Z")


def split_name(path: Path) -> tuple[str, str | None]:
    """A name without its suffix, and the format that the suffix stands for. DICOM is not known by its name."""
    lower = path.name.lower()
    suffix = found[0] if (found := _SUFFIX.search(lower)) else ""
    if not suffix and path.is_dir() and ((path / "zarr.json").exists() or (path / ".zgroup").exists()):
        return path.name, "ome-zarr"
    format_ = "slicer-seg" if lower.endswith((".seg.nrrd", ".seg.nhdr")) else _FORMATS.get(suffix)
    return path.name[: len(path.name) - len(suffix)], format_
