"""Scans to render, and a slow renderer made of NumPy, SciPy and Pillow to hold the fast ones to."""

import numpy as np
from PIL import Image
from scipy import ndimage

from volgrid.geometry import Grid
from volgrid.render.volumes import Renderable

GRID = Grid((7, 19, 23), [[0, 0, -1.0, 5], [0, 1.3, 0, -9], [-2.5, 0, 0, 2], [0, 0, 0, 1]])
VIEWS = [
    {},
    {"size": (270, 40), "slices": 2, "window": (20, 180)},
    {"plane": "coronal", "size": 9, "slices": [11, 2, 3], "window": "slice"},
    {"plane": "sagittal", "slab": 4, "slices": 3, "window": "slice:5:90", "crop": (2, 1, 15, 6)},
    {"slab": 3, "slices": 2, "window": ["volume:3:80", (0, 80), "slice"]},
    {"plane": (0.3, 0.2, 1), "size": 40, "slices": 3},
    {"plane": (1, -0.6, 0.1), "slab": 3, "slices": 2, "window": "slice"},
    {"slices": 2, "window": "peak"},
]


def noise(dtype="int16", slope=1.0, intercept=0.0, seed=0):
    voxels = np.random.default_rng(seed).uniform(0, 250, GRID.shape).astype(dtype)
    if voxels.dtype.kind == "f":
        voxels[3, 4, 5:8] = np.nan
    return Renderable(voxels, slope, intercept)


def plain_frames(scan, view):
    real = scan.stored.astype(np.float64) * scan.slope + scan.intercept
    whole = real
    if view.resliced is not None:
        points = view.grid.to_indices(view.resliced.to_mm(np.moveaxis(np.indices(view.resliced.shape), 0, -1)))
        inside = (np.abs(points - (np.array(real.shape) - 1) / 2) <= np.array(real.shape) / 2 + 2**-12).all(axis=-1)
        real = ndimage.map_coordinates(real, np.moveaxis(points, -1, 0), order=1, mode="nearest")
        real[~inside] = np.nan
    real = real.transpose(view.axes)[:, :: -1 if view.flips[0] else 1, :: -1 if view.flips[1] else 1]
    left, top, right, bottom = view.padding

    def frame(index, window):
        plane = np.fmax.reduce(real[max(index - (view.slab - 1) // 2, 0) : index + view.slab // 2 + 1])
        low, high = window.low, window.high
        if window.kind != "values":
            low, high = np.nanpercentile(whole if window.kind == "volume" else plane, [low, high])
        low = 0 if window.kind == "peak" else low
        grey = np.nan_to_num(np.clip((plane - low) / (high - low), 0, 1)) * 255
        image = Image.fromarray((grey if window.kind == "peak" else grey.round()).astype(np.uint8))
        resized = image.crop(view.crop).resize(view.resized, Image.Resampling.BILINEAR)
        return np.pad(resized, ((top, bottom), (left, right)))

    channels = np.array([[frame(index, window) for index in view.slices] for window in view.windows])
    return channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)


def worst_difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()
