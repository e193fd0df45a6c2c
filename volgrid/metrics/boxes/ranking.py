"""AP and FROC of boxes with confidences, for the patients as they are and for each resample of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from volgrid.geometry import Boxes
from volgrid.metrics.boxes.curves import Curve, average_precisions
from volgrid.metrics.boxes.evaluation import confident_hits
from volgrid.metrics.boxes.pairing import label_numbers, pair_up
from volgrid.metrics.detection import froc
from volgrid.metrics.scores import COCO_RANGE, FROC_RATES, THRESHOLDS

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
_MOST_LEVELS = 512  # of confidence, in a resample


class Ranking:
    """A box's `item` is its item's place in `patients`, which has the number of each item's patient.

    With `coco_range`, it has COCO's AP over the IoUs from 0.5 to 0.95 too.
    """

    def __init__(self, truth: Boxes, predicted: Boxes, patients: Indices, *, by_label: bool, coco_range: bool) -> None:
        self._thresholds = [*THRESHOLDS, *(_COCO_THRESHOLDS if coco_range else ())]
        truth, predicted = (one[np.argsort(np.asarray(one.item), kind="stable")] for one in (truth, predicted))
        pairing = pair_up(truth, predicted, np.arange(len(patients)), by_label)
        self._scores = np.ones(len(predicted)) if predicted.score is None else predicted.score
        self._counts = confident_hits(pairing, self._scores, self._thresholds)
        self._patients = patients
        self._owners = [patients[np.asarray(one.item, np.int64)] for one in (truth, predicted)]
        unlabelled = [np.zeros(len(one), np.int64) for one in (truth, predicted)]
        self._labels = label_numbers(truth, predicted)[1] if by_label else unlabelled

    def curve(self, threshold: float) -> tuple[Any, Any, Any]:
        """False positives per item, recall and precision, as the confidence falls."""
        curve = Curve.of(self._scores, self._counts, len(self._owners[0]))
        return curve.points(self._thresholds.index(threshold), len(self._patients))

    def scores(self, weights: Floats) -> dict[str, Floats]:
        """Each score's own value, and then its value for each row of the patients' `weights`. NaN without a lesion."""
        weights = np.vstack([np.ones(weights.shape[1]), weights])
        coarse, exact = self._scores_under(weights, _MOST_LEVELS), self._scores_under(weights[:1], None)
        # Where confidences were pooled into levels, the resamples move by as much as that moved the score itself.
        return {name: (values + exact[name] - values[0]).clip(0, 1) for name, values in coarse.items()}

    def _scores_under(self, weights: Floats, most_levels: int | None) -> dict[str, Floats]:
        by_label = [self._average_precisions(weights, label, most_levels) for label in np.unique(self._labels[0])]
        with np.errstate(invalid="ignore", divide="ignore"):  # a resample may have no lesion of a label, or of any
            precisions = np.nansum(by_label, axis=0) / np.isfinite(by_label).sum(axis=0)
        scores = {f"ap@{least}": values for least, values in zip(THRESHOLDS, precisions, strict=False)}
        if len(precisions) > len(THRESHOLDS):
            scores[f"ap@{COCO_RANGE}"] = precisions[len(THRESHOLDS) :].mean(axis=0)

        wanted, items = (
            weights @ np.bincount(one, minlength=weights.shape[1]) for one in (self._owners[0], self._patients)
        )
        given, *hits = self._running(weights, np.arange(len(self._scores)), len(THRESHOLDS), most_levels)
        for least, found in zip(THRESHOLDS, hits, strict=True):
            with np.errstate(invalid="ignore", divide="ignore"):
                rates, recalls = (given - found) / items[:, None], found / wanted[:, None]
            sensitivities = np.where(wanted[:, None] > 0, list(map(froc, rates, recalls)), np.nan)
            scores[f"froc@{least}"] = sensitivities.mean(axis=1)
            scores |= {
                f"sensitivity@{least}/{rate}": one for rate, one in zip(FROC_RATES, sensitivities.T, strict=True)
            }
        return scores

    def _average_precisions(self, weights: Floats, label: int, most_levels: int | None) -> Floats:
        """(threshold, row of weights)."""
        wanted = weights @ np.bincount(self._owners[0][self._labels[0] == label], minlength=weights.shape[1])
        given, *hits = self._running(
            weights, np.flatnonzero(self._labels[1] == label), len(self._thresholds), most_levels
        )
        return np.array([average_precisions(given, found, wanted) for found in hits])

    def _running(self, weights: Floats, rows: Indices, thresholds: int, most_levels: int | None) -> Sequence[Floats]:
        """(row of weights, step) sums of those predictions, and then of their hits at each of the first thresholds.

        There is a step for each confidence that a hit has, and one between each two.
        """
        falling, counts = -self._scores[rows], self._counts[rows, : thresholds + 1]
        levels = np.unique(falling[counts[:, 1:].any(axis=1)])
        if most_levels and len(levels) > most_levels:
            levels = levels[np.linspace(0, len(levels) - 1, most_levels).astype(np.int64)]
        steps = np.searchsorted(levels, falling) + np.searchsorted(levels, falling, "right")
        places, shape = (self._owners[1][rows], steps), (weights.shape[1], 2 * len(levels) + 1)
        return [(weights @ csr_array((column.astype(np.float64), places), shape)).cumsum(axis=1) for column in counts.T]
