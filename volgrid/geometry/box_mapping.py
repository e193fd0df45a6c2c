"""Carries 3D boxes from one grid to another, and cuts them into slices. Corners are (n, 6) arrays of x, y, z edges."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

MAX_SECTIONS = 100_000_000
_SLACK = 1e-6  # of a slice: rounding must not put a box on its neighbour
_PARALLEL = 1e-3  # the most that a step may stray onto another axis, as a share of it
_VERTICES = np.array(list(product((0, 3), (1, 4), (2, 5))))  # the x, y and z columns of each of a box's eight
# Two vertices share an edge if their numbers differ in one bit.
_EDGES = np.array([(vertex, vertex | bit) for vertex in range(8) for bit in (1, 2, 4) if not vertex & bit])


def moved_boxes(boxes: Boxes, index_to_index: NDArray[np.floating], shape: Sequence[int]) -> Boxes:
    """The smallest box round each moved one, cut to an array of `shape` or dropped if outside it."""
    if not len(boxes):
        return boxes
    indices = _vertex_indices(boxes.corners) @ index_to_index[:3, :3].T + index_to_index[:3, 3]
    vertices = _as_edges(indices).round(9)  # so that an edge on a voxel's face stays on it
    placed = boxes.replace(corners=enclose(vertices))
    size = shape[::-1]
    return placed[~placed.outside(size)].clip(size)


def vertices_mm(corners: Floats, grid: Grid) -> Floats:
    """The (n, 8, 3) vertices of boxes in a grid's voxels, in RAS mm."""
    return grid.to_mm(_vertex_indices(corners))


def vertices_on(target: Grid, corners: Floats, source: Grid) -> Floats:
    """The (n, 8, 3) vertices of boxes in one grid's voxels, as x, y, z edges of another's."""
    return _as_edges(target.to_indices(vertices_mm(corners, source)))


def enclose(vertices: Floats) -> Floats:
    """The smallest upright box round each set of vertices."""
    return np.hstack([vertices.min(axis=1), vertices.max(axis=1)])


def _vertex_indices(corners: Floats) -> Floats:
    """The (n, 8, 3) vertices of boxes as (slice, row, column) indices, which are half a voxel less than edges."""
    return corners[:, _VERTICES[:, ::-1]] - 0.5


def _as_edges(indices: Floats) -> Floats:
    return indices[..., ::-1] + 0.5


def parallel_axis(index_to_index: NDArray[np.floating], axis: int) -> int | None:
    """The other array's axis that runs along this one's. None if the arrays are tilted to each other."""
    steps = np.abs(index_to_index[:3, :3])
    axes_crossed = (steps > _PARALLEL * steps.max(axis=0)).sum(axis=0)
    if (axes_crossed > 1).any():
        return None
    return int(steps[:, axis].argmax())


def slice_spans(corners: Floats) -> tuple[Floats, Floats]:
    """The first slice that each box reaches into, and one past the last. A flat box lies on one slice."""
    first = np.floor(corners[:, 2] + _SLACK)
    return first, np.maximum(np.ceil(corners[:, 5] - _SLACK), first + 1)


def on_slices(boxes: Boxes, axis: int) -> Boxes:
    """Each slice along that array axis gets the boxes that hold its middle."""
    ends = [2 - axis, 5 - axis]  # the axis's two columns of the corners
    first, stop = np.ceil(boxes.corners[:, ends] - 0.5).T
    rows, slices = expand(first, stop)
    corners = boxes.corners[rows]
    corners[:, ends] = np.column_stack([slices, slices + 1])
    return boxes[rows].replace(corners=corners)


def cross_sections(vertices: Floats, near: Indices, far: Indices) -> Floats:
    """The (n, 4) smallest rectangles round the part of each tilted box that lies between two heights in z.

    That part is convex, so its extremes are at the ends of the box's twelve edges, once those are cut to the slab.
    """
    start = vertices[:, _EDGES[:, 0]]
    step = vertices[:, _EDGES[:, 1]] - start
    heights = np.stack([near - _SLACK, far + _SLACK])[..., None] - start[..., 2]
    rise = np.where(np.abs(step[..., 2]) < 1e-12, 1e-12, step[..., 2])  # a level edge crosses far away, or not at all
    # Where each edge enters and leaves the slab, as shares of its length.
    crossings = np.sort(heights / rise, axis=0)
    in_slab = ((crossings[0] <= 1) & (crossings[1] >= 0))[..., None]
    ends = start[..., :2] + np.clip(crossings, 0, 1)[..., None] * step[..., :2]
    low = ends.min(axis=(0, 2), where=in_slab, initial=np.inf)
    high = ends.max(axis=(0, 2), where=in_slab, initial=-np.inf)
    return np.hstack([low, high])


def expand(start: NDArray[np.number], stop: NDArray[np.number]) -> tuple[Indices, Indices]:
    """Every (row, value) with start[row] <= value < stop[row], by row and then by value."""
    lengths = np.maximum(stop - start, 0)
    total = lengths.sum()
    if total > MAX_SECTIONS:
        raise InputError(
            f"These boxes cross {total:,.0f} frames in all, and the limit is {MAX_SECTIONS:,}. "
            "Check that z counts slices, or convert fewer boxes at a time."
        )
    counts = lengths.astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    first_places = counts.cumsum() - counts
    offsets = start.astype(np.int64) - first_places
    return rows, np.arange(len(rows)) + offsets[rows]
