"""Draws the spatial steps of an `Augment`. They are defined in millimetres, so unequal spacing shears nothing.

A scan's slices are thick if they are three or more times its finest spacing. With `thick_slice_rotate`, which
`Augment.nnunet()` sets, its patches turn by up to that angle in the plane of the slices only, or by 30° with paired
labels. No zoom, elastic step or loss of resolution then crosses the slices.

Under any `Augment`, a flat patch turns only in its plane. A patch is flat if it has one slice, or under an eighth as
many slices as rows and columns.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from volgrid.data.augment.settings import Augment, angle_ranges, checked_flips, happens
from volgrid.data.cases import Case
from volgrid.data.samplers import LesionPlace, Spot
from volgrid.geometry.warp import Elastic, Floats, Warp, crop_matrix, moved

_THICK = 3 - 1e-3  # slices count as thick from this many times the finest spacing
_FLAT = 8  # a patch counts as flat if its other sides are over this many times as long
_THIN = 4  # a lesion that spans fewer voxels of the grid on some axis could fall between them
_ELASTIC_CELLS = 4  # along the patch's longest side
_NO_FOLD = 0.4  # a cubic B-spline cannot fold while its controls move less than this share of their distance


class ItemPlace(NamedTuple):
    """`warp` leads to the case's grid, from the near corner of an item of `size`. The rest of that is padding.

    No step crosses the axis `across`. A `mirrored` patch has the patient's left on its right.
    """

    start: Sequence[int]
    size: Sequence[int]
    warp: Warp
    across: int | None
    mirrored: bool


def draw_place(
    augment: Augment, case: Case, spot: Spot, rng: np.random.Generator, *, may_mirror: bool = True
) -> ItemPlace:
    """Unless it `may_mirror`, the patch is not flipped from left to right."""
    return draw_place_across(augment, case, spot, _across(augment, case, spot.size), rng, may_mirror=may_mirror)


def draw_place_across(
    augment: Augment, case: Case, spot: Spot, across: int | None, rng: np.random.Generator, *, may_mirror: bool = True
) -> ItemPlace:
    (start, size, lesion, overhangs), affine = spot, np.array(case.grid.affine)
    shape = np.array(size) if overhangs else np.minimum(size, np.subtract(case.grid.shape, start))
    allowed = (shape > 1) & checked_flips(augment.flip) & happens("flip", augment.probability, rng)
    if not may_mirror:
        allowed[left_right_axis(affine)] = False
    flips = allowed & (rng.random(3) < 0.5)
    # The patch moves by less than a voxel if that is needed to show a thin part of a mask.
    thin = lesion is not None and lesion.in_mask and np.ptp(lesion.vertices, axis=0).min() < _THIN
    shift = lesion.point - np.rint(lesion.point) if lesion and thin else 0
    warp = Warp(crop_matrix(np.add(start, shift), shape, flips), tuple(shape.tolist()))
    linear, elastic = _distortion(augment, affine, size, across, rng)
    if elastic or (linear != np.eye(3)).any():
        warp = _distorted(warp, size, linear, elastic, lesion)
    mirrored = flips.any() and case.grid.oriented and flips[left_right_axis(case.grid.affine)]
    return ItemPlace(start, size, warp, across, bool(mirrored))


def left_right_axis(affine: ArrayLike) -> int:
    steps = np.array(affine)[:3, :3]
    return int((np.abs(steps[0]) / np.linalg.norm(steps, axis=0)).argmax())


def _across(augment: Augment, case: Case, size: Sequence[int]) -> int | None:
    """The short axis of a flat patch, or the one across thick slices: of the grid, or else of its scan."""
    shortest, middle, _ = sorted(size)
    if shortest == 1 or middle > _FLAT * shortest:
        return int(np.argmin(size))
    if augment.thick_slice_rotate is None:
        return None
    own = np.array(case.grid.affine)[:3, :3]
    for steps in (own, own @ next(case.sources()).to_grid[:3, :3]):
        spacing = np.linalg.norm(steps, axis=0)
        if spacing.max() >= _THICK * spacing.min():
            return int(np.abs(steps[:, spacing.argmax()] @ own / np.linalg.norm(own, axis=0)).argmax())
    return None


def _distortion(
    augment: Augment, affine: Floats, size: Sequence[int], across: int | None, rng: np.random.Generator
) -> tuple[Floats, Elastic | None]:
    """The 3×3 matrix from a step in the patch to a step in the grid, and any elastic part."""
    free, change, elastic = np.arange(3) != across, np.eye(3), None
    if happens("rotate", augment.probability, rng):
        turn = augment.thick_slice_rotate
        for axis, ends in enumerate(angle_ranges(augment)):
            if across in (None, axis):
                ends = ends if across is None or turn is None else (-turn, turn)
                change = _rotation(axis, np.radians(rng.uniform(*ends))) @ change
    if augment.zoom and happens("zoom", augment.probability, rng):
        change = change * np.where(free, rng.uniform(1 / augment.zoom[1], 1 / augment.zoom[0]), 1)
    if isinstance(augment.elastic, tuple) and happens("elastic", augment.probability, rng):
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        cell_mm = (spacing * size).max() / _ELASTIC_CELLS
        reach = min(rng.uniform(*augment.elastic), _NO_FOLD * cell_mm) / spacing * free
        controls = rng.uniform(-1, 1, (3, *Elastic.lattice(size, cell_mm / spacing)))
        elastic = Elastic(controls * reach[:, None, None, None], cell_mm / spacing)
    if (change == np.eye(3)).all():
        return change, elastic
    to_mm, from_mm = _axes_mm(affine[:3, :3].tobytes(), across or 0)
    return from_mm @ change @ to_mm, elastic


@lru_cache(1024)
def _axes_mm(steps: bytes, across: int) -> tuple[Floats, Floats]:
    """From a grid's voxels to millimetres along perpendicular axes that lie as near its own as can be, and back."""
    order = np.argsort(np.arange(3) == across, kind="stable")  # so that the first two span the slices' plane
    to_mm: Floats = np.linalg.qr(np.frombuffer(steps).reshape(3, 3)[:, order]).R
    to_mm = (to_mm * np.sign(to_mm.diagonal())[:, None])[np.ix_(*[np.argsort(order)] * 2)]
    return to_mm, np.linalg.inv(to_mm)


def _distorted(
    crop: Warp, size: Sequence[int], linear: Floats, elastic: Elastic | None, lesion: LesionPlace | None
) -> Warp:
    """The map of a patch of `size` that is distorted about the middle of `crop`, or about the lesion in it.

    The lesion's point falls on a voxel's centre, and the patch moves as far as it must to hold the lesion's box.
    """
    matrix, final, spare = np.eye(4), np.subtract(size, 1), np.subtract(size, crop.shape)
    matrix[:3, :3] = linear @ crop.matrix[:3, :3]
    warp = Warp(matrix, tuple(size), elastic)
    if lesion is None:
        matrix[:3, 3] = moved(crop.matrix, (final - spare) / 2) - moved(matrix, final / 2)
        return warp
    offsets = np.linalg.solve(matrix[:3, :3], (lesion.vertices - lesion.point).T).T
    margin = 2 * warp.reach - 0.5  # the elastic part may move the point one way, and the box's edge the other
    ends = np.sort([np.ceil(margin - offsets.min(axis=0)), np.floor(final - margin - offsets.max(axis=0))], axis=0)
    pivot = np.rint(crop.backward(lesion.point) + spare / 2).clip(*ends).clip(0, final)
    matrix[:3, 3] = lesion.point - warp.forward(pivot[None])[0]
    return warp


def _rotation(axis: int, radians: float) -> Floats:
    matrix, one, other = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
    matrix[one, one] = matrix[other, other] = math.cos(radians)
    matrix[other, one], matrix[one, other] = math.sin(radians), -math.sin(radians)
    return matrix
