"""A view as work for the kernels: the voxels that it needs, and one layer for each colour channel."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry import View, Window
from volgrid.render.volumes import Renderable, renderable
from volgrid_kernels.arrays import is_tensor
from volgrid_kernels.taps import Axis

MAX_PIXELS = 2**32


class Layer(NamedTuple):
    """One channel's voxels, with their axes in the view's order."""

    voxels: Any
    positions: tuple[int, ...]
    """Where each frame's own slice lies along the first axis of `voxels`, or of the oblique grid."""
    slope: float
    intercept: float
    window: Window
    ends: Any
    """The real values of black and white, as a pair or a tensor; None if each frame has its own."""


def read_layers(scan: Any, view: View, volume: int = 0) -> list[Layer]:
    """One layer for grey; three for three scans or three windows. A scan is read once, however many layers it has."""
    scans: Sequence[Any] = scan if isinstance(scan, list | tuple) else [scan]
    if len(scans) not in (1, 3):
        raise InputError(f"Give one scan, or three for red, green and blue; not {len(scans)}.")
    if len(view) * max(math.prod(view.size), math.prod(view.shape[1:])) > MAX_PIXELS:
        raise InputError(f"{view} passes the limit of {MAX_PIXELS:,} pixels. Render fewer slices at a time.")
    layers = []
    for at, source in enumerate(map(Renderable.of, scans)):
        source.require(view.grid, volume)
        voxels, index = read_voxels(source, view, volume)
        for window in view.windows if len(scans) == 1 else [view.windows[at % len(view.windows)]]:
            ends = source.ends(window) if window.kind in ("values", "volume") else None
            layers.append(Layer(voxels, index, source.slope, source.intercept, window, ends))
    return layers


def image_axes(view: View) -> tuple[Axis, Axis]:
    """The rows and the columns."""
    (_, height, width), (x1, y1, x2, y2), (left, top, right, bottom) = view.shape, view.crop, view.padding
    return (
        Axis(height, view.flips[0], y1, y2, view.resized[1], top, bottom),
        Axis(width, view.flips[1], x1, x2, view.resized[0], left, right),
    )


def layer_spans(layer: Layer, view: View) -> Any:
    """`view.spans`, as positions in the layer."""
    return view.spans + np.subtract(layer.positions, view.slices)[:, None]


def oblique_matrix(view: View) -> Any:
    """The 3×4 that takes an oblique (slice, row, column, 1) to the scan's indices; None for other planes."""
    if view.resliced is None:
        return None
    return np.ascontiguousarray((np.linalg.inv(view.grid.affine) @ view.resliced.affine)[:3, [*view.axes, 3]])


def stored_levels(ends: tuple[float, float], slope: float, intercept: float) -> tuple[float, float]:
    """The (low, gain) for which (stored - low) * gain runs from 0 to 255. A window of no width is all black."""
    black, white = map(float, ends)
    return ((black - intercept) / slope, 255 * slope / (white - black)) if black < white else (0.0, 0.0)


def read_voxels(source: Renderable, view: View, volume: int) -> tuple[Any, tuple[int, ...]]:
    stored = source.stored
    lead = (volume,) * (len(stored.shape) - 3)
    axes = view.axes if view.resliced is None else (0, 1, 2)
    if is_tensor(stored):
        return renderable(stored[volume] if lead else stored).permute(axes), view.slices
    if view.resliced is not None:
        return np.ascontiguousarray(renderable(stored[(*lead, ...)])), view.slices
    shown = np.zeros(view.shape[0], bool)
    for first, stop in view.spans.tolist():
        shown[first:stop] = True
    needed = np.flatnonzero(shown)
    run = slice(needed[0], needed[-1] + 1) if shown[needed[0] : needed[-1]].all() else needed
    block = stored[
        (*(slice(at, at + 1) for at in lead), *(run if axis == axes[0] else slice(None) for axis in range(3)))
    ]
    return renderable(block[0] if lead else block).transpose(axes), tuple(np.searchsorted(needed, view.slices).tolist())
