"""Detection scores, pooled over the findings of many scans: FROC, average precision and AUROC.

A scan is a row of `COLUMNS`. Every score takes a weight for each scan, which is how the bootstrap resamples them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from volgrid.metrics.scores import FROC_RATES, Score

if TYPE_CHECKING:  # rewards use `froc`, in workers that must not import polars
    import polars as pl

Floats = NDArray[np.float64]

COLUMNS: dict[str, Any] = {
    "findings": int,
    "hit_scores": list[float],  # of the findings that were found
    "false_scores": list[float],
    "case_score": float,  # null for a scan without a prediction, which then ranks on the wrong side of all others
}


def _at_rates(prefix: str) -> dict[str, Score]:
    return {f"{prefix}@{rate}": Score(f"Sensitivity at {rate} FP/scan", pooled=True) for rate in FROC_RATES}


INTERPOLATED_FROC, STEPPED_FROC = _at_rates("sensitivity"), _at_rates("tpr")
POOLED_SCORES = {
    name: Score(title, pooled=True)
    for name, title in {"cpm": "CPM", "ap": "AP", "auroc": "AUROC", "picai_score": "PI-CAI score"}.items()
}
_BLOCK_CELLS = 1 << 21


def froc(rates: Floats, recalls: Floats) -> Floats:
    """The sensitivity at each of `FROC_RATES`, interpolated on a curve of rising false positives per scan."""
    return np.interp(FROC_RATES, np.r_[0, rates], np.r_[0, recalls])


class PooledDetections:
    """Falling confidence is cut into steps: one for each confidence that a hit has, and one between each two."""

    def __init__(self, scans: "pl.DataFrame") -> None:
        self._findings = scans["findings"].to_numpy()
        (hit_rows, hits), (false_rows, false) = _flat(scans["hit_scores"]), _flat(scans["false_scores"])
        levels = np.unique(-hits)
        self._steps = 2 * len(levels) + 1
        self._marks = [
            (rows, np.searchsorted(levels, -scores) + np.searchsorted(levels, -scores, "right"))
            for rows, scores in ((hit_rows, hits), (false_rows, false))
        ]
        # picai_eval's FROC drops the lowest threshold. That is 0, and no loss, unless every finding was found.
        drops = 0 < len(hits) == self._findings.sum() and hits.min() <= false.min(initial=np.inf)
        self._stepped = self._steps - 2 * drops
        worst = np.where(self._findings > 0, -np.inf, np.inf)
        cases = np.where(scans["case_score"].is_null(), worst, scans["case_score"].to_numpy())
        self._ranks = np.unique(cases, return_inverse=True)[1]

    def curve(self) -> tuple[Floats, Floats, Floats]:
        """False positives per scan, sensitivity and precision as the threshold falls. There must be findings."""
        hits, false = (np.bincount(steps, minlength=self._steps).cumsum() for _, steps in self._marks)
        return false / len(self._findings), hits / self._findings.sum(), hits / np.maximum(hits + false, 1)

    def scores(self, names: Sequence[str], weights: Floats, cluster: NDArray[Any]) -> dict[str, Floats]:
        """A value for each row of `weights`, in which a scan weighs as its `cluster` does. NaN where undefined."""
        from scipy.sparse import csr_array

        def tally(rows: NDArray[Any], columns: NDArray[Any], width: int) -> Any:
            return csr_array((np.ones(len(rows)), (cluster[rows], columns)), (weights.shape[1], width))

        marks = [tally(rows, steps, self._steps) for rows, steps in self._marks]
        sides = map(np.flatnonzero, (self._findings > 0, self._findings == 0))
        cases = [tally(rows, self._ranks[rows], self._ranks.max() + 1) for rows in sides]
        totals = [np.bincount(cluster, counts, weights.shape[1]) for counts in (self._findings, None)]
        parts, rows = defaultdict(list), max(1, _BLOCK_CELLS // max(self._steps, len(cluster)))
        with np.errstate(invalid="ignore", divide="ignore"):
            for start in range(0, len(weights), rows):
                block = weights[start : start + rows]
                found = self._by_finding(*(block @ one for one in (*marks, *totals)))
                found["auroc"] = _auroc(*(block @ one for one in cases))
                found["picai_score"] = (found["ap"] + found["auroc"]) / 2
                for name in names:
                    parts[name].append(found[name])
        return {name: np.concatenate(parts[name]) for name in names}

    def _by_finding(self, hits: Floats, false: Floats, findings: Floats, scans: Floats) -> dict[str, Floats]:
        found, false = hits.cumsum(axis=1), false.cumsum(axis=1)
        recall, rate = found / findings[:, None], false / scans[:, None]
        between = np.array(list(map(froc, rate, recall)))
        between[findings == 0] = np.nan
        stepped = [(recall * (rate <= most))[:, : self._stepped].max(axis=1) for most in FROC_RATES]
        precision = found / np.maximum(found + false, 1)
        return {
            "cpm": between.mean(axis=1),
            "ap": (hits * precision).sum(axis=1) / findings,
            **dict(zip(INTERPOLATED_FROC, between.T, strict=True)),
            **dict(zip(STEPPED_FROC, stepped, strict=True)),
        }


def _flat(lists: "pl.Series") -> tuple[NDArray[np.int64], Floats]:
    return np.repeat(np.arange(len(lists)), lists.list.len().to_numpy()), lists.explode().drop_nulls().to_numpy()


def _auroc(ill: Floats, healthy: Floats) -> Floats:
    """From the weight of each kind of scan at each rising score. A tie counts half."""
    return (ill * (healthy.cumsum(axis=1) - healthy / 2)).sum(axis=1) / (ill.sum(axis=1) * healthy.sum(axis=1))
