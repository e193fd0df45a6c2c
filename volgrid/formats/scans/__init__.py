"""Scan files to voxels and a grid. Each reader, and the library behind it, is imported when first needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans.suffixes import split_name
from volgrid.formats.scans.volume import PictureOptions, Volume, reading
from volgrid.geometry import Grid

__all__ = ["LABEL_FORMATS", "Volume", "read_labels", "read_scan", "scan_files", "split_name"]

LABEL_FORMATS = ("dicom-seg", "rtstruct", "slicer-seg", "findings")


def scan_files(format_: str, paths: Sequence[Path]) -> list[Path]:
    """Every file whose content the scan depends on."""
    path = paths[0]
    if format_ == "ome-zarr":
        return sorted(file for file in path.rglob("*") if file.is_file())
    if format_ in ("itk", "slicer-seg"):
        from volgrid.formats.scans.itk import data_files

        return [path, *data_files(path)]
    stem = split_name(path)[0]
    if format_ == "nifti" and not (suffix := path.name[len(stem) :]).lower().startswith(".nii"):
        kinds = (".hdr", ".img", ".mat", ".HDR", ".IMG")
        return [file for kind in kinds if (file := path.with_name(stem + kind + suffix[4:])).exists()] or [path]
    return list(paths)


def read_scan(
    format_: str,
    paths: Sequence[Path],
    *,
    mask: bool = False,
    resample: bool = False,
    pictures: PictureOptions | None = None,
) -> Volume:
    """A file, a Zarr folder, the files of a DICOM series, or pictures that are slices."""
    with reading(paths[0]):
        volume = _read(format_, paths, mask, resample, pictures or PictureOptions())
    if not np.isfinite([volume.slope, volume.intercept]).all():
        raise InputError(f"{paths[0]}: the scaling {volume.slope}, {volume.intercept} is not finite. Correct it.")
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


def _read(format_: str, paths: Sequence[Path], mask: bool, resample: bool, pictures: PictureOptions) -> Volume:
    match format_:
        case "nifti":
            from volgrid.formats.scans.nifti import read_nifti

            return read_nifti(paths[0])
        case "itk" | "slicer-seg":
            from volgrid.formats.scans.itk import read_itk

            return read_itk(paths[0])
        case "picture":
            from volgrid.formats.scans.pictures import read_pictures

            return read_pictures(paths, pictures, mask=mask)
        case "fastmri":
            from volgrid.formats.scans.fastmri import read_fastmri

            return read_fastmri(paths[0])
        case "ome-zarr":
            from volgrid.formats.scans.ome_zarr import read_ome_zarr

            return read_ome_zarr(paths[0])
    from volgrid.formats.scans.dicom_stack import read_series

    return read_series(paths, mask=mask, resample=resample)
