"""Stored scans as NIfTI images and files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import nibabel as nib
import numpy as np

from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.geometry.grid import Grid
from volgrid.geometry.scaling import real_values
from volgrid.outputs import replacing_file
from volgrid.store.fields import KEY_PARTS
from volgrid.store.nifti_arrays import NiftiHeader, is_sheared, nifti_image, write_image
from volgrid.store.scan import Scan
from volgrid_kernels.threads import thread_count


def to_nifti(scan: Scan, *, real: bool = False, straighten: bool = False) -> nib.Nifti1Image:
    """The source's (i, j, k, t) array of stored numbers, with its scaling in the header and its affine.

    With `real`, the array holds real-world values. A scan without an orientation gets only its spacing.
    `straighten` resamples a sheared scan onto perpendicular axes.
    """
    origin, grid = scan._record.origin, scan.grid
    if straighten and is_sheared(grid):
        from volgrid.store.edits.copies import resample

        voxels = resample(scan, np.eye(4), grid := _straightened(grid))
        voxels = (real_values(voxels, scan.slope, scan.intercept) if real else voxels).T
    else:
        voxels = np.asarray(scan if real else scan.stored).T
    if origin.rgb and not real:
        colour = np.dtype([(name, "u1") for name in "RGBA"[: voxels.shape[-1]]])
        voxels = np.ascontiguousarray(voxels).view(colour)[..., 0]
    if voxels.dtype == np.float16:
        voxels = voxels.astype(np.float32)  # NIfTI has no half precision
    spatial = voxels.shape[:3] if scan._resampled or grid is not scan.grid else origin.shape[:3]
    voxels = voxels.reshape(spatial + (voxels.shape[3:] if origin.rgb else origin.shape[3:]), order="F")
    header = NiftiHeader.of(scan)._replace(grid=grid)
    image = nifti_image(voxels, header, step=origin.time_step_s, wide=origin.format == "NIfTI-2")
    if origin.time_step_s and scan.fourth_axis != "channel":
        image.header.set_xyzt_units(image.header.get_xyzt_units()[0], "sec")
    if not real:
        image.header.set_slope_inter(scan.slope, scan.intercept)
    return image


def export_notes(scan: Scan, *, straighten: bool) -> list[str]:
    """What other programs will make of its file."""
    if not scan.grid.has_spacing:
        return [
            f"{scan.key} has no spacing and no orientation. Its file has steps of 1 without a unit, so the lengths and "
            "the sides that a viewer shows for it mean nothing."
        ]
    if not scan.grid.oriented:
        return [f"{scan.key} has no orientation, so the sides that a viewer shows for it mean nothing."]
    if is_sheared(scan.grid) and not straighten:
        return [
            f"{scan.key} is sheared, as by a tilted gantry. nibabel reads its file, but ITK and SimpleITK refuse it. "
            "--straighten (straighten=True) resamples it onto perpendicular axes."
        ]
    return []


def export_paths(keys: Sequence[str], out: str) -> dict[str, Path]:
    """By key. `out` is a file, a pattern with {subject}, {session} and {sequence}, or a folder."""
    if not out.endswith((".nii", ".nii.gz")):
        out += "/{subject}/{session}/{sequence}.nii.gz"
    paths = {}
    for key in keys:
        name = out
        for field, part in zip(KEY_PARTS, key.split("/"), strict=True):
            name = name.replace(f"{{{field}}}", part)
        paths[key] = Path(name).expanduser()
    if shared := [path for path, count in Counter(paths.values()).items() if count > 1]:
        raise InputError(
            f"{shared[0]} would hold several scans. Give a folder, or put {{subject}}, {{session}} and {{sequence}} in "
            "the name."
        )
    return paths


def scans_to_export(store: Mapping[str, Scan], keys: Sequence[str], failures: Failures, *, aligned: bool) -> list[Scan]:
    """Those that can be opened."""
    scans = []
    for key in keys:
        with failures.case(key):
            scans.append(store[key].aligned if aligned else store[key])
    return scans


def export_all(
    scans: Sequence[Scan], paths: Mapping[str, Path], failures: Failures, *, straighten: bool, force: bool
) -> list[Scan]:
    """`paths` are by key. Lists the scans that were written."""
    written = []
    pool = ThreadPoolExecutor(thread_count())  # zlib releases the GIL
    try:
        jobs = [pool.submit(export, scan, paths[scan.key], straighten=straighten, force=force) for scan in scans]
        for scan, job in zip(scans, jobs, strict=True):
            with failures.case(scan.key):
                job.result()
                written.append(scan)
    finally:
        pool.shutdown(cancel_futures=True)
    return written


def export(scan: Scan, path: Path, *, straighten: bool = False, force: bool = False) -> None:
    """Write a .nii or .nii.gz file, whole or not at all."""
    if not path.name.endswith((".nii", ".nii.gz")):
        raise InputError(f"{path}: end the name in .nii.gz or .nii for NIfTI, .dcm for DICOM SEG, or .json for COCO.")
    image = to_nifti(scan, straighten=straighten)
    with replacing_file(path, "export", force=force) as draft:
        write_image(image, draft)


def _straightened(grid: Grid) -> Grid:
    """The smallest grid with perpendicular axes that covers it. Its slices stay in their planes."""
    directions, lengths = np.linalg.qr(grid.affine[:3, 2::-1])
    affine = grid.affine.copy()
    affine[:3, :3] = (directions * np.diag(lengths))[:, ::-1]
    corners = Grid(grid.shape, affine).to_indices(grid.to_mm(list(product(*((0, n - 1) for n in grid.shape))))).round(4)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    affine[:3, 3] = Grid(grid.shape, affine).to_mm(low)
    return Grid(tuple(high - low + 1), affine)
