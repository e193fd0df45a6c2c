import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import volgrid
from tests.visit_cohort import DAYS, PATIENTS, visit_store
from volgrid.data import Augment, Recipe, SeriesDataset
from volgrid.errors import InputError

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return visit_store(tmp_path_factory.mktemp("visits"), {name: PATIENTS[name] for name in ("all", "new")})


@pytest.mark.parametrize("missing", ["error", "skip"])
def test_the_baseline_is_kept_without_a_mask_of_its_own(store, missing):
    series = SeriesDataset(store, ["FLAIR"], mask="change", missing=missing, normalise=None)
    item = series[1]
    assert item["sessions"] == ["new/first", "new/again"] and not series.skipped
    assert item["days"].tolist() == [0, DAYS] and item["has_mask"].tolist() == [False, True]
    assert not item["mask"][0].any()
    np.testing.assert_array_equal(item["mask"][1, 0], store["new/again/change"].aligned[...])
    earlier, later = item["image"][:, 0][:, item["mask"][1, 0] > 0].mean(dim=1)
    assert earlier == 40 and later > 150
    assert next(iter(DataLoader(series, batch_size=2)))["has_mask"].shape == (2, 2)


def test_patches_lie_on_the_change_at_the_same_place_in_both_visits(store):
    options = {"mask": "change", "boxes": "change", "lesion_share": 1, "normalise": None}
    series = SeriesDataset(store, ["FLAIR"], (8, 16, 16), augment=Augment(rotate=30, flip=True), **options)
    for _ in range(8):
        item = series[1]
        brighter = item["image"][1] - item["image"][0] > 80
        changed = item["mask"][1] > 0
        assert (brighter & changed).sum() > 0.7 * (brighter | changed).sum()
        assert [len(boxes) for boxes in item["boxes"]] == [0, 1]


def test_a_fitted_recipe_gives_the_size_of_patches_on_change(store):
    recipe = Recipe.fit(store, ["FLAIR"], mask="change", missing="skip", size=(8, 16, 16))
    item = SeriesDataset(store, recipe=recipe, mask="change", lesion_share=1)[0]
    assert item["image"].shape == (2, 1, 8, 16, 16) and item["mask"][-1].any()


@pytest.mark.parametrize("target", ["mask", "boxes"])
def test_a_run_never_ends_on_a_visit_without_the_target(store, target):
    series = SeriesDataset(store, ["FLAIR"], visits=1, **{target: "change"})
    assert [item["sessions"] for item in series] == [["all/again"], ["new/again"]]


def test_a_mask_that_another_baseline_has_is_missing_and_never_taken_for_zeros(store, tmp_path):
    own = volgrid.open(shutil.copytree(store.url, tmp_path / "store"))
    assert torch.all(SeriesDataset(own, ["FLAIR"], mask="lesions")[0]["has_mask"])
    own.remove("new/first/lesions", force=True)
    with pytest.raises(InputError, match="new/first has no sequence 'lesions'"):
        SeriesDataset(own, ["FLAIR"], mask="lesions", subjects=["new"])


def test_a_subject_without_the_mask_is_skipped_whatever_its_visits_are_called(store, tmp_path):
    own = volgrid.open(shutil.copytree(store.url, tmp_path / "store"))
    for session in ("early", "late"):
        own.write(f"other/{session}/FLAIR", store["all/first/FLAIR"][...], grid=store["all/first/FLAIR"].grid)
    series = SeriesDataset(own, ["FLAIR"], mask="change", missing="skip")
    assert len(series) == 2 and series.skipped == ["other/early", "other/late"]
