from collections import Counter

import numpy as np
import pytest

import volgrid
from volgrid import Grid, InputError
from volgrid.data import split_subjects

pytestmark = pytest.mark.torch

SITES = "A" * 12 + "B" * 6 + "C" * 3


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    store = volgrid.create(tmp_path_factory.mktemp("splits") / "store")
    for at, site in enumerate(SITES):
        store.write(f"{site}{at}/1/T1", np.ones((1, 1, 1)), grid=Grid.unoriented((1, 1, 1)), meta={"site": site})
    store.write("A0/1/mask", np.ones((1, 1, 1)), grid=Grid.unoriented((1, 1, 1)))  # it has no site of its own
    return store


@pytest.mark.parametrize("seed", range(5))
def test_folds_and_shares_get_each_stratum_in_proportion(cohort, seed):
    folds = split_subjects(cohort, 3, seed, stratify="site")
    assert list(folds) == ["fold0", "fold1", "fold2"]
    assert sorted(subject for fold in folds.values() for subject in fold) == cohort.subjects
    assert all(Counter(subject[0] for subject in fold) == {"A": 4, "B": 2, "C": 1} for fold in folds.values())
    test = split_subjects(cohort, {"train": 2, "test": 1}, seed, stratify=["site"])["test"]
    assert Counter(subject[0] for subject in test) == {"A": 4, "B": 2, "C": 1}
    assert folds != split_subjects(cohort, 3, seed + 1, stratify="site")


def test_folds_without_strata_differ_by_one_at_most(cohort):
    assert sorted(map(len, split_subjects(cohort, 5).values())) == [4, 4, 4, 4, 5]


@pytest.mark.parametrize(("shares", "stratify"), [(0, ()), (22, ()), (2, "ward")])
def test_impossible_splits_are_refused(cohort, shares, stratify):
    with pytest.raises(InputError):
        split_subjects(cohort, shares, stratify=stratify)
