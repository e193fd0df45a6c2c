"""Distances between the surfaces of two label arrays."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.ids import run_edges
from volgrid.geometry.warp import Floats, Ints
from volgrid_kernels import surfaces as kernels
from volgrid_kernels.threads import run_blocks

_BALL_VOXELS = 1500  # past about this many steps, a k-d tree is quicker than walking


class Surface(NamedTuple):
    """`voxels` keeps only each label's outer voxels. `places` lists those by label, and `spans` says where."""

    voxels: NDArray[Any]
    places: Ints
    labels: NDArray[Any]
    spans: dict[int, slice]

    @classmethod
    def of(cls, labels: NDArray[Any]) -> "Surface":
        run_blocks(partial(kernels.keep_surfaces, labels, voxels := np.empty_like(labels)), len(labels), min_block=8)
        flat = np.flatnonzero(voxels.ravel() != 0)
        flat = flat[np.argsort(voxels.take(flat), kind="stable")]
        values = voxels.take(flat)
        edges = run_edges(values).tolist()
        spans = {int(values[first]): slice(first, end) for first, end in pairwise(edges)}
        return cls(voxels, np.column_stack(np.unravel_index(flat, labels.shape)), values, spans)

    def distances(self, other: "Surface", to_mm: Floats) -> dict[int, Floats]:
        """For each label that both have, from each of its voxels here to the nearest there. `to_mm` is 3×3.

        Most are near, and are found by walking outwards on the grid. The rest are looked up in a k-d tree.
        """
        steps, lengths = _ball(to_mm)
        found, result = np.empty(len(self.places), np.int64), {}
        walk = partial(kernels.nearest_steps, self.places, self.labels, other.voxels, steps, found)
        run_blocks(walk, len(found), min_block=1 << 12)
        for label in self.spans.keys() & other.spans.keys():
            result[label] = distances = np.append(lengths, np.nan)[found[self.spans[label]]]
            if (far := np.isnan(distances)).any():
                from scipy.spatial import KDTree

                tree = KDTree(other.places[other.spans[label]] @ to_mm.T, 32, compact_nodes=False, balanced_tree=False)
                distances[far] = tree.query(self.places[self.spans[label]][far] @ to_mm.T)[0]
        return result


def _ball(to_mm: Floats) -> tuple[Ints, Floats]:
    """Every step up to some length in mm, shortest first, and their lengths."""
    radius = (_BALL_VOXELS * abs(np.linalg.det(to_mm)) * 3 / (4 * np.pi)) ** (1 / 3)
    per_mm = np.linalg.norm(np.linalg.inv(to_mm), axis=1)
    radius = min(radius, 64 / per_mm.max())
    reach = (radius * per_mm).astype(np.int64)
    steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    lengths = np.linalg.norm(steps @ to_mm.T, axis=1)
    order = np.argsort(lengths)[: np.count_nonzero(lengths < radius)]
    return steps[order], lengths[order]
