"""Draws the spatial steps of an `Augment`. They are defined in millimetres, so unequal spacing shears nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volgrid.data.augment import Augment, angle_ranges, happens
from volgrid.geometry.warp import Elastic, Floats

_THICK = 3 - 1e-3  # slices count as thick from this many times the finest spacing
_ELASTIC_CELLS = 4  # along the patch's longest side
_NO_FOLD = 0.4  # a cubic B-spline cannot fold while its controls move less than this share of their distance


class Distortion(NamedTuple):
    """`linear` is 3×3, from a step in the patch to a step in the grid that it is cut from."""

    linear: Floats
    elastic: Elastic | None


def thick_axis(augment: Augment, grid_affine: Floats, scan_affine: Floats) -> int | None:
    """The grid's axis that the steps leave alone: the one across thick slices, of the grid or else of its scan."""
    if augment.thick_slice_rotate is None:
        return None
    for steps in (grid_affine[:3, :3], scan_affine[:3, :3]):
        spacing = np.linalg.norm(steps, axis=0)
        if spacing.max() >= _THICK * spacing.min():
            directions = grid_affine[:3, :3] / np.linalg.norm(grid_affine[:3, :3], axis=0)
            return int(np.abs(steps[:, spacing.argmax()] @ directions).argmax())
    return None


def draw_distortion(
    augment: Augment, grid_affine: Floats, size: Sequence[int], thick: int | None, rng: np.random.Generator
) -> Distortion | None:
    """None if the draw leaves the patch as it is."""
    free, across = np.arange(3) != thick, thick or 0
    order = np.argsort(np.arange(3) == across, kind="stable")  # so that the first two span the slices' plane
    axes_mm: Floats = np.linalg.qr(grid_affine[:3, order]).R
    axes_mm = (axes_mm * np.sign(axes_mm.diagonal())[:, None])[np.ix_(*[np.argsort(order)] * 2)]
    change, elastic = np.eye(3), None
    if happens("rotate", augment.probability, rng):
        turn = augment.thick_slice_rotate or 0
        ranges = angle_ranges(augment) if thick is None else [(0, 0) if one else (-turn, turn) for one in free]
        for axis, ends in enumerate(ranges):
            change = _rotation(axis, np.radians(rng.uniform(*ends))) @ change
    if augment.zoom and happens("zoom", augment.probability, rng):
        change = change * np.where(free, rng.uniform(1 / augment.zoom[1], 1 / augment.zoom[0]), 1)
    if isinstance(augment.elastic, tuple) and happens("elastic", augment.probability, rng):
        spacing = np.linalg.norm(axes_mm, axis=0)
        cell_mm = (spacing * size).max() / _ELASTIC_CELLS
        reach = min(rng.uniform(*augment.elastic), _NO_FOLD * cell_mm) / spacing * free
        controls = rng.uniform(-1, 1, (3, *Elastic.lattice(size, cell_mm / spacing)))
        elastic = Elastic(controls * reach[:, None, None, None], cell_mm / spacing)
    if elastic is None and (change == np.eye(3)).all():
        return None
    return Distortion(np.linalg.solve(axes_mm, change @ axes_mm), elastic)


def _rotation(axis: int, radians: float) -> Floats:
    matrix, plane = np.eye(3), [(axis + 1) % 3, (axis + 2) % 3]
    matrix[np.ix_(plane, plane)] = [[np.cos(radians), -np.sin(radians)], [np.sin(radians), np.cos(radians)]]
    return matrix
