"""A scan's three planes. They are its own voxels' planes, so a tilted scan is shown as it was acquired."""

from collections.abc import Sequence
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
    if grid.axis_codes:
        plane = PLANES["RASLPI".index(grid.axis_codes[axis]) % 3]
        view = View.of(grid, plane, size=1)
        axes = view.axes
        slices: Sequence[int] = view.slices
    else:
        view = View.stored(grid).replace(slices=[0])
        rows, columns = sorted({0, 1, 2} - {axis})
        axes = (axis, rows, columns)
        slices = range(grid.shape[axis])
    height, width = grid.shape[axes[1]], grid.shape[axes[2]]
    return view.replace(axes=axes, slices=slices, crop=(0, 0, width, height), resized=(width, height), padding=[0] * 4)


def for_overlay(view: View, side: int) -> View:
    """About `side` square pixels across, as an outline is one pixel thick. A voxel is a whole number of them."""
    spacing = view.grid.spacing_mm[[view.axes[2], view.axes[1]]]
    pixel_mm = (spacing * view.resized).max() / side
    pixels_per_voxel = np.maximum(np.rint(spacing / pixel_mm), 1).astype(int)
    return view.replace(resized=pixels_per_voxel * view.resized)


def describe_plane(grid: Grid, axis: int) -> dict[str, Any]:
    view = plane_view(grid, axis)
    return {
        "label": _plane_label(view),
        "axes": view.axes,
        "flips": view.flips,
        "backwards": view.slices[0] > view.slices[-1],
        "size": (grid.spacing_mm[[view.axes[2], view.axes[1]]] * view.resized).tolist(),
        "sides": view.sides,
        "places": patient_sides(view),
    }


def _plane_label(view: View) -> str:
    if not view.plane:
        return _UNORIENTED[view.axes[0]]
    normal = np.cross(*view.grid.affine[:3, view.axes[1:]].T)
    cosine = abs(normal[PLANES.index(view.plane)]) / np.linalg.norm(normal)
    tilt = np.degrees(np.arccos(min(cosine, 1)))
    label = view.plane.capitalize()
    return f"{label}, tilted {tilt:.0f}°" if tilt >= 1 else label
