"""A scan's three planes. They are its own voxels' planes, so a tilted scan is shown as it was acquired."""

from functools import lru_cache
from typing import Any

import numpy as np

from volgrid.geometry import Grid, View
from volgrid.geometry.grid import PLANES
from volgrid.report.shared.captions import patient_sides

_UNORIENTED = ("Stored slices", "Along rows", "Along columns")


@lru_cache(maxsize=64)
def plane_view(grid: Grid, axis: int) -> View:
    """The slices of one array axis, with a pixel for each voxel. The page stretches them to their millimetres."""
    view = View.stored(grid).replace(slices=[0])
    if grid.axis_codes:
        view = View.of(grid, PLANES["RASLPI".index(grid.axis_codes[axis]) % 3], size=1)
    axes = view.axes if grid.oriented else (axis, *sorted({0, 1, 2} - {axis}))
    depth, height, width = (grid.shape[along] for along in axes)
    slices = view.slices if grid.oriented else range(depth)
    return view.replace(axes=axes, slices=slices, crop=(0, 0, width, height), resized=(width, height), padding=[0] * 4)


def for_overlay(view: View, side: int) -> View:
    """About `side` square pixels across, as an outline is one pixel thick. A voxel is a whole number of them."""
    spacing = view.grid.spacing_mm[[view.axes[2], view.axes[1]]]
    pixel = (spacing * view.resized).max() / side
    return view.replace(resized=np.maximum(np.rint(spacing / pixel), 1).astype(int) * view.resized)


def describe_plane(grid: Grid, axis: int) -> dict[str, Any]:
    view = plane_view(grid, axis)
    label = _UNORIENTED[axis]
    if view.plane:
        normal = np.cross(*grid.affine[:3, view.axes[1:]].T)
        tilt = np.degrees(np.arccos(min(abs(normal[PLANES.index(view.plane)]) / np.linalg.norm(normal), 1)))
        label = view.plane.capitalize() + f", tilted {tilt:.0f}°" * bool(tilt >= 1)
    return {
        "label": label,
        "axes": view.axes,
        "flips": view.flips,
        "backwards": view.slices[0] > view.slices[-1],
        "size": (grid.spacing_mm[[view.axes[2], view.axes[1]]] * view.resized).tolist(),
        "sides": view.sides,
        "places": patient_sides(view),
    }
