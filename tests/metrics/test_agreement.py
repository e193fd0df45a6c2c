import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score, matthews_corrcoef
from statsmodels.stats.contingency_tables import mcnemar as peer_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from volgrid.metrics import intervals
from volgrid.metrics.statistics import agreement, chi_square, holm, mcnemar, wilson

COUNTS = st.integers(0, 300)


@given(COUNTS, COUNTS)
def test_wilson_and_mcnemar_agree_with_statsmodels(a, b):
    assert mcnemar(a, b) == pytest.approx(peer_mcnemar([[5, a], [b, 7]], exact=True).pvalue)
    assert wilson(a, a + b + 1) == pytest.approx(proportion_confint(a, a + b + 1, method="wilson"), abs=1e-12)


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 99)), min_size=2, max_size=6))
def test_chi_square_agrees_with_scipy(table):
    right, wrong = np.transpose(table)
    assert chi_square(right, right + wrong) == pytest.approx(stats.chi2_contingency(table, correction=False).pvalue)


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.001, 0.03, 0.03, 0.9, 0.011]])
def test_holm_agrees_with_statsmodels(p_values):
    assert holm([None, *p_values]) == [None, *map(pytest.approx, multipletests(p_values, method="holm")[1])]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=30))
def test_agreement_agrees_with_scikit_learn(pairs):
    person, judge = zip(*pairs, (True, True), (False, False), strict=True)
    found = agreement(person, judge)
    assert (found["cohens_kappa"], found["phi_mcc"]) == pytest.approx(
        (cohen_kappa_score(person, judge), matthews_corrcoef(person, judge))
    )


def test_what_is_undefined_is_none():
    assert agreement([True], [True])["cohens_kappa"] is None
    assert chi_square([3, 4], [3, 4]) == 1


@pytest.mark.parametrize("patients", [150, 6_000])
def test_intervals_resample_patients_as_scipy_does(patients):
    means = np.random.default_rng(0).random(patients)
    items = pl.DataFrame({"patient": np.repeat(np.arange(patients), 4), "score": np.repeat(means, 4)})
    found = intervals.summarise(
        items.with_row_index("item_id").cast({"item_id": pl.String}).lazy(), ["score"], [], "patient"
    )[0]["score"]
    low, high = stats.bootstrap([means], np.mean, n_resamples=2_000, method="percentile", rng=1).confidence_interval
    # Both are random: a thousand resamples place an end to about 2% of the width.
    assert (found["low"], found["high"]) == pytest.approx((low, high), abs=0.1 * (high - low))
    assert found["mean"] == pytest.approx(means.mean())
