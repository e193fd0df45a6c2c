"""The orientation that an nnU-Net model was trained in, where its plans take each file as it lies."""

import os
from pathlib import Path

import nibabel as nib
import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans import read_scan, split_name
from volgrid.formats.scans.volume import checked_grid, reading
from volgrid.geometry.grid import checked_orientation

NATIVE = "native"  # each scan's axes stay as they are


def validation_orientation(folder: Path) -> str | None:
    """Training leaves masks of its validation cases, with their images' headers. None unless they all have one."""
    found = set[str | None]()
    for path in folder.glob("fold_*/validation/[!.]*.nii*"):
        with reading(path):
            image = nib.load(path)
            assert isinstance(image, nib.Nifti1Image)
            oriented = bool(image.header["sform_code"] or image.header["qform_code"])
            found.add(checked_grid(path, (1, 1, 1), np.asarray(image.affine), oriented=oriented).axis_codes)
    return found.pop() if len(found) == 1 else None


def stated_orientation(given: str | os.PathLike[str]) -> str:
    """From "native", from three letters, or from the path of a training image."""
    text, path = os.fspath(given), Path(given).expanduser()
    if text.lower() == NATIVE:
        return NATIVE
    if format_ := split_name(path)[1]:
        return read_scan(format_, [path]).grid.axis_codes or NATIVE
    codes = checked_orientation(text)
    if codes[2] in "SI":
        raise InputError(
            f"--orientation counts slices first, so {codes} would have columns that run along the body. If that is "
            f"nibabel's code for the training files, give {codes[::-1]}. If not, give the path of one of those files."
        )
    return codes
