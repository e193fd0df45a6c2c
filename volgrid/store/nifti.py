"""A stored scan as a NIfTI image."""

from contextlib import nullcontext
from gzip import GzipFile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from volgrid.errors import InputError
from volgrid.files import written_whole
from volgrid.store.scan import Scan

_UNITS = {1.0: "mm", 1000.0: "meter", 0.001: "micron"}
_NIFTI1_MAX_LENGTH = 32767


def to_nifti(scan: Scan, *, real: bool = False) -> nib.Nifti1Image:
    """The source's (i, j, k, t) array of stored numbers, with its scaling in the header and its affine.

    With `real`, the array holds real-world values. A scan without an orientation gets only its spacing.
    """
    origin, voxels = scan._record.origin, np.asarray(scan if real else scan.stored).T
    if origin.rgb and not real:
        colour = np.dtype([(name, "u1") for name in "RGBA"[: voxels.shape[-1]]])
        voxels = np.ascontiguousarray(voxels).view(colour)[..., 0]
    if voxels.dtype == np.float16:
        voxels = voxels.astype(np.float32)  # NIfTI has no half precision
    spatial = voxels.shape[:3] if scan._resampled else origin.shape[:3]
    voxels = voxels.reshape(spatial + (voxels.shape[3:] if origin.rgb else origin.shape[3:]), order="F")
    affine = scan.grid.affine[:, [2, 1, 0, 3]] / np.array([[origin.unit_mm]] * 3 + [[1.0]])
    wide = origin.format == "NIfTI-2" or max(voxels.shape) > _NIFTI1_MAX_LENGTH
    image: Any = (nib.Nifti2Image if wide else nib.Nifti1Image)(voxels, None, dtype=voxels.dtype)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.header.set_zooms([*spacing, origin.time_step_s or 1.0, 1.0, 1.0, 1.0][: voxels.ndim])
    if scan.grid.oriented:
        image.set_sform(affine, code="scanner")
        cosines = affine[:3, :3] / spacing
        if np.allclose(cosines.T @ cosines, np.eye(3), atol=1e-4):  # a qform cannot hold a shear
            image.set_qform(affine, code="scanner")
    image.header.set_xyzt_units(_UNITS[origin.unit_mm], "sec" if origin.time_step_s else None)
    if not real:
        image.header.set_slope_inter(scan.slope, scan.intercept)
    return image


def export(scan: Scan, path: Path) -> None:
    """Write a .nii or .nii.gz file, whole or not at all."""
    if not path.name.endswith((".nii", ".nii.gz")):
        raise InputError(f"{path}: end the name in .nii.gz or .nii for NIfTI, .dcm for DICOM SEG, or .json for COCO.")
    image = to_nifti(scan)
    with written_whole(path) as file:
        packed: Any = GzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else nullcontext(file)
        with packed as stream:
            image.to_stream(stream)
