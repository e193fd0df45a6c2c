"""Real 320² slices to 448² grey frames on one core, in CPU time."""

import time

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from volgrid.geometry import Grid, View
from volgrid.render import frames

SIDE, SIZE = 320, 448


def numpy_and_pillow(voxels, window):
    """In float32 and in place, a slice at a time so that it stays in the cache, and resized in 8 bits."""
    out = np.empty((len(voxels), SIZE, SIZE), np.uint8)
    for frame, plane in zip(out, voxels, strict=True):
        low, high = (plane.min(), plane.max()) if window == "slice" else window
        grey = np.subtract(plane, low, dtype=np.float32)
        grey *= np.float32(255 / (high - low))
        grey += 0.5
        image = Image.fromarray(grey.clip(0, 255, out=grey).astype(np.uint8))
        frame[:] = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return out


@pytest.mark.parametrize(("dtype", "window"), [("int16", (20, 900)), ("float32", (20, 900)), ("float32", "slice")])
@pytest.mark.headline
def test_frames(shared_data, dtype, window, race, record, one_thread):
    source = np.asarray(nib.load(shared_data / "scans/ms-longitudinal/study2_T2W.nii.gz").dataobj).T
    top, left = ((length - SIDE) // 2 for length in source.shape[1:])
    voxels = np.ascontiguousarray(source[:, top : top + SIDE, left : left + SIDE], dtype)
    assert voxels.shape[1:] == (SIDE, SIDE)

    def ours():
        return frames(voxels, View.of(Grid.unoriented(voxels.shape), size=SIZE, window=window))

    peers = {"NumPy and Pillow": lambda: numpy_and_pillow(voxels, window)}
    assert np.abs(ours().astype(int) - numpy_and_pillow(voxels, window)).max() <= 1
    seconds = race(ours, peers, rounds=15, clock=time.process_time)
    record(
        f"a 448² frame from {dtype}, {'its own' if window == 'slice' else 'a fixed'} window",
        seconds["NumPy and Pillow"] / seconds["volgrid"],
        at_least=5,
        detail={name: total / len(voxels) for name, total in seconds.items()},
    )
