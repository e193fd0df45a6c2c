"""Distances between the surfaces of two label arrays, and the scores made of them.

A scan of one slice is a picture, and its surfaces are outlines.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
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

    def percentile(self, percent: float) -> float:
        """Interpolated as MONAI's, or with areas the least distance that so much of the surface is within."""
        if self.areas is None:
            return float(np.percentile(self.mm, percent))
        beyond = self.areas.sum() * (1 - percent / 100)
        far = self.mm > np.quantile(self.mm[:: 1 + len(self.mm) // 512], 0.8)  # so that fewer need sorting
        mm, areas = (self.mm[far], self.areas[far]) if self.areas[far].sum() > beyond * 1.001 else (self.mm, self.areas)
        order = np.argsort(-mm)
        return float(mm[order[np.searchsorted(areas[order].cumsum(), beyond, "right")]])


def surface_scores(there: Distances, back: Distances, tolerance_mm: float) -> dict[str, float]:
    """`there` is from the prediction to the reference."""
    mm = np.concatenate([there.mm, back.mm])
    areas = None if there.areas is None or back.areas is None else np.concatenate([there.areas, back.areas])
    return {
        "nsd": float(np.average(mm <= tolerance_mm * _ROUNDING, weights=areas)),
        "hd95": max(there.percentile(95), back.percentile(95)),
        "asd": float(np.average(there.mm, weights=there.areas)),
        "assd": float(np.average(mm, weights=areas)),
    }


def voxel_distances(
    truth: NDArray[Any], predicted: NDArray[Any], labels: Sequence[int], grid: Grid
) -> Iterator[tuple[int, tuple[Distances, Distances]]]:
    """Between the centres of each label's outer voxels. Both arrays must have all the `labels`."""
    surfaces = []
    for mask in (predicted, truth):
        run_blocks(partial(kernels.keep_surfaces, mask, outer := np.empty_like(mask)), len(mask), min_block=8)
        ends = np.bincount(outer[outer != 0], minlength=max(labels) + 1).cumsum()
        kernels.sort_places(outer, np.r_[0, ends], places := np.empty(ends[-1], np.min_scalar_type(-2 * mask.size)))
        surfaces.append((outer, places, ends))
    for label in labels:
        given, wanted = ((outer, places[ends[label - 1] : ends[label]]) for outer, places, ends in surfaces)
        there, back = _nearest(given[1], *wanted, label, grid), _nearest(wanted[1], *given, label, grid)
        yield label, (Distances(there), Distances(back))


def area_distances(truth: NDArray[Any], predicted: NDArray[Any], label: int, grid: Grid) -> tuple[Distances, Distances]:
    """Between the surface elements at the voxels' corners, each with the area of its marching-cubes patch.

    The arrays may be cut to any box of `grid` that holds the label.
    """
    surfaces, thick = [], np.not_equal(grid.shape, 1) | (grid.shape.count(1) > 1)
    for mask in (predicted, truth):
        inside = np.pad(mask == label, np.c_[thick, thick].astype(int)).view(np.uint8)
        codes, on_surface = np.empty((2, *(truth.shape + thick)), np.uint8)
        kernels.corner_codes(readonly(inside), codes, on_surface)
        places = np.flatnonzero(on_surface.view(np.bool_))
        surfaces.append((on_surface, places, _areas(tuple(grid.spacing_mm.tolist()))[codes.take(places)]))
    (given, given_places, given_areas), (wanted, wanted_places, wanted_areas) = surfaces
    there, back = (
        _nearest(given_places, wanted, wanted_places, 1, grid),
        _nearest(wanted_places, given, given_places, 1, grid),
    )
    return Distances(there, given_areas), Distances(back, wanted_areas)


def _nearest(places: Any, other: NDArray[Any], other_places: Any, label: int, grid: Grid) -> Floats:
    """From flat `places` to the nearest `label` in `other`. Walking outwards finds most, and a tree the rest."""
    (steps, lengths), found = _ball(grid), np.empty(len(places), np.int64)
    walk = partial(kernels.nearest_steps, places.astype(np.int64, copy=False), label, other, steps, found)
    run_blocks(walk, len(found), min_block=1 << 12)
    if (far := np.isnan(distances := lengths[found])).any():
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
