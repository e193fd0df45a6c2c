"""Training and prediction on files that state no spacing, or state it oddly."""

import json

import numpy as np
import pytest
import torch

import volgrid
from tests.formats.scans.test_geometry import ACDC, write_forms
from tests.ingest.files import assert_same_forms, noise, write_nifti
from tests.ingest.test_public_cohorts import LABELS, write_arrays
from volgrid import InputError
from volgrid.data import PatchDataset, PredictionError, Recipe, predict, save_model
from volgrid.ingest import ingest

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::volgrid.notes.Note")]


def network():
    torch.manual_seed(0)
    return torch.nn.Conv3d(1, 2, 3, padding=1)


@pytest.fixture
def store(tmp_path):
    for case in range(2):
        write_arrays(tmp_path / f"in/case{case}.h5", image=noise(case), label=LABELS)
    ingest(tmp_path / "in", tmp_path / "store")
    return volgrid.open(tmp_path / "store")


def test_hdf5_files_go_from_training_to_a_score_in_voxels(store, tmp_path, cli):
    recipe = Recipe.fit(store, ["image"], mask="label", quiet=True)
    assert recipe.spacing is None and recipe.seen.spacing is None
    save_model(tmp_path / "model", network(), recipe)
    outcome = cli("predict", tmp_path / "model", tmp_path / "in", "--out", tmp_path / "masks")
    assert outcome.status == 0 and "note: " in outcome.err and "no spacing" in outcome.err
    predict(tmp_path / "model", store)
    from_files = volgrid.score(tmp_path / "masks", tmp_path / "a", truth=tmp_path / "in", suite="masks")
    from_store = volgrid.score("prediction", tmp_path / "b", truth="label", store=store.url, suite="masks")
    assert from_files.items["hd95"].to_list() == from_store.items["hd95"].to_list()
    assert from_files.summary["labels"]["hd95"]["unit"] == from_store.summary["labels"]["hd95"]["unit"] == "voxels"


def test_nothing_is_resampled_to_millimetres_that_it_does_not_have(store, tmp_path):
    with pytest.raises(InputError, match=r"no spacing.*--spacing"):
        PatchDataset(store, ["image"], 4, spacing=1)
    ingest(tmp_path / "in/case0.h5", store.url, spacing=(1, 1, 1))
    with pytest.raises(InputError, match="case1/1 has no spacing"):
        Recipe.fit(store.url, ["image"])
    recipe = Recipe.fit(store.url, ["image"], subjects=["case0"], quiet=True)
    with pytest.raises(PredictionError, match="no spacing"):
        predict(network(), tmp_path / "in", out=tmp_path / "masks", recipe=recipe)
    assert len(predict(network(), tmp_path / "in", out=tmp_path / "masks", recipe=recipe, spacing=(2, 1, 1))) == 2


def test_a_recipe_of_format_1_that_was_fitted_on_pictures_still_takes_them(store, tmp_path):
    Recipe.fit(store, ["image"], quiet=True).save(path := tmp_path / "recipe.json")
    fields = json.loads(path.read_text()) | {"format": 1, "spacing": [1, 1, 1]}
    del fields["seen"]["had_spacing"]
    path.write_text(json.dumps(fields))
    assert len(predict(network(), store, recipe=Recipe.load(path))) == 2


def test_a_label_whose_side_has_no_twin_is_not_averaged_with_its_mirror(tmp_path):
    ingest(write_nifti(tmp_path / "T1.nii"), tmp_path / "store", key="p/1/T1")
    patches = PatchDataset(tmp_path / "store", ["T1"], 4)
    assert predict(network(), patches, names={1: "kidney_left"}, flip=[0, 1])
    with pytest.raises(PredictionError, match="no mirror can swap"):
        predict(network(), patches, names={1: "kidney_left"}, flip=True)


def test_acdcs_header_gives_the_mask_that_a_true_one_gives(tmp_path, cli):
    true = write_nifti(tmp_path / "in/true.nii.gz", noise(), ACDC @ np.diag([1.5, 1.5, 10, 1]))
    odd = write_forms(tmp_path / "in/odd.nii.gz", ACDC, (1.5, 1.5, 10))
    ingest(true, tmp_path / "store", key="p/1/image")
    save_model(tmp_path / "model", network(), Recipe.fit(tmp_path / "store", ["image"], spacing=(5, 2, 2), quiet=True))
    assert "that of its pixdim" in cli("predict", tmp_path / "model", true.parent, "--out", tmp_path / "masks").err
    assert_same_forms(tmp_path / "masks/odd.nii.gz", odd)
    masks = (tmp_path / "masks" / path.name for path in (true, odd))
    assert volgrid.score(next(masks), tmp_path / "run", truth=next(masks), suite="masks").items["dice"].to_list() == [1]
