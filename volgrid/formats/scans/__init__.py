"""Scan files to voxels and a grid. Each reader, and the library behind it, is imported when first needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans.added import read_added
from volgrid.formats.scans.built_in import BUILT_IN, LABEL_FORMATS
from volgrid.formats.scans.scan_format import ScanFile
from volgrid.formats.scans.suffixes import added_formats, split_name
from volgrid.formats.scans.volume import ReadOptions, Volume, reading
from volgrid.geometry import Grid

__all__ = ["LABEL_FORMATS", "Volume", "read_labels", "read_scan", "scan_files", "split_name"]

NO_SPACING = "it states no spacing, so its sizes and distances are in voxels until --spacing gives one"


def scan_files(format_: str, paths: Sequence[Path]) -> list[Path]:
    """Every file whose content the scan depends on."""
    path = paths[0]
    if format_ == "ome-zarr":
        return sorted(file for file in path.rglob("*") if file.is_file())
    if format_ in ("itk", "slicer-seg"):
        from volgrid.formats.scans.itk import data_files

        return [path, *data_files(path)]
    if format_ != "nifti":
        return list(paths)
    stem = split_name(path)[0]
    suffix = path.name[len(stem) :]
    if not suffix.lower().startswith(".nii"):
        packing = suffix[len(".hdr") :]
        parts = [path.with_name(stem + kind + packing) for kind in (".hdr", ".img", ".mat", ".HDR", ".IMG")]
        return [part for part in parts if part.exists()] or [path]
    return list(paths)


def read_scan(
    format_: str,
    paths: Sequence[Path],
    *,
    mask: bool = False,
    even_slices: bool = False,
    options: ReadOptions | None = None,
) -> Volume:
    """A file, a Zarr folder, the files of a DICOM series, or pictures or arrays that are slices."""
    options = options or ReadOptions()
    with reading(paths[0]):
        volume = _read(format_, paths, mask, even_slices, options)
    if not np.isfinite([volume.slope, volume.intercept]).all():
        raise InputError(f"{paths[0]}: the scaling {volume.slope}, {volume.intercept} is not finite. Correct it.")
    if options.spacing is not None:
        return _with_spacing(paths[0], volume, options.spacing)
    if not volume.grid.has_spacing:
        return replace(volume, notes=(*volume.notes, NO_SPACING))
    return volume


def _with_spacing(path: Path, volume: Volume, spacing: tuple[float, ...]) -> Volume:
    """A scan with an orientation has an affine, of which its spacing is only a part. A placeholder is none."""
    agrees = np.allclose(volume.grid.spacing_mm, spacing, rtol=0.01)
    if not volume.grid.oriented or (volume.grid.is_placeholder and not agrees):
        grid = Grid.unoriented(volume.grid.shape, spacing)
        return replace(volume, grid=grid, unit_mm=1.0, space=None, spacing_given=True)
    if not agrees:
        raise InputError(
            f"{path}: it is {volume.grid}, which --spacing contradicts. That is for scans without an orientation, so "
            "leave it out for this one."
        )
    return volume


def read_labels(format_: str, path: Path, grid: Grid | None, acquired: Sequence[float] = ()) -> Iterator[Volume]:
    """A file in one of the `LABEL_FORMATS`, as a mask for each layer of segments or each finding, on its image's grid.

    `acquired` is as in the image's `Volume`.
    """
    with reading(path):
        if format_ == "slicer-seg" or grid is None:
            from volgrid.formats.scans.slicer_seg import read_slicer_seg

            yield from read_slicer_seg(path, grid)
        elif format_ == "findings":
            from volgrid.formats.scans.finding_masks import read_findings

            yield from read_findings(path, grid)
        elif format_ == "rtstruct":
            from volgrid.formats.scans.dicom_rtstruct import read_rtstruct

            yield from read_rtstruct(path, grid, acquired)
        else:
            from volgrid.formats.scans.dicom_seg import read_seg

            yield from read_seg(path, grid, acquired)


def _read(format_: str, paths: Sequence[Path], mask: bool, even_slices: bool, options: ReadOptions) -> Volume:
    file = ScanFile(paths, mask, options)
    if format_ == "slicer-seg":  # read as a plain scan, it is an NRRD file
        format_ = "itk"
    for built_in in BUILT_IN:
        if built_in.name == format_:
            return built_in.reader(file)
    if format_ in ("dicom", ""):
        from volgrid.formats.scans.dicom_stack import read_series

        return read_series(paths, mask=mask, even_slices=even_slices)
    for added in added_formats():
        if added.name == format_:
            return read_added(added, file)
    raise InputError(f"{file.path}: the format {format_} is not installed here. Install its package on every worker.")
