"""Distances between the surfaces of two label arrays.

A scan of one slice is a picture, and its surfaces are outlines.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Grid
from volgrid.geometry.warp import Floats, Ints
from volgrid_kernels import surfaces as kernels
from volgrid_kernels.arrays import readonly
from volgrid_kernels.threads import run_blocks

_BALL_VOXELS = 1500  # past about this many steps, a k-d tree is quicker than walking
_ROUNDING = 1 + 1e-6  # headers round the spacing, and a distance of one voxel must not pass a tolerance of one voxel


class Distances(NamedTuple):
    """From each element of one surface to the nearest of the other, in mm. Without `areas` they weigh the same."""

    mm: Floats
    areas: Floats | None = None

    def mean(self) -> float:
        return float(np.average(self.mm, weights=self.areas))

    def share_within(self, tolerance_mm: float) -> float:
        return float(np.average(self.mm <= tolerance_mm * _ROUNDING, weights=self.areas))

    def percentile(self, percent: float) -> float:
        """Interpolated as MONAI's, or with areas the least distance that so much of the surface is within."""
        mm, areas = self
        if areas is None:
            return float(np.percentile(mm, percent))
        beyond = areas.sum() * (1 - percent / 100)
        # Only the farthest fifth is sorted, if that has enough of the area.
        far = mm > np.quantile(mm[:: 1 + len(mm) // 512], 0.8)
        if areas[far].sum() > beyond * 1.001:
            mm, areas = mm[far], areas[far]
        order = np.argsort(-mm)
        at = np.searchsorted(areas[order].cumsum(), beyond, "right")
        return float(mm[order[min(int(at), len(order) - 1)]])


@dataclass(frozen=True, eq=False)
class SurfaceDistances:
    """From the prediction's surface to the reference's, and from the reference's to the prediction's."""

    from_predicted: Distances
    from_truth: Distances

    @cached_property
    def both(self) -> Distances:
        """The two directions together."""
        there, back = self.from_predicted, self.from_truth
        mm = np.concatenate([there.mm, back.mm])
        if there.areas is None or back.areas is None:
            return Distances(mm)
        return Distances(mm, np.concatenate([there.areas, back.areas]))

    def hausdorff(self, percent: float = 100) -> float:
        """The greater of the two directions' percentiles."""
        return max(self.from_predicted.percentile(percent), self.from_truth.percentile(percent))


class OuterVoxels(NamedTuple):
    """A mask with only the outer voxels of each label, and their flat `places`, label after label."""

    labels: NDArray[Any]
    places: NDArray[Any]
    ends: Ints

    @classmethod
    def of(cls, mask: NDArray[Any]) -> "OuterVoxels":
        outer = np.empty_like(mask)
        run_blocks(partial(kernels.keep_surfaces, mask, outer), len(mask), min_block=8)
        ends = np.bincount(outer[outer != 0], minlength=np.iinfo(mask.dtype).max + 1).cumsum()
        places = np.empty(ends[-1], np.min_scalar_type(-2 * mask.size))
        kernels.sort_places(outer, np.r_[0, ends], places)
        return cls(outer, places, ends)

    def places_of(self, label: int) -> NDArray[Any]:
        return self.places[self.ends[label - 1] : self.ends[label]]


def voxel_distances(truth: OuterVoxels, predicted: OuterVoxels, label: int, grid: Grid) -> SurfaceDistances:
    """Between the centres of the label's outer voxels. Both masks must have it."""
    true_places = truth.places_of(label)
    predicted_places = predicted.places_of(label)
    there = _nearest(predicted_places, truth.labels, true_places, label, grid)
    back = _nearest(true_places, predicted.labels, predicted_places, label, grid)
    return SurfaceDistances(Distances(there), Distances(back))


def area_distances(truth: NDArray[Any], predicted: NDArray[Any], label: int, grid: Grid) -> SurfaceDistances:
    """Between the surface elements at the voxels' corners, each with the area of its marching-cubes patch.

    The arrays may be cut to any box of `grid` that holds the label.
    """
    true_surface, true_places, true_areas = _surface_elements(truth == label, grid)
    predicted_surface, predicted_places, predicted_areas = _surface_elements(predicted == label, grid)
    there = _nearest(predicted_places, true_surface, true_places, 1, grid)
    back = _nearest(true_places, predicted_surface, predicted_places, 1, grid)
    return SurfaceDistances(Distances(there, predicted_areas), Distances(back, true_areas))


def _surface_elements(mask: NDArray[np.bool_], grid: Grid) -> tuple[NDArray[Any], Ints, Floats]:
    """An array that is 1 at each corner on the surface, the flat places of those, and their areas."""
    # A picture has no faces above and below, so its one flat axis is not padded.
    padded = np.not_equal(grid.shape, 1) | (grid.shape.count(1) > 1)
    inside = np.pad(mask, np.c_[padded, padded].astype(int)).view(np.uint8)
    codes, on_surface = np.empty((2, *(mask.shape + padded)), np.uint8)
    kernels.corner_codes(readonly(inside), codes, on_surface)
    places = np.flatnonzero(on_surface.view(np.bool_))
    return on_surface, places, _areas(tuple(grid.spacing_mm.tolist()))[codes.take(places)]


def _nearest(places: NDArray[Any], other: NDArray[Any], other_places: NDArray[Any], label: int, grid: Grid) -> Floats:
    """From flat `places` to the nearest `label` in `other`. Walking outwards finds most, and a tree the rest."""
    steps, lengths = _ball(grid)
    found = np.empty(len(places), np.int64)
    walk = partial(kernels.nearest_steps, places.astype(np.int64, copy=False), label, other, steps, found)
    run_blocks(walk, len(found), min_block=1 << 12)
    distances = lengths[found]
    far = np.isnan(distances)
    if far.any():
        from scipy.spatial import KDTree

        ours, theirs = (np.transpose(np.unravel_index(one, other.shape)) for one in (places[far], other_places))
        tree = KDTree(theirs @ grid.affine[:3, :3].T, 32, compact_nodes=False, balanced_tree=False)
        distances[far] = tree.query(ours @ grid.affine[:3, :3].T)[0]
    return distances


@lru_cache(8)
def _ball(grid: Grid) -> tuple[Ints, Floats]:
    """Every step up to some length in mm, shortest first; and their lengths, with a NaN after the last."""
    to_mm = grid.affine[:3, :3]
    radius = (_BALL_VOXELS * abs(np.linalg.det(to_mm)) * 3 / (4 * np.pi)) ** (1 / 3)
    per_mm = np.linalg.norm(np.linalg.inv(to_mm), axis=1)
    radius = min(radius, 64 / per_mm.max())
    reach = (radius * per_mm).astype(np.int64)
    steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    lengths = np.linalg.norm(steps @ to_mm.T, axis=1)
    order = np.argsort(lengths)[: np.count_nonzero(lengths < radius)]
    return steps[order], np.append(lengths[order], np.nan)


@lru_cache(8)
def _areas(spacing_mm: tuple[float, ...]) -> Floats:
    from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

    return np.asarray(create_table_neighbour_code_to_surface_area(spacing_mm))
