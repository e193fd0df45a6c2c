"""Drawing a layer with numba, on all cores.

Voxels are windowed first and then resized with Pillow's bilinear filter, which smooths when shrinking. NaN is black,
and complex voxels show their magnitude. Where two percentiles coincide, as in a sparse mask, the extremes are used.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.render.layers import Layer, image_axes, layer_spans, oblique_matrix, stored_levels
from volgrid.render.volumes import percentile_ends, stored_percents
from volgrid_kernels.arrays import readonly, to_numpy
from volgrid_kernels.draw import draw, reslice
from volgrid_kernels.taps import taps
from volgrid_kernels.threads import run_blocks

_FRAMES_AT_ONCE = 4  # their slices stay in the cache between steps


def draw_layer(layer: Layer, view: View) -> NDArray[np.uint8]:
    """(frames, height, width)."""
    out = np.empty((len(view), *view.size[::-1]), np.uint8)
    rows, columns = map(taps, image_axes(view))
    voxels, spans, matrix = to_numpy(layer.voxels), layer_spans(layer, view), oblique_matrix(view)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, _FRAMES_AT_ONCE):
            part = slice(first, min(first + _FRAMES_AT_ONCE, stop))
            if matrix is None:
                planes = _slabs(voxels, spans[part], layer.slope)
                planes, levels = _windowed(planes, layer, layer.slope, layer.intercept)
            else:
                planes = np.empty((len(spans[part]), *view.shape[1:]), np.float32)
                reslice(readonly(voxels), matrix, spans[part], layer.slope, layer.intercept, planes)
                planes, levels = _windowed(planes, layer, 1.0, 0.0)
            draw(readonly(planes), np.array(levels, np.float32), rows, columns, out[part])

    run_blocks(work, len(view), min_block=2 * _FRAMES_AT_ONCE)
    return out


def _slabs(voxels: NDArray[Any], spans: NDArray[np.int64], slope: float) -> NDArray[Any]:
    """The brightest of each span of slices. Single slices that follow one another are not copied."""
    bounds = spans.tolist()
    if bounds == [[at, at + 1] for at in range(bounds[0][0], bounds[-1][1])]:
        return np.ascontiguousarray(voxels[bounds[0][0] : bounds[-1][1]])
    planes = np.empty((len(spans), *voxels.shape[1:]), voxels.dtype)
    brightest = np.fmax if slope > 0 else np.fmin
    for plane, (first, stop) in zip(planes, bounds, strict=True):
        plane[:] = voxels[first] if stop == first + 1 else brightest.reduce(voxels[first:stop])
    return planes


def _windowed(planes: NDArray[Any], layer: Layer, slope: float, intercept: float) -> tuple[NDArray[Any], list[Any]]:
    """The planes to draw, and the (low, gain) of each."""
    if layer.ends is not None:
        return planes, [stored_levels(layer.ends, slope, intercept)] * len(planes)
    if layer.window.kind == "peak":
        real = planes if (slope, intercept) == (1, 0) else (planes * np.float64(slope) + intercept).astype(np.float32)
        real = np.where(np.isfinite(real) & (real > 0), real, 0)
        peaks = real.max(axis=(1, 2), keepdims=True)
        return (real / np.where(peaks > 0, peaks, 1) * 255).astype(np.uint8), [(0, 1)] * len(planes)
    found = np.array([percentile_ends(plane, *stored_percents(layer.window, slope)) for plane in planes])
    return planes, [stored_levels(ends, slope, intercept) for ends in np.sort(found * slope + intercept)]
