"""FreeSurfer's MGH and MGZ, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.freesurfer.mghformat import header_dtype
from nibabel.openers import ImageOpener

from volgrid.formats.scans.volume import Volume, check_size, checked_grid
from volgrid.geometry import Grid


def read_mgh(path: Path) -> Volume:
    with ImageOpener(str(path)) as file:
        # Where this flag is off, nibabel puts a default in place of the geometry, and turns the flag on.
        is_placed = np.frombuffer(file.read(header_dtype.itemsize), header_dtype)["goodRASFlag"][0] > 0
    image: Any = nib.MGHImage.from_filename(path, mmap=False)
    shape = tuple(map(int, image.shape))
    check_size(path, shape, image.get_data_dtype().itemsize)
    voxels = np.asarray(image.dataobj).T
    grid = checked_grid(path, voxels.shape, image.affine) if is_placed else Grid.unoriented(shape[2::-1])
    time_step_s = float(image.header["tr"]) / 1000 if voxels.ndim == 4 else 0.0
    return Volume(voxels, grid, "MGH", time_step_s=time_step_s if time_step_s > 0 else None, timed=time_step_s > 0)
