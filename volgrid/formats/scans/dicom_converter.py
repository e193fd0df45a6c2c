"""A second reading of a DICOM series, by dcm2niix, which knows the vendors' mosaics and private orderings.

A series with mosaics, multi-frame files or a fourth axis is also read by dcm2niix, which is installed with volgrid. If
the two results differ, a note says so, and volgrid follows the standard attributes. It takes dcm2niix's result only
where a vendor's private attributes must decide: the layout of a mosaic, or an order that no measure of `dicom_order`
gives. Such an order must stay the same when the files are numbered backwards. If nothing places the slices or orders
the volumes, the series is refused with the cause.
"""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import dcm2niix
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.nifti import read_nifti
from volgrid.formats.scans.volume import Volume, unpacked
from volgrid.geometry import Grid
from volgrid.temporary import temporary_folder

_TIMEOUT_S = 600
_OPTIONS = ("-g", "i", "-b", "n", "-z", "n", "-m", "y", "-p", "n", "-l", "o", "-x", "n", "-f", "scan")
_GUESSES = ("bogus spatial matrix", "unable to determine spatial orientation")
_DERIVED = ("_Tilt", "_Eq", "_ADC")

Agreement = Literal["same", "order", "placement"]


def convert(paths: Sequence[Path], *, renumbered: bool = False) -> Volume | None:
    """None unless dcm2niix makes one volume of the files, without guessing where it lies.

    With `renumbered`, each file's InstanceNumber is its place in `paths`.
    """
    with temporary_folder() as scratch:
        (folder := scratch / "dicom").mkdir()
        for at, path in enumerate(paths):
            if renumbered:
                dataset = read_header(path)
                dataset.InstanceNumber = at + 1
                dataset.save_as(folder / f"{at:06}.dcm")
            elif path.suffix.lower() in (".gz", ".bz2"):
                with unpacked(path) as packed, (folder / f"{at:06}.dcm").open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
            else:
                (folder / f"{at:06}.dcm").symlink_to(path.resolve())
        command = [dcm2niix.bin, *_OPTIONS, "-o", str(scratch), str(folder)]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=False)
        except subprocess.TimeoutExpired:
            return None
        log = (done.stdout + done.stderr).decode(errors="replace").lower()
        made = [path for path in scratch.glob("*.nii") if not any(word in path.name for word in _DERIVED)]
        if done.returncode or len(made) != 1 or any(guess in log for guess in _GUESSES):
            return None
        return read_nifti(made[0], "sform")


def turned_like(volume: Volume, grid: Grid) -> Volume:
    """With its axes swapped and flipped to run as those of `grid` do."""
    turn = orientations.io_orientation(np.linalg.inv(grid.affine) @ volume.grid.affine)
    voxels = np.moveaxis(volume.voxels, 0, -1) if volume.voxels.ndim == 4 else volume.voxels
    voxels = orientations.apply_orientation(voxels, turn)
    turned = Grid(voxels.shape[:3], volume.grid.affine @ orientations.inv_ornt_aff(turn, volume.grid.shape))
    return replace(volume, voxels=np.moveaxis(voxels, -1, 0) if voxels.ndim == 4 else voxels, grid=turned)


def compare(ours: Volume, theirs: Volume) -> Agreement:
    """What differs: nothing, the order of the fourth axis, or where slices lie. Both have one shape.

    dcm2niix misplaces tilted stacks, so for those only the voxels are compared.
    """
    cosines = ours.grid.affine[:3, :3] / ours.grid.spacing_mm
    upright = np.allclose(cosines.T @ cosines, np.eye(3), atol=1e-3) and ours.grid.shape[0] > 1
    if upright and ours.grid.offset_mm(theirs.grid) > ours.grid.spacing_mm.min() / 2:
        return "placement"
    one, other = _fingerprints(ours), _fingerprints(theirs)
    tolerance = 1e-5 * np.abs(one).max()  # dcm2niix scales in single precision
    if np.abs(one - other).max() <= tolerance:
        return "same"
    return "order" if np.abs(np.sort(one, axis=0) - np.sort(other, axis=0)).max() <= tolerance else "placement"


def _fingerprints(volume: Volume) -> NDArray[Any]:
    """A weighted mean of each slice, as (volume, slice). A flip or a swap of slices changes it."""
    weights = np.random.default_rng(0).random(volume.grid.shape[1:]) ** 8
    volumes = volume.voxels if volume.voxels.ndim == 4 else volume.voxels[None]
    sums = np.array([[np.vdot(weights, plane) for plane in planes] for planes in volumes])
    return sums / weights.sum() * volume.slope + volume.intercept
