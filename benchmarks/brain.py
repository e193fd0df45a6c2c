"""The benchmark brain: real T2 slices, repeated with flips to 192×256×256 int16 voxels (25 MB)."""

import nibabel as nib
import numpy as np


def brain_voxels(shared_data):
    """As (slice, row, column)."""
    source = np.asarray(nib.load(shared_data / "scans/ms-longitudinal/study2_T2W.nii.gz").dataobj).T
    top, left = ((length - 256) // 2 for length in source.shape[1:])
    centre = source[:, top : top + 256, left : left + 256].astype(np.int16)
    flips = [centre, centre[::-1, :, ::-1], centre[:, ::-1], centre[::-1, ::-1, ::-1], centre[:, :, ::-1]]
    return np.ascontiguousarray(np.concatenate(flips)[:192])


def write_brain(shared_data, path):
    """Write it as NIfTI with 1 mm voxels, and return the path."""
    nib.Nifti1Image(brain_voxels(shared_data).T, np.eye(4)).to_filename(path)
    return path
