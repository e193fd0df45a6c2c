"""Merges the boxes that a detector found in overlapping windows, in their mirrors, and with several models.

1. Mirrors and models. With `flip=` or a list of models, each window is seen several times. Boxes of one label that
   overlap by an IoU above 0.5, or 0.35 in 3D, become their mean, weighted by confidence. Its confidence is the mean
   over those passes, and a pass that missed it counts as 0.
2. Windows. A box that ends at a face of its window is cut off. It gives way to a neighbouring window's box that covers
   it, or joins the cut box that fits it best in the space that both windows saw. So a lesion that is larger than a
   window comes back as one box. A box with under half another's confidence is never joined to it. What several windows
   found whole is merged as in step 1, and keeps its highest confidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.geometry.ids import factorize, run_edges
from volgrid.metrics.boxes.overlap import suppressors
from volgrid_kernels import stitching

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_SAME_BOX_IOU = {2: 0.5, 3: 0.35}  # by the number of axes; each allows a fifth of a side's shift along all of them
_AT_A_FACE = 1 / 32  # of a window's side, and from half a voxel to two


class Windows(NamedTuple):
    """Windows of one `size` at (n, 3) `starts`, on a grid of `shape`. All are (slice, row, column)."""

    starts: Indices
    size: Sequence[int]
    shape: Sequence[int]


class _WindowBoxes(NamedTuple):
    """`windows` has the row of each box's window."""

    corners: Floats
    scores: Floats
    labels: Indices
    windows: Indices

    def take(self, rows: NDArray[np.integer]) -> "_WindowBoxes":
        return _WindowBoxes(self.corners[rows], self.scores[rows], self.labels[rows], self.windows[rows])


def merge_windows(candidates: Boxes, passes: Indices, pass_count: int, windows: Windows) -> Boxes:
    """One box for each thing that was found, in the grid's voxels, with the most confident first.

    `candidates` are in their window's voxels, and their `item` is its row. Each window was seen `pass_count` times, by
    each model and in each mirror, and `passes` says in which of those a candidate was found. If the windows are one
    slice thick, boxes on different slices stay apart.
    """
    names, (labels,) = factorize(np.asarray(candidates.label))
    rows = np.asarray(candidates.item, np.int64)
    near = windows.starts[:, ::-1].astype(np.float64)
    bounds = np.hstack([near, np.minimum(near + windows.size[::-1], windows.shape[::-1])])  # without their padding
    corners = candidates.corners.reshape(-1, 6) + np.tile(near[rows], 2)
    corners = corners.clip(np.tile(bounds[rows, :3], 2), np.tile(bounds[rows, 3:], 2))
    inside = np.flatnonzero((corners[:, 3:] > corners[:, :3]).all(axis=1))
    found = _WindowBoxes(corners, np.asarray(candidates.score), labels, rows).take(inside)

    planar = windows.size[0] == 1
    least_iou = _SAME_BOX_IOU[2 if planar else 3]
    found = _fused(found, found.windows * len(names) + found.labels, least_iou, passes[inside], pass_count)
    if len(np.unique(windows.starts[:, 1:] if planar else windows.starts, axis=0)) > 1:
        found = _stitched(found, bounds, windows)
        slices = found.corners[:, 2].astype(np.int64) if planar else 0
        # A window may show little of a lesion, so the windows vote as one, and the best of them counts.
        found = _fused(found, slices * len(names) + found.labels, least_iou, np.zeros_like(found.windows), 1)
    found = found.take(np.argsort(-found.scores, kind="stable"))
    return Boxes(found.corners, label=names[found.labels], score=found.scores)


def _fused(found: _WindowBoxes, groups: Indices, least_iou: float, voters: Indices, voter_count: int) -> _WindowBoxes:
    """Boxes of a group that overlap a better one become their mean, weighted by confidence.

    Its confidence is the mean of each voter's best, which is 0 for a voter that did not find it.
    """
    leaders, clusters = np.unique(suppressors(found.corners, found.scores, groups, least_iou), return_inverse=True)
    weights = np.maximum(found.scores, 1e-12)
    # Offsets from the leader are averaged, so that an edge on which all agree stays exactly where it is.
    offsets = (found.corners - found.corners[leaders][clusters]) * weights[:, None]
    sums = np.column_stack([np.bincount(clusters, column, len(leaders)) for column in offsets.T])
    corners = found.corners[leaders] + sums / np.bincount(clusters, weights, len(leaders))[:, None]

    votes = np.zeros(len(leaders) * voter_count)
    np.maximum.at(votes, clusters * voter_count + voters, found.scores)
    return found.take(leaders)._replace(corners=corners, scores=votes.reshape(-1, voter_count).mean(axis=1))


def _stitched(found: _WindowBoxes, bounds: Floats, windows: Windows) -> _WindowBoxes:
    """A box that its window has cut off gives way to one that is whole, or else joins the rest of its lesion."""
    found = found.take(np.lexsort((found.windows, bounds[found.windows, 2])))
    faces, sides = bounds[found.windows], np.array(windows.size[::-1])
    inner = np.hstack([faces[:, :3] > 0, faces[:, 3:] < windows.shape[::-1]]) & np.tile(sides > 1, 2)
    cut = inner & (np.abs(found.corners - faces) <= np.tile(np.clip(sides * _AT_A_FACE, 0.5, 2), 2))
    reaching = np.where(cut, faces + np.repeat([-stitching.REACH, stitching.REACH], 3), found.corners)

    offsets = run_edges(found.windows)
    lesions, is_spare = np.arange(len(faces)), np.zeros(len(faces), bool)
    arguments = (found.scores, found.labels, cut.any(axis=1), faces[offsets[:-1]], offsets, lesions, is_spare)
    stitching.stitch(reaching, *arguments)

    joined = found._replace(corners=found.corners.copy(), scores=found.scores.copy())
    np.minimum.at(joined.corners[:, :3], lesions, found.corners[:, :3])
    np.maximum.at(joined.corners[:, 3:], lesions, found.corners[:, 3:])
    np.maximum.at(joined.scores, lesions, found.scores)
    return joined.take(np.unique(lesions[~is_spare]))
