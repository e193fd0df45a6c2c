"""An array as a NIfTI file."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal.igzip import GzipFile
from numpy.typing import NDArray

from volgrid.disk import written_whole
from volgrid.geometry.grid import Grid
from volgrid.geometry.nifti_forms import NiftiForms
from volgrid.store.scan import Scan

_UNITS = {1.0: "mm", 1000.0: "meter", 0.001: "micron"}
_NIFTI1_MAX_LENGTH = 32767


class NiftiHeader(NamedTuple):
    """Where a file says that its voxels lie: in a length unit of `unit_mm`, and in the space with that NIfTI code.

    `forms` and `shape`, as (i, j, k, …), are those of the file that the voxels came from.
    """

    grid: Grid
    unit_mm: float = 1.0
    space: int | None = None
    forms: NiftiForms | None = None
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, scan: Scan) -> "NiftiHeader":
        origin = scan._record.origin
        if scan._resampled:
            return cls(scan.grid, origin.unit_mm)
        return cls(scan.grid, origin.unit_mm, origin.space, origin.forms, origin.shape)


def is_sheared(grid: Grid) -> bool:
    cosines = grid.affine[:3, :3] / grid.spacing_mm
    return not np.allclose(cosines.T @ cosines, np.eye(3), rtol=0, atol=1e-4)


def nifti_image(voxels: NDArray[Any], header: NiftiHeader, *, step: float | None = None, wide: bool = False) -> Any:
    """Of (i, j, k, …) voxels, whose fourth axis has that `step`. Without an orientation it gets only the spacing."""
    affine = header.grid.affine[:, [2, 1, 0, 3]] / np.array([[header.unit_mm]] * 3 + [[1.0]])
    wide = wide or max(voxels.shape) > _NIFTI1_MAX_LENGTH
    image: Any = (nib.Nifti2Image if wide else nib.Nifti1Image)(voxels, None, dtype=voxels.dtype)
    image.header.set_zooms([*np.linalg.norm(affine[:3, :3], axis=0), step or 1.0, 1.0, 1.0, 1.0][: voxels.ndim])
    if header.grid.oriented and header.forms and header.forms.describe(affine):
        header.forms.write(image.header)
        image = type(image)(voxels, image.header.get_best_affine(), image.header)
    elif header.grid.oriented:
        image.set_sform(affine, code=header.space or "scanner")
        if not is_sheared(header.grid):  # a qform cannot hold a shear
            image.set_qform(affine, code=header.space or "scanner")
    image.header.set_xyzt_units(_UNITS[header.unit_mm] if header.grid.has_spacing else "unknown")
    return image


def write_image(image: Any, path: Path) -> None:
    """Whole or not at all."""
    with written_whole(path) as file:
        packed: Any = GzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else nullcontext(file)
        with packed as stream:
            image.to_stream(stream)


def export_array(voxels: NDArray[Any], header: NiftiHeader, path: Path) -> None:
    """Of (slice, row, column), with any fourth axis in front. One volume gets the shape of the header's file, which
    may have two axes, or further ones of length 1."""
    in_file_order = voxels.T
    if voxels.ndim == 3 and header.shape and math.prod(header.shape) == voxels.size:
        in_file_order = in_file_order.reshape(header.shape, order="F")
    write_image(nifti_image(in_file_order, header), path)
