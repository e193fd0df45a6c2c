"""A cohort's intensities under its masks, which nnU-Net normalises CT by."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.data.grids import Placed
from volgrid.errors import InputError
from volgrid.geometry.moving import moved_boxes
from volgrid.geometry.sampling import sample_nearest
from volgrid.geometry.warp import Warp, crop_matrix
from volgrid.store.summaries import MAX_COMPONENTS

CLIP_PERCENTILES = (0.5, 99.5)
_SAMPLES, _MOST_SAMPLES = 100_000, 20_000_000  # of a session, and of the cohort
_SLAB, _MOST_READ = 4, 1 << 24  # slices read together, and voxels read of one scan


def foreground_rule(pairs: Sequence[tuple[Placed, Placed]]) -> tuple[float, float, float, float]:
    """(low, high, mean, deviation) of each image's native voxels where its mask is not 0.

    Every session that has foreground weighs the same, as in nnU-Net, by giving equally many of its quantiles.
    """
    count = max(1, min(_SAMPLES, _MOST_SAMPLES // len(pairs)))
    samples = []
    for image, mask in pairs:
        values = np.sort(np.concatenate([np.empty(0, np.float32), *_values(image, mask)]))
        if len(values):
            samples.append(values[(2 * np.arange(count) + 1) * len(values) // (2 * count)])
    if not samples:
        raise InputError(
            f'normalise="foreground" found no foreground: {pairs[0][1].scan.key} and all other masks are empty. '
            "Name another mask, or another rule."
        )
    pooled = np.concatenate(samples, dtype=np.float64)
    low, high = np.percentile(pooled, CLIP_PERCENTILES).tolist()
    return low, high, float(pooled.mean()), float(pooled.std()) or 1.0


def _values(image: Placed, mask: Placed) -> Iterator[NDArray[Any]]:
    """Slab by slab through the box round the mask. Of a large box, slabs are taken at even steps."""
    shape, to_mask = image.scan.grid.shape, np.linalg.solve(mask.affine, image.affine)
    parts = mask.scan.components
    corners = moved_boxes(parts, np.linalg.inv(to_mask), shape).corners
    if not len(corners):
        return
    start, end = np.floor(corners[:, 2::-1].min(axis=0)).astype(int), np.ceil(corners[:, :2:-1].max(axis=0)).astype(int)
    if len(parts) >= MAX_COMPONENTS:  # smaller parts may lie anywhere
        start, end = np.zeros(3, int), np.array(shape)
    for first in range(start[0], end[0], _SLAB * -(-int((end - start).prod()) // _MOST_READ)):
        values = image.scan[..., first : min(first + _SLAB, end[0]), start[1] : end[1], start[2] : end[2]]
        warp = Warp(to_mask @ crop_matrix([first, *start[1:]]), values.shape[-3:])
        near, far = warp.bounds(mask.scan.grid.shape)
        marked = np.nan_to_num(mask.scan[..., *map(slice, near, far)]).reshape(far - near) != 0
        sample_nearest(marked.view(np.uint8), warp, inside := np.empty(warp.shape, np.uint8), near)
        values = values[..., inside.view(np.bool_)].ravel()
        yield values[np.isfinite(values)]
