"""An array as a NIfTI file."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from isal.igzip import GzipFile
from numpy.typing import NDArray

from volgrid.files import written_whole
from volgrid.geometry.grid import Grid
from volgrid.store.scan import Scan

_UNITS = {1.0: "mm", 1000.0: "meter", 0.001: "micron"}
_NIFTI1_MAX_LENGTH = 32767


class Header(NamedTuple):
    """Where a file says that its voxels lie: in a length unit of `unit_mm`, and in the space with that NIfTI code."""

    grid: Grid
    unit_mm: float = 1.0
    space: int | None = None

    @classmethod
    def of(cls, scan: Scan) -> "Header":
        origin = scan._record.origin
        return cls(scan.grid, origin.unit_mm, None if scan._resampled else origin.space)


def is_sheared(grid: Grid) -> bool:
    cosines = grid.affine[:3, :3] / grid.spacing_mm
    return not np.allclose(cosines.T @ cosines, np.eye(3), rtol=0, atol=1e-4)


def nifti_image(voxels: NDArray[Any], header: Header, *, step: float | None = None, wide: bool = False) -> Any:
    """Of (i, j, k, …) voxels, whose fourth axis has that `step`. Without an orientation it gets only the spacing."""
    affine = header.grid.affine[:, [2, 1, 0, 3]] / np.array([[header.unit_mm]] * 3 + [[1.0]])
    wide = wide or max(voxels.shape) > _NIFTI1_MAX_LENGTH
    image: Any = (nib.Nifti2Image if wide else nib.Nifti1Image)(voxels, None, dtype=voxels.dtype)
    image.header.set_zooms([*np.linalg.norm(affine[:3, :3], axis=0), step or 1.0, 1.0, 1.0, 1.0][: voxels.ndim])
    if header.grid.oriented:
        image.set_sform(affine, code=header.space or "scanner")
        if not is_sheared(header.grid):  # a qform cannot hold a shear
            image.set_qform(affine, code=header.space or "scanner")
    image.header.set_xyzt_units(_UNITS[header.unit_mm])
    return image


def write_image(image: Any, path: Path) -> None:
    """Whole or not at all."""
    with written_whole(path) as file:
        packed: Any = GzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else nullcontext(file)
        with packed as stream:
            image.to_stream(stream)


def export_array(voxels: NDArray[Any], header: Header, path: Path) -> None:
    """Of (slice, row, column), with any fourth axis in front."""
    write_image(nifti_image(voxels.T, header), path)
