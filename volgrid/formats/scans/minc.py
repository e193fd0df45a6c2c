"""MINC 1 and 2, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans.volume import Volume, check_size, checked_grid


def read_minc(path: Path) -> Volume:
    """Each slice may have a scaling of its own, so the voxels are real-world values. Time comes first in the file."""
    image: Any = nib.load(path)
    if len(image.shape) not in (3, 4):
        raise InputError(f"{path}: it has {len(image.shape)} axes, and a scan has 3 or 4. Convert it to NIfTI.")
    check_size(path, image.shape, 8)
    voxels = np.asarray(image.dataobj)
    if image.get_data_dtype().itemsize < 8 and voxels.dtype == np.float64:
        voxels = voxels.astype(np.float32)
    grid = checked_grid(path, voxels.shape, image.affine[:, [2, 1, 0, 3]])
    return Volume(voxels, grid, "MINC", timed=voxels.ndim == 4)
