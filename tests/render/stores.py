"""Stores made from files in fastMRI's layout, for want of real ones that may be shared."""

import numpy as np

from tests.ingest import files
from volgrid.ingest import ingest


def write_fastmri(path, shape, seed=0):
    """Values near 1e-4, a few of them negative, and a first slice that is blank."""
    voxels = np.random.default_rng(seed).normal(1e-4, 5e-5, shape).astype(np.float32)
    voxels[0] = 0
    files.write_fastmri(path, voxels)
    return voxels


def fastmri_store(folder, shapes, annotations):
    """`shapes` gives each file's name and its (slices, rows, columns)."""
    for seed, (name, shape) in enumerate(shapes.items()):
        write_fastmri(folder / "raw" / f"{name}.h5", shape, seed)
    report = ingest(folder / "raw", folder / "store", annotations=[annotations], workers=1)
    assert not report.failed
    return folder / "store"
