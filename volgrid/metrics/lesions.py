"""Scores that count each lesion of a mask once, whatever its size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.metrics.masks import Lesions

_PEAK_SHARE, _LEAST_PEAK, _LEAST_VOXELS, _MOST_CANDIDATES, _MOST_PEAKS = 0.4, 0.01, 10, 5, 100
NO_LESIONS: dict[str, float] = {
    "lesions": 0,
    "lesions_found": 0,
    "false_lesions": 0,
    "lesion_f1": 1.0,
    "lesion_dice": 1.0,
}


def lesion_scores(truth: NDArray[Any], predicted: NDArray[Any]) -> dict[int, dict[str, float]]:
    """By label. A lesion's Dice is against all the predicted ones that touch it, and a false one counts as 0."""
    wanted, given = Lesions.of(truth), Lesions.of(predicted)
    here, there, shared = wanted.overlaps(given)
    touching = np.bincount(here, given.voxels[there], len(wanted.labels))
    dice = 2 * np.bincount(here, shared, len(wanted.labels)) / (wanted.voxels + touching)
    stray, result = np.delete(given.labels, there), {}
    for label in np.union1d(wanted.labels, given.labels).tolist():
        own, false = dice[wanted.labels == label], int(np.count_nonzero(stray == label))
        found = int(np.count_nonzero(own))
        result[label] = {
            "lesions": len(own),
            "lesions_found": found,
            "false_lesions": false,
            "lesion_f1": 2 * found / (len(own) + found + false),
            "lesion_dice": float(own.sum() / (len(own) + false)),
        }
    return result


def match_candidates(
    truth: NDArray[Any], confidences: NDArray[Any], least_iou: float
) -> tuple[int, list[float], list[float]]:
    """How many lesions a mask has, and the confidences of a detection map's hits and of its false candidates.

    The most lesions are matched, and then the most overlap. A spare candidate that overlaps enough is neither.
    """
    from scipy.optimize import linear_sum_assignment

    wanted, given = Lesions.of(truth != 0), Lesions.of(confidences != 0)
    marked = np.flatnonzero(given.numbered)
    if len(np.unique(values := confidences.take(marked))) > len(given.labels):
        raise InputError(
            "It has more distinct values than candidates, as a softmax has. A detection map has one confidence over "
            "each candidate, and 0 elsewhere."
        )
    np.maximum.at(best := np.zeros(len(given.labels)), given.numbered.take(marked) - 1, values)
    here, there, shared = wanted.overlaps(given)
    iou = shared / (wanted.voxels[here] + given.voxels[there] - shared)
    enough = iou >= least_iou
    here, there, iou = here[enough], there[enough], iou[enough]
    (_, rows), (near, columns) = np.unique(here, return_inverse=True), np.unique(there, return_inverse=True)
    gains = np.zeros((rows.max(initial=-1) + 1, len(near)))
    gains[rows, columns] = 1 + iou
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return len(wanted.labels), best[near[columns[gains[rows, columns] > 0]]].tolist(), np.delete(best, near).tolist()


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
