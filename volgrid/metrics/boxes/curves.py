"""Average precision and FROC, from counts of hits at each distinct score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.ids import run_edges
from volgrid.metrics.detection import froc

MOST_SCORES = 1 << 18
_RECALLS = np.linspace(0, 1, 101)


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
        """COCO's: the best precision at or past each of 101 recalls, averaged. Tied scores enter together."""
        given, hits = self._running(level)
        best = np.r_[np.maximum.accumulate((hits / given)[::-1])[::-1], 0]
        return float(best[np.searchsorted(hits / self.wanted, _RECALLS)].mean())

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
