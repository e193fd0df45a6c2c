"""fastMRI's HDF5 files. Only the reconstruction and the header are read, never k-space."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans.volume import Volume, check_size, checked_grid
from volgrid.geometry import Grid

_RECONSTRUCTIONS = ("reconstruction_rss", "reconstruction_esc")


def is_fastmri(names: Iterable[str]) -> bool:
    """By the names of a file's arrays."""
    return not {*_RECONSTRUCTIONS, "kspace", "ismrmrd_header"}.isdisjoint(names)


def read_fastmri(path: Path) -> Volume:
    import h5py

    with h5py.File(path, "r") as file:
        name = next((name for name in _RECONSTRUCTIONS if name in file), None)
        if name is None:
            raise InputError(
                f"{path}: no reconstruction_rss (found: {', '.join(file)[:200] or 'nothing'}). "
                "fastMRI's test sets hold only k-space; use its training or validation files."
            )
        dataset = file[name]
        if dataset.ndim != 3:
            raise InputError(f"{path}: {name} has the shape {dataset.shape}, not slices × rows × columns. Check it.")
        check_size(path, dataset.shape, dataset.dtype.itemsize)
        voxels = dataset[()]
        spacing = _spacing_mm(file["ismrmrd_header"][()]) if "ismrmrd_header" in file else None
    if spacing is None:
        return Volume(voxels, Grid.unoriented(voxels.shape), "fastMRI", modality="MR")
    row, column, slice_ = spacing  # ISMRMRD's x, the readout, runs down the rows
    grid = checked_grid(path, voxels.shape, np.diag([column, row, slice_, 1.0]), oriented=False)
    return Volume(voxels, grid, "fastMRI", modality="MR")


def _spacing_mm(header: Any) -> list[float] | None:
    space = ElementTree.fromstring(np.ravel(header)[0]).find(".//{*}reconSpace")
    if space is None:
        return None
    return [
        float(space.findtext(f"{{*}}fieldOfView_mm/{{*}}{axis}", "nan"))
        / float(space.findtext(f"{{*}}matrixSize/{{*}}{axis}", "1"))
        for axis in "xyz"
    ]
