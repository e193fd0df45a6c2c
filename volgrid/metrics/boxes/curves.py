"""Average precision and FROC, from counts of hits at each distinct score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.ids import run_edges
from volgrid.metrics.detection import froc

MOST_SCORES = 1 << 18
_RECALLS = np.linspace(0, 1, 101)


def average_precisions(given: NDArray[Any], hits: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
    """COCO's: the best precision at or past each of 101 recalls, averaged. Tied scores enter together.

    Each row has the running counts of predictions and of hits as the confidence falls. NaN where none was `wanted`.
    """
    precision = hits / np.maximum(given, 1)
    best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recalls_reached = np.searchsorted(_RECALLS, hits / np.maximum(wanted, 1)[:, None], "right")
    total = (best * np.diff(recalls_reached, prepend=0)).sum(axis=1)
    return np.where(wanted > 0, total / len(_RECALLS), np.nan)


@dataclass(frozen=True, slots=True)
class Curve:
    """Distinct scores, falling, with the predictions at each and then their hits at each IoU threshold.

    Past `MOST_SCORES` the scores lose their last `dropped_bits`, so memory is bounded. How many are lost depends
    only on the set of scores, so curves add up to the same result in any order.
    """

    scores: NDArray[np.float64]
    counts: NDArray[np.int64]
    wanted: int
    dropped_bits: int = 0

    @classmethod
    def of(cls, scores: NDArray[np.float64], counts: NDArray[np.int64], wanted: int, dropped_bits: int = 0) -> "Curve":
        order = np.argsort(-scores, kind="stable")
        scores, counts = scores[order], counts[order]
        while True:
            scores = (scores.view(np.int64) >> dropped_bits << dropped_bits).view(np.float64)
            starts = run_edges(scores)[:-1]
            scores, counts = scores[starts], np.add.reduceat(counts, starts) if len(starts) else counts
            if len(scores) <= MOST_SCORES:
                return cls(scores, counts, wanted, dropped_bits)
            dropped_bits = max(dropped_bits + 1, 29)  # float32's precision comes first

    def __add__(self, other: "Curve") -> "Curve":
        scores, counts = np.concatenate([self.scores, other.scores]), np.concatenate([self.counts, other.counts])
        return Curve.of(scores, counts, self.wanted + other.wanted, max(self.dropped_bits, other.dropped_bits))

    def average_precision(self, level: int) -> float:
        given, hits = self._running(level)
        return float(average_precisions(given[None], hits[None], np.array([self.wanted]))[0])

    def sensitivities(self, level: int, items: int) -> NDArray[np.float64]:
        """The share of reference boxes found at each of `FROC_RATES`, interpolated."""
        given, hits = self._running(level)
        return froc((given - hits) / items, hits / self.wanted)

    def points(self, level: int, items: int) -> tuple[Any, Any, Any]:
        """False positives per item, recall and precision at each score."""
        given, hits = self._running(level)
        return (given - hits) / items, hits / self.wanted, hits / given

    def _running(self, level: int) -> tuple[Any, Any]:
        return self.counts[:, 0].cumsum(), self.counts[:, level + 1].cumsum()
