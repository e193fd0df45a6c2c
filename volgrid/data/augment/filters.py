"""Blur and low resolution along one axis, each as the matrix that a line of voxels is multiplied by."""

import numpy as np
from scipy import ndimage

from volgrid.geometry.warp import Floats


def gaussian(length: int, sigma: float) -> Floats:
    return ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode="mirror", truncate=3)


def down_and_up(length: int, share: float) -> Floats:
    """Keeps that `share` of the voxels, by nearest neighbour, and interpolates linearly between them."""
    kept = max(1, round(length * share))
    nearest = np.eye(length)[(2 * np.arange(kept) + 1) * length // (2 * kept)]
    places = ((np.arange(length) + 0.5) * kept / length - 0.5).clip(0, kept - 1)
    below = places.astype(int)
    beyond = (places % 1)[:, None]
    return nearest[below] * (1 - beyond) + nearest[np.minimum(below + 1, kept - 1)] * beyond


FILTERS = {"blur": gaussian, "low_resolution": down_and_up}
