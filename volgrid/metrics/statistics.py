"""Tests and agreement on right-or-wrong outcomes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959963984540054  # the normal distribution's 97.5th percentile


def wilson(right: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share of independent items. Importing SciPy's would take a tenth of a whole `score`."""
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p, from the independent items that just one of two models got right."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def sign_flip(differences: ArrayLike) -> float:
    """The two-sided p that independent groups' summed differences are as likely to favour either of two models.

    It is exact for up to 13 groups that differ, and otherwise from 9,999 seeded draws.
    """
    from scipy.stats import permutation_test

    sums = np.asarray(differences, float)
    if len(sums := sums[sums != 0]) < 2:
        return 1.0
    return float(permutation_test((sums,), np.sum, permutation_type="samples", batch=1000, random_state=0).pvalue)


def chi_square(right: ArrayLike, counts: ArrayLike) -> float:
    """Pearson's p, without a continuity correction, that independent groups have one accuracy."""
    from scipy.stats import chi2_contingency

    table = np.array([right, np.subtract(counts, right)], float)
    return float(chi2_contingency(table, correction=False).pvalue) if table.sum(axis=1).all() else 1.0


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
