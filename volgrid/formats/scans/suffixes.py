"""Which format a file's name stands for: a built-in one, or one that another package adds."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

from volgrid import extensions
from volgrid.errors import VolgridError
from volgrid.formats.scans.built_in import BUILT_IN, LABEL_FORMATS
from volgrid.formats.scans.scan_format import ScanFormat

ENTRY_POINTS = "volgrid.scan_formats"
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl")

_FORMATS = {suffix: one.name for one in BUILT_IN for suffix in one.suffixes}
_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, _FORMATS))})\Z")
# Ingest and the store treat a scan by the name of its format, so these are not free either.
_OTHER_NAMES = (*LABEL_FORMATS, "dicom", "array", "nifti-1", "nifti-2")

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
    if built_in := _SUFFIX.search(lower):
        suffix = built_in[0]
        is_slicer_seg = lower.endswith((".seg.nrrd", ".seg.nhdr"))
        return path.name[: -len(suffix)], "slicer-seg" if is_slicer_seg else _FORMATS[suffix]
    if path.is_dir():
        is_zarr = (path / "zarr.json").exists() or (path / ".zgroup").exists()
        return path.name, "ome-zarr" if is_zarr else None
    for added in added_formats():
        for suffix in sorted(added.suffixes, key=len, reverse=True):
            stem = path.name[: -len(suffix)]
            if lower.endswith(suffix) and not _has_header(path, stem):
                return stem, added.name
    return path.name, None


def added_formats() -> tuple[ScanFormat, ...]:
    """Those of other packages. They are looked for only once a file has none of the built-in suffixes."""
    added = extensions.installed(ENTRY_POINTS, ScanFormat)
    if added:
        _refuse_clashes(tuple((one.name, tuple(one.suffixes)) for one in added))
    return added


@cache
def _refuse_clashes(added: tuple[tuple[str, tuple[str, ...]], ...]) -> None:
    """No file's name may fit two formats. Each of `added` is a name with its suffixes."""
    names = {*_FORMATS.values(), *_OTHER_NAMES}
    owners = dict.fromkeys((*_FORMATS, *ARCHIVE_SUFFIXES), "volgrid")
    for suffix in (*DICOM_SUFFIXES, *TABLE_SUFFIXES):
        owners[suffix] = owners[f"{suffix}.gz"] = "volgrid"
    remedy = f"Mend or uninstall the package that adds it to {ENTRY_POINTS}."
    for name, suffixes in added:
        if name.lower() in names:
            raise VolgridError(f"The added scan format {name} has a name that is taken. {remedy}")
        for suffix, (taken, owner) in product(suffixes, owners.items()):
            if suffix.endswith(taken) or taken.endswith(suffix):
                raise VolgridError(f"The added scan format {name} claims {suffix}, but {owner} reads {taken}. {remedy}")
        names.add(name.lower())
        owners |= dict.fromkeys(suffixes, name)


def readable_formats() -> str:
    """For a message."""
    suffixes = [suffix for one in (*BUILT_IN, *added_formats()) for suffix in one.suffixes]
    simple = [suffix for suffix in suffixes if not suffix.endswith(tuple(set(suffixes) - {suffix}))]
    return f"DICOM or a file that ends in {', '.join(simple)}"


def _has_header(path: Path, stem: str) -> bool:
    """Whether the file is a part of another scan, as a .raw beside a .mhd is."""
    return any(path.with_name(stem + header).exists() for header in _HEADERS)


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
    return None if _has_header(path, stem) else _UNREAD[suffix]
