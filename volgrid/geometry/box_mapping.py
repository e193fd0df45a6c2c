"""Carries 3D boxes from one grid to another, and cuts them into slices. Corners are (n, 6) arrays of x, y, z edges."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid

MAX_SECTIONS = 100_000_000
_SLACK = 1e-6  # of a slice: rounding must not put a box on its neighbour
_VERTICES = np.array(list(product((0, 3), (1, 4), (2, 5))))
_EDGES = np.array([(vertex, vertex | bit) for vertex in range(8) for bit in (1, 2, 4) if not vertex & bit])

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
_INDEX_VERTICES = list(product((2, 5), (1, 4), (0, 3)))
_PARALLEL = 1e-3  # the most that a step may stray onto another axis, as a share of it


def slice_spans(corners: Floats) -> tuple[Floats, Floats]:
    """The first slice that each box reaches into, and one past the last. A flat box lies on one slice."""
    first = np.floor(corners[:, 2] + _SLACK)
    return first, np.maximum(np.ceil(corners[:, 5] - _SLACK), first + 1)


def expand(start: NDArray[np.number], stop: NDArray[np.number]) -> tuple[Indices, Indices]:
    """Every (row, value) with start[row] <= value < stop[row], by row and then by value."""
    lengths = np.maximum(stop - start, 0)
    if (total := lengths.sum()) > MAX_SECTIONS:
        raise InputError(
            f"These boxes cross {total:,.0f} frames in all, and the limit is {MAX_SECTIONS:,}. "
            "Check that z counts slices, or convert fewer boxes at a time."
        )
    counts = lengths.astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (start.astype(np.int64) - counts.cumsum() + counts)[rows]


def vertices_mm(corners: Floats, grid: Grid) -> Floats:
    """The (n, 8, 3) vertices of boxes in a grid's voxels, in RAS mm."""
    return grid.to_mm(corners[:, _VERTICES][..., ::-1] - 0.5)


def vertices_on(target: Grid, corners: Floats, source: Grid) -> Floats:
    """The (n, 8, 3) vertices of boxes in one grid's voxels, as x, y, z edges of another's."""
    return target.to_indices(vertices_mm(corners, source))[..., ::-1] + 0.5


def enclose(vertices: Floats) -> Floats:
    """The least upright box round each set of vertices."""
    return np.hstack([vertices.min(axis=1), vertices.max(axis=1)])


def cross_sections(vertices: Floats, near: Indices, far: Indices) -> Floats:
    """The (n, 4) least rectangles round the part of each tilted box that lies between two heights in z.

    That part is convex, so its extremes are at the ends of the box's twelve edges, once those are cut to the slab.
    """
    start, step = vertices[:, _EDGES[:, 0]], vertices[:, _EDGES[:, 1]] - vertices[:, _EDGES[:, 0]]
    heights = np.stack([near - _SLACK, far + _SLACK])[..., None] - start[..., 2]
    crossings = np.sort(heights / np.where(np.abs(step[..., 2]) < 1e-12, 1e-12, step[..., 2]), axis=0)
    inside = ((crossings[0] <= 1) & (crossings[1] >= 0))[..., None]
    ends = start[..., :2] + np.clip(crossings, 0, 1)[..., None] * step[..., :2]
    return np.hstack(
        [ends.min(axis=(0, 2), where=inside, initial=np.inf), ends.max(axis=(0, 2), where=inside, initial=-np.inf)]
    )


def moved_boxes(boxes: Boxes, index_to_index: NDArray[np.floating], shape: Sequence[int]) -> Boxes:
    """The least box around each moved one, cut to an array of `shape` or dropped if outside it.

    Edges are (x, y, z) and indices are (slice, row, column), half a voxel apart.
    """
    if not len(boxes):
        return boxes
    indices = boxes.corners[:, _INDEX_VERTICES] - 0.5
    edges = (indices @ index_to_index[:3, :3].T + index_to_index[:3, 3] + 0.5)[..., ::-1].round(9)
    placed = boxes.replace(corners=np.hstack([edges.min(axis=1), edges.max(axis=1)]))
    return placed[~placed.outside(shape[::-1])].clip(shape[::-1])


def on_slices(boxes: Boxes, axis: int) -> Boxes:
    """Each slice along that array axis gets the boxes that hold its middle."""
    ends = [2 - axis, 5 - axis]
    first, stop = np.ceil(boxes.corners[:, ends] - 0.5).T
    rows, slices = expand(first, stop)
    corners = boxes.corners[rows]
    corners[:, ends] = np.column_stack([slices, slices + 1])
    return boxes[rows].replace(corners=corners)


def parallel_axis(index_to_index: NDArray[np.floating], axis: int) -> int | None:
    """The other array's axis that runs along this one's. None if the arrays are tilted to each other."""
    steps = np.abs(index_to_index[:3, :3])
    is_tilted = ((steps > _PARALLEL * steps.max(axis=0)).sum(axis=0) > 1).any()
    return None if is_tilted else int(steps[:, axis].argmax())
