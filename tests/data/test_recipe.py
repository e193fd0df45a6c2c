import numpy as np
import pytest
import torch

import volgrid
from tests.ingest.files import head, noise, write_nifti
from volgrid import Grid, InputError, Labels
from volgrid.data import Augment, PatchDataset, Recipe, SeriesDataset, VolumeDataset
from volgrid.ingest import ingest

pytestmark = pytest.mark.torch

SAR = np.eye(4)[[2, 1, 0, 3]]


def cohort(folder, *steps, shape=(6, 10, 12)):
    store = volgrid.create(folder)
    for subject, step in enumerate(steps):
        store.write(f"{subject}/1/x", noise(subject, shape), grid=Grid(shape, SAR @ np.diag([*step, 1])), kind="image")
    return store


def test_the_hippocampus_gets_nnunets_plan(shared_data, tmp_path, capsys):
    ingest(shared_data / "hippocampus", tmp_path / "store")
    recipe = Recipe.fit(tmp_path / "store", ["image"], mask="label")
    assert (recipe.size, recipe.spacing, recipe.normalise) == ((40, 56, 40), (1, 1, 1), {"image": "z-score"})
    assert recipe.strides == [(1, 1, 1), *[(2, 2, 2)] * 3] and recipe.labels == Labels({1: "Anterior", 2: "Posterior"})
    assert "patch: 40×56×40" in capsys.readouterr().out
    recipe.save(tmp_path / "recipe.json")
    assert Recipe.load(tmp_path / "recipe.json") == recipe


def test_fit_reads_only_its_subjects_and_keeps_what_is_given(tmp_path):
    store = cohort(tmp_path, *[(thick, 1, 1) for thick in (4, 5, 6, 7, 8)], (1, 9, 9))
    recipe = Recipe.fit(store, ["x"], subjects=list("01234"))
    assert recipe.spacing == pytest.approx((4.4, 1, 1)) and recipe.orientation == "SAR"
    given = Recipe.fit(store, ["x"], size=(8, 8), spacing=2, orientation="LPS", normalise="lung")
    assert (given.size, given.spacing, given.orientation, given.normalise) == ((8, 8), (2, 2), "LPS", {"x": "lung"})
    with pytest.raises(InputError, match="found no foreground"):
        Recipe.fit(store, ["x"], normalise="foreground")


def test_a_large_scan_gets_a_patch_that_a_u_net_can_halve(tmp_path):
    recipe = Recipe.fit(cohort(tmp_path, (5, 1, 1)), ["x"], spacing=(0.25, 0.04, 0.04))
    assert 1_000_000 < np.prod(recipe.size) <= 128**3 and recipe.strides[1] == (1, 2, 2)
    assert len(recipe.strides) == 6 and not (recipe.size % np.prod(recipe.strides, axis=0)).any()


@pytest.mark.parametrize("kind", [PatchDataset, VolumeDataset, SeriesDataset])
@pytest.mark.parametrize(("other", "name"), [((1, 1, -1), "orientation"), ((0.5, 0.5, 0.5), "spacing")])
def test_a_mixed_cohort_is_refused_unless_asked_for(kind, other, name, tmp_path):
    store = cohort(tmp_path, (1, 1, 1), other)
    with pytest.raises(InputError, match=f"differ in {name}.*Recipe.fit"):
        kind(store, ["x"])
    assert len(kind(store, ["x"], **{name: "native"})) and len(kind(store, recipe=Recipe.fit(store, ["x"])))


def test_a_recipe_stated_by_hand_brings_other_scans_to_the_training_grid(tmp_path):
    store = cohort(tmp_path, (2, 1, 1), (2, 1.01, 1), (-1, 0.5, -0.5))
    recipe = PatchDataset(store, ["x"], subjects=["0", "1"]).recipe
    grids = [Grid(item["shape"].tolist(), item["affine"].numpy()) for item in VolumeDataset(store, recipe=recipe)]
    assert grids[1] == store["1/1/x"].grid and grids[2].axis_codes == "SAR"
    np.testing.assert_allclose(grids[2].spacing_mm, (2, 1.005, 1))


def test_a_registered_ct_has_the_same_voxels_by_every_route(tmp_path):
    for visit, columns in (("1", slice(None)), ("2", slice(8, None))):
        ct = (head().astype(np.float32) - 1000).clip(-1000, 3000).astype(np.int16)[..., columns]
        write_nifti(tmp_path / f"in/a/{visit}/CT.nii", ct, np.eye(4) + (columns.start or 0) * np.eye(4, k=3))
    ingest(tmp_path / "in", tmp_path / "store", register=True)
    want = volgrid.open(tmp_path / "store")["a/2/CT"].aligned[...]
    assert (want[..., :6] == -1000).all()
    for options in ({}, {"augment": Augment()}, {"spacing": 1}, {"cache": "1GB"}):
        item = VolumeDataset(tmp_path / "store", ["CT"], normalise=None, **options)[1]
        np.testing.assert_allclose(item["image"][0], want, atol=0.51)


def test_each_channel_has_its_own_statistics_unless_the_axis_is_time(shared_data, tmp_path):
    store = volgrid.create(tmp_path)
    voxels = noise(shape=(2, 6, 10, 12), dtype="f4") / 100 + np.array([10, 1000], "f4").reshape(2, 1, 1, 1)
    store.write("a/1/x", voxels, grid=Grid((6, 10, 12), SAR))
    np.testing.assert_allclose(VolumeDataset(store, ["x"])[0]["image"].mean((1, 2, 3)), 0, atol=1e-3)
    ingest(shared_data / "scans/nifti-nibabel/functional.nii", tmp_path, key="b/1/x")
    whole = store["b/1/x"][...].astype(float)
    image = VolumeDataset(tmp_path, ["x"], subjects=["b"])[0]["image"]
    np.testing.assert_allclose(image, (whole - whole.mean()) / whole.std(), atol=1e-5)


def test_a_mask_as_an_input_keeps_its_labels(store):
    augment = Augment(rotate=30, noise=1, gamma=(0.5, 2))
    for item in PatchDataset(store, ["T1", "mask"], 16, mask="mask", lesion_share=1, spacing=0.7, augment=augment):
        assert torch.equal(item["image"][1], item["mask"][0].float()) and item["mask"].any() == (item["key"] != "c/1")


def test_pet_is_read_in_suv(shared_data, tmp_path):
    for at, folder in enumerate(sorted(shared_data.glob("pet-suv/DRO_[0-9]*"))):
        assert not ingest(folder / "PT", tmp_path, key=f"{at}/1/PET").failed
    recipe = Recipe.fit(tmp_path, ["PET"])
    maxima = [item["image"].max().item() for item in VolumeDataset(tmp_path, recipe=recipe)]
    assert recipe.suv == ("PET",) and maxima == pytest.approx([4] * 10, abs=0.02)
    store = volgrid.open(tmp_path)
    store.write("new/1/PET", store["0/1/PET"][...], grid=store["0/1/PET"].grid, kind="image")
    with pytest.raises(InputError, match="new/1/PET in SUV"):
        VolumeDataset(store, recipe=recipe)


def test_an_item_carries_metadata(tmp_path):
    store = volgrid.create(tmp_path)
    for subject, meta in enumerate([{"outcome": 1, "site": "A"}, {"outcome": 0.5, "site": "B"}, {"site": "A"}]):
        store.write(f"{subject}/1/x", noise(), grid=Grid((6, 10, 12), SAR), kind="image", meta=meta)
    with pytest.raises(InputError, match="2/1 has no metadata 'outcome'"):
        VolumeDataset(store, ["x"], fields=["outcome"])
    (batch,) = torch.utils.data.DataLoader(VolumeDataset(store, ["x"], fields=["outcome", "site"], missing="skip"), 2)
    assert batch["outcome"].tolist() == [1, 0.5] and batch["site"] == ["A", "B"]


def test_masks_that_number_one_name_differently_are_refused(tmp_path):
    store = cohort(tmp_path, (1, 1, 1), (1, 1, 1))
    for subject, names in enumerate([{1: "liver", 2: "spleen"}, {1: "spleen", 2: "liver"}]):
        store.write(f"{subject}/1/m", noise() % 3, like=f"{subject}/1/x", names=names)
    with pytest.raises(InputError, match="'spleen' is label 2 in 0/1/m and 1 in 1/1/m"):
        Recipe.fit(store, ["x"], mask="m")
