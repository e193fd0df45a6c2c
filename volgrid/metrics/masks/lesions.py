"""Scores that count each lesion of a mask once, whatever its size, and the candidates of detection maps."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.parts import Parts, parts_of
from volgrid.geometry.warp import Floats, Ints
from volgrid.metrics.masks.matching import matched

FOUND_IOU, PANOPTIC_IOU = 0.1, 0.5
SIZE_EDGES_MM = (5, 10, 20)  # the diameter of a ball of the lesion's volume
BY_SIZE = ("lesions_by_size", "found_by_size", "dice_by_size", "false_by_size")
NO_LESIONS: dict[str, Any] = {
    **dict.fromkeys(("lesions", "lesions_found", "false_lesions"), 0),
    **dict.fromkeys(("lesion_f1", "lesion_dice", "pq"), math.nan),
    **dict.fromkeys(BY_SIZE, [0.0] * (len(SIZE_EDGES_MM) + 1)),
}
_PEAK_SHARE, _LEAST_PEAK, _LEAST_VOXELS, _MOST_CANDIDATES, _MOST_PEAKS = 0.4, 0.01, 10, 5, 100


def lesion_scores(truth: NDArray[Any], predicted: NDArray[Any], grid: Grid) -> dict[int, dict[str, Any]]:
    """By label. The entries `BY_SIZE` are sums in each class of size."""
    wanted, given = parts_of(truth), parts_of(predicted)
    here, there, shared = wanted.near(given)
    iou = shared / (wanted.voxels[here] + given.voxels[there] - shared)
    found, exact = _matches(here, there, iou, FOUND_IOU), _matches(here, there, iou, PANOPTIC_IOU)
    touched, places = np.unique(here, return_inverse=True)
    dice = 2 * np.bincount(places, shared) / (wanted.voxels[touched] + np.bincount(places, given.voxels[there]))
    count, sizes = max(wanted.labels.max(initial=0), given.labels.max(initial=0)) + 1, len(SIZE_EDGES_MM) + 1

    def tally(parts: Parts, rows: Any = slice(None), weights: Any = None) -> Floats:
        edges = np.pi / 6 * np.power(SIZE_EDGES_MM, 3) / grid.voxel_volume_mm3
        cells = parts.labels[rows] * sizes + np.searchsorted(edges, parts.voxels[rows], "right")
        return np.bincount(cells, weights, count * sizes).reshape(count, sizes).astype(float)

    lesions, parts = tally(wanted), tally(given)
    by_size = (lesions, tally(wanted, here[found]), tally(wanted, touched, dice), parts - tally(given, there[found]))
    true, hits, dices, false = (one.sum(axis=1) for one in by_size)
    apart, both = (parts - tally(given, np.unique(there))).sum(axis=1), true + parts.sum(axis=1)
    quality = tally(wanted, here[exact], iou[exact]).sum(axis=1)
    return {
        label: {
            "lesions": int(true[label]),
            "lesions_found": int(hits[label]),
            "false_lesions": int(false[label]),
            "lesion_f1": float(2 * hits[label] / both[label]),
            "lesion_dice": float(dices[label] / (true[label] + apart[label])),
            "pq": float(2 * quality[label] / both[label]),
        }
        | {name: sums[label].tolist() for name, sums in zip(BY_SIZE, by_size, strict=True)}
        for label in np.flatnonzero(both).tolist()
    }


def match_candidates(truth: NDArray[Any], confidences: NDArray[Any]) -> tuple[int, list[float], list[float]]:
    """How many lesions a mask has, and the confidences of a detection map's hits and of its false candidates.

    A spare candidate that overlaps enough is neither.
    """
    wanted, given = parts_of(truth != 0), parts_of(marked := confidences != 0)
    if len(np.unique(values := confidences[marked])) > len(given.labels):
        raise InputError(
            "It has more distinct values than candidates, as a thresholded softmax has. Give the whole probabilities, "
            "or a detection map, which has one confidence over each candidate and 0 elsewhere."
        )
    owners = np.repeat(given.owners, given.runs.runs[:, 1] - given.runs.runs[:, 0])
    np.maximum.at(best := np.zeros(len(given.labels)), owners, values)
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

    left, found, kept = probabilities.copy(), np.zeros_like(probabilities), 0
    for _ in range(_MOST_PEAKS):
        peak = np.unravel_index(left.argmax(), left.shape)
        if left[peak] < _LEAST_PEAK or kept == _MOST_CANDIDATES:
            break
        part = flood(left >= _PEAK_SHARE * left[peak], peak)
        box = tuple(slice(max(one.start - 1, 0), one.stop + 1) for one in ndimage.find_objects(part.view(np.uint8))[0])
        part = part[box]
        if part.sum() > _LEAST_VOXELS and not found[box][ndimage.binary_dilation(part, np.ones((3, 3, 3)))].any():
            found[box][part], kept = left[peak], kept + 1
        left[box][part] = 0
    return found
