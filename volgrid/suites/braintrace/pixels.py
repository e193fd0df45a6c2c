"""The benchmark's pictures: stored axes, no spacing, and a window for each slice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Grid, View

_LONGEST_SIDE = 512
_AXES = {"sagittal": (2, 0, 1), "coronal": (1, 0, 2)}  # of a stored (k, j, i) array: frames, rows, columns

Floats = NDArray[np.floating]


def plane_axes(plane: str) -> tuple[int, int, int]:
    return _AXES.get(plane, (0, 1, 2))


def real_voxels(scan: Any, region: tuple[slice, ...] = ()) -> NDArray[np.float64]:
    """With the header's scaling in float64. A fourth axis gives its first volume."""
    stored = scan.stored[(0,) * (scan.ndim - 3) + (region or (slice(None),))]
    return np.nan_to_num(stored.astype(np.float64) * scan.slope + scan.intercept, posinf=0, neginf=0)


def windowed(values: Floats) -> Floats:
    """0 to 1 between the 1st and 99th percentiles of the values above 0."""
    positive = values[values > 0]
    low, high = np.percentile(positive, [1, 99]) if positive.size else (values.min(), values.max())
    return np.clip((values - low) / max(high - low, 1e-6), 0, 1)


def slice_pixels(plane: Floats) -> NDArray[np.uint8]:
    """`plane` has the stored order, which is the transpose of the file's: turning that anticlockwise flips the rows."""
    from PIL import Image

    image = Image.fromarray((windowed(plane) * 255).astype(np.uint8)[::-1])
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    return np.asarray(image)


def picture(scan: Any, plane: str, index: int | None) -> tuple[NDArray[np.uint8], View]:
    """One slice, or with no `index` the maximum projection; and the view that places it in the scan."""
    axes = plane_axes(plane)
    region = () if index is None else (*[slice(None)] * axes[0], slice(index, index + 1))
    pixels = slice_pixels(real_voxels(scan, region).max(axis=axes[0]))
    return pixels, _view(scan.grid, axes, index, pixels.shape[::-1])


def _view(grid: Grid, axes: tuple[int, int, int], index: int | None, size: tuple[int, ...]) -> View:
    depth, height, width = (grid.shape[axis] for axis in axes)
    codes = grid.axis_codes
    return View.stored(grid, window="slice:1:99").replace(
        plane=codes and {"S": "axial", "I": "axial", "A": "coronal", "P": "coronal"}.get(codes[axes[0]], "sagittal"),
        axes=axes,
        slices=(depth // 2 if index is None else index,),
        slab=2 * depth if index is None else 1,
        flips=(True, False),
        crop=(0, 0, width, height),
        resized=size,
    )
