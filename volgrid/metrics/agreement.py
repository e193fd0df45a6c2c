"""Tests and agreement on right-or-wrong outcomes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959963984540054  # the normal distribution's 97.5th percentile


def wilson(right: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share of independent items."""
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p, from the items that just one of two models got right."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))


def chi_square(right: ArrayLike, counts: ArrayLike) -> float:
    """Pearson's p, without a continuity correction, that independent groups have one accuracy."""
    from scipy.special import chdtrc

    hits, sizes = np.asarray(right, float), np.asarray(counts, float)
    pooled = hits.sum() / sizes.sum()
    if len(sizes) < 2 or pooled in (0, 1):
        return 1.0
    return float(chdtrc(len(sizes) - 1, ((hits - sizes * pooled) ** 2 / (sizes * pooled * (1 - pooled))).sum()))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Each p, corrected for all of them having been tested."""
    ranked = sorted((p, at) for at, p in enumerate(p_values) if p is not None)
    corrected, highest = list(p_values), 0.0
    for rank, (p, at) in enumerate(ranked):
        corrected[at] = highest = min(1.0, max(highest, (len(ranked) - rank) * p))
    return corrected


def agreement(person: Sequence[bool], judge: Sequence[bool]) -> dict[str, Any]:
    """How far a judge agrees with a person. True is the positive class; what is undefined is None."""
    tn, fp, fn, tp = np.bincount(2 * np.array(person, np.int64) + np.array(judge, np.int64), minlength=4).tolist()
    spread = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return {
        "pairs": len(person),
        "agreement": (tp + tn) / len(person) if len(person) else None,
        "cohens_kappa": 2 * (tp * tn - fp * fn) / spread if spread else None,
        "phi_mcc": (tp * tn - fp * fn) / math.sqrt(margins) if margins else None,
        "confusion": {"tp": tp, "tn": tn, "fp": fp, "fn": fn},
    }
