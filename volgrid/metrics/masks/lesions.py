"""Scores that count each lesion of a mask once, whatever its size, and the candidates of detection maps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.parts import Parts, parts_of
from volgrid.geometry.warp import Floats, Ints
from volgrid.metrics.masks.matching import matched

FOUND_IOU = 0.1
PANOPTIC_IOU = 0.5
SIZE_EDGES_MM = (5, 10, 20)  # the diameter of a ball of the lesion's volume
_SIZES = len(SIZE_EDGES_MM) + 1
_PEAK_SHARE = 0.4
_LEAST_PEAK = 0.01
_LEAST_VOXELS = 10
_MOST_CANDIDATES = 5
_MOST_PEAKS = 100


class LesionMatch(NamedTuple):
    """How one label's lesions match: the reference's `lesions`, those `found`, and the `false` predicted parts.

    `by_size` has four sums for each class of size: the lesions, those found, their Dice, and the false parts.
    """

    lesions: int = 0
    found: int = 0
    false: int = 0
    f1: float = math.nan
    dice: float = math.nan
    panoptic_quality: float = math.nan
    by_size: Sequence[list[float]] = ([0.0] * _SIZES,) * 4


def match_lesions(truth: NDArray[Any], predicted: NDArray[Any], grid: Grid) -> dict[int, LesionMatch]:
    """For each label that either mask has."""
    wanted, given = parts_of(truth), parts_of(predicted)
    here, there, shared = wanted.near(given)
    iou = shared / (wanted.voxels[here] + given.voxels[there] - shared)
    found = _matches(here, there, iou, FOUND_IOU)
    exact = _matches(here, there, iou, PANOPTIC_IOU)
    touched, places = np.unique(here, return_inverse=True)
    dice = 2 * np.bincount(places, shared) / (wanted.voxels[touched] + np.bincount(places, given.voxels[there]))
    label_count = max(wanted.labels.max(initial=0), given.labels.max(initial=0)) + 1
    size_edges = np.pi / 6 * np.power(SIZE_EDGES_MM, 3) / grid.voxel_volume_mm3

    def tally(parts: Parts, rows: Ints | slice = slice(None), weights: Floats | None = None) -> Floats:
        """Counts those parts, or adds their weights, by label and class of size."""
        cells = parts.labels[rows] * _SIZES + np.searchsorted(size_edges, parts.voxels[rows], "right")
        return np.bincount(cells, weights, label_count * _SIZES).reshape(label_count, _SIZES).astype(float)

    lesions = tally(wanted)
    parts = tally(given)
    by_size = (lesions, tally(wanted, here[found]), tally(wanted, touched, dice), parts - tally(given, there[found]))
    true, hits, dices, false = (one.sum(axis=1) for one in by_size)
    apart = (parts - tally(given, np.unique(there))).sum(axis=1)
    both = true + parts.sum(axis=1)
    quality = tally(wanted, here[exact], iou[exact]).sum(axis=1)
    return {
        label: LesionMatch(
            lesions=int(true[label]),
            found=int(hits[label]),
            false=int(false[label]),
            f1=float(2 * hits[label] / both[label]),
            dice=float(dices[label] / (true[label] + apart[label])),
            panoptic_quality=float(2 * quality[label] / both[label]),
            by_size=[sums[label].tolist() for sums in by_size],
        )
        for label in np.flatnonzero(both).tolist()
    }


def match_candidates(truth: NDArray[Any], confidences: NDArray[Any]) -> tuple[int, list[float], list[float]]:
    """How many lesions a mask has, and the confidences of a detection map's hits and of its false candidates.

    A spare candidate that overlaps enough is neither.
    """
    marked = confidences != 0
    values = confidences[marked]
    wanted, given = parts_of(truth != 0), parts_of(marked)
    if len(np.unique(values)) > len(given.labels):
        raise InputError(
            "It has more distinct values than candidates, as a thresholded softmax has. Give the whole probabilities, "
            "or a detection map, which has one confidence over each candidate and 0 elsewhere."
        )
    owners = np.repeat(given.owners, given.runs.runs[:, 1] - given.runs.runs[:, 0])
    best = np.zeros(len(given.labels))
    np.maximum.at(best, owners, values)
    here, there, shared = wanted.near(given)
    iou = shared / (wanted.voxels[here] + given.voxels[there] - shared)
    hits = there[_matches(here, there, iou, FOUND_IOU)]
    return len(wanted.labels), best[hits].tolist(), np.delete(best, there[iou >= FOUND_IOU]).tolist()


def _matches(here: Ints, there: Ints, iou: Floats, least: float) -> Ints:
    enough = np.flatnonzero(iou >= least)
    return enough[matched(here[enough], there[enough], iou[enough])]


def lesion_candidates(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """A detection map from a network's probabilities, by the dynamic threshold of PI-CAI's baselines.

    From the highest peak down, a candidate is what is connected to its peak above 0.4 of that, and has that peak as
    its confidence. One of 10 voxels or fewer is dropped, and so is one that touches an earlier candidate.
    """
    from scipy import ndimage
    from skimage.segmentation import flood

    left = probabilities.copy()
    found = np.zeros_like(probabilities)
    kept = 0
    for _ in range(_MOST_PEAKS):
        peak = np.unravel_index(left.argmax(), left.shape)
        if left[peak] < _LEAST_PEAK or kept == _MOST_CANDIDATES:
            break
        part = flood(left >= _PEAK_SHARE * left[peak], peak)
        box = tuple(slice(max(one.start - 1, 0), one.stop + 1) for one in ndimage.find_objects(part.view(np.uint8))[0])
        part = part[box]
        if part.sum() > _LEAST_VOXELS and not found[box][ndimage.binary_dilation(part, np.ones((3, 3, 3)))].any():
            found[box][part] = left[peak]
            kept += 1
        left[box][part] = 0
    return found
