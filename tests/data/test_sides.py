"""Flips, paired labels, flat patches and findings."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import volgrid
from volgrid import Grid, InputError
from volgrid.data import Augment, FindingDataset, PatchDataset, predict, warp_batch

pytestmark = pytest.mark.torch

SAR = np.eye(4)[[2, 1, 0, 3]]


@pytest.fixture(scope="module")
def kidneys(tmp_path_factory):
    """Subject a has both kidneys, and b a liver. The slices are thick."""
    store, mask = volgrid.create(tmp_path_factory.mktemp("kidneys")), np.zeros((2, 6, 32, 32), np.uint8)
    mask[0, 2:4, 14:18, 4:8], mask[0, 2:4, 14:18, 24:28], mask[1, 2:4, 8:24, 8:24] = 1, 2, 3
    names, sentences = {1: "kidney_left", 2: "kidney_right", 3: "liver"}, {1: "The left kidney", 2: "The right kidney"}
    for subject, labels in zip("ab", mask, strict=True):
        grid = Grid((6, 32, 32), SAR @ np.diag([5, 1, 1, 1]))
        store.write(f"{subject}/1/x", labels * 100.0, grid=grid, kind="image")
        store.write(f"{subject}/1/m", labels, like=f"{subject}/1/x", names=names, sentences=sentences)
    return store


def steps(item):
    return SAR.T[:3, :3] @ item["affine"].numpy()[:3, :3]


@pytest.mark.parametrize(("flip", "axes"), [([0, 1], [0, 1]), (False, []), (None, [0, 1, 2])])
def test_one_setting_decides_flips(store, flip, axes):
    patches = PatchDataset(store, ["T1"], 4, subjects=["b"], patches=60, flip=flip, augment=Augment.nnunet())
    signs = [np.linalg.solve(store["b/1"].grid.affine, item["affine"].numpy()).diagonal()[:3] < 0 for item in patches]
    assert np.flatnonzero(np.any(signs, axis=0)).tolist() == axes


@pytest.mark.parametrize("deferred", [False, True])
def test_the_left_kidney_is_always_taught_on_the_left(kidneys, deferred):
    options = {"mask": "m", "boxes": "m", "subjects": ["a"], "augment": Augment.nnunet(), "deferred": deferred}
    (batch,) = DataLoader(PatchDataset(kidneys, ["x"], (6, 48, 48), patches=60, **options), 60)
    masks, boxes = (warp_batch(batch, "cpu") if deferred else batch)["mask"], batch["boxes"]
    assert all((mask == 1).nonzero()[:, 3].max() < (mask == 2).nonzero()[:, 3].min() for mask in masks)
    left, right = (boxes[np.asarray(boxes.label) == name].corners[:, 0] for name in ("kidney_left", "kidney_right"))
    assert (left < right).all() and 15 < (batch["affine"][:, 0, 2] < 0).sum() < 45


def test_sides_that_cannot_be_swapped_are_refused(kidneys):
    with pytest.raises(InputError, match=r"a/1/m is an input.*flip=False"):
        PatchDataset(kidneys, ["x", "m"], flip=True)


@pytest.mark.parametrize("size", [(1, 32, 32), (32, 32)])
@pytest.mark.parametrize("augment", [Augment.nnunet(), Augment(rotate=30, zoom=(0.7, 1.4), elastic=3)])
def test_a_slice_turns_in_its_plane(store, size, augment):
    patches = PatchDataset(store, ["T1"], size, mask="mask", subjects=["b"], patches=60, augment=augment)
    (batch,) = DataLoader(patches, 60)
    maps = np.linalg.solve(store["b/1"].grid.affine, batch["affine"].numpy())
    assert batch["image"].shape == batch["mask"].shape == (60, 1, *size) == (60, *patches[0]["image"].shape)
    np.testing.assert_allclose(maps[:, 0, 1:3], 0, atol=1e-6)
    np.testing.assert_allclose(maps[:, 0, 3], maps[:, 0, 3].round(), atol=1e-6)
    assert np.abs(maps[:, 1, 2]).max() > 0.3


def test_a_one_voxel_lesion_is_in_every_patch_after_coarsening(tmp_path):
    store, mask = volgrid.create(tmp_path), np.zeros((30, 60, 60), np.uint8)
    mask[12, 30, 33] = 1
    store.write("a/1/x", np.ones(mask.shape, "i2"), grid=Grid(mask.shape, SAR), kind="image")
    store.write("a/1/m", mask, like="a/1/x", kind="mask")
    store.coarsen(3)
    assert all(
        item["mask"].any() for item in PatchDataset(store, ["x"], 4, mask="m", lesion_share=1, spacing=3, patches=20)
    )


def test_an_item_is_a_sentence_with_its_mask_or_an_absent_finding(kidneys):
    patches = FindingDataset(kidneys, ["x"], (6, 32, 32), patches=80, flip=True, absent_share=0.25, normalise=None)
    batch, seen = next(iter(DataLoader(patches, len(patches)))), set()
    for key, sentence, image, mask in zip(*map(batch.get, ("key", "sentence", "image", "mask")), strict=True):
        half = {"The left kidney": slice(16), "The right kidney": slice(16, None), "liver": slice(None)}[sentence]
        (want := torch.zeros_like(mask))[..., half] = (image[..., half] > 0) & ((sentence == "liver") == (key == "b/1"))
        assert torch.equal(mask, want)
        seen.add((key, sentence))
    assert len(seen) == 6 and 25 < sum(not mask.any() for mask in batch["mask"]) < 55


def test_a_model_that_reads_sentences_gives_a_mask_for_each(kidneys):
    def model(windows, sentences):
        values = [{"The left kidney": 100, "The right kidney": 200}.get(sentence, 300) for sentence in sentences]
        return windows == torch.tensor(values).view(-1, 1, 1, 1, 1)

    patches, before = FindingDataset(kidneys, ["x"], (4, 16, 16), normalise=None), kidneys["a/1/x"].findings
    assert predict(model, patches, "found") == ["a/1/found_1", "a/1/found_2", "b/1/found_1"]
    assert kidneys["a/1/found_2"].sentences == {1: "The right kidney"} and kidneys["a/1/x"].findings == before
    np.testing.assert_array_equal(kidneys["a/1/found_2"][...], kidneys["a/1/m"][...] == 2)
    predict(model, patches, "asked", sentences=["liver"])
    assert not kidneys["a/1/asked_1"][...].any() and kidneys["b/1/asked_1"][...].any()


def sided_store(folder, *names, sentences=None):
    """A subject for each set of names. Label 1 is on the patient's left, and any label 2 on the right."""
    store = volgrid.create(folder)
    for subject, own in zip("abc", names, strict=False):
        mask = np.zeros((4, 16, 16), np.uint8)
        mask[1:3, 3:6, 2:5], mask[1:3, 3:6, 11:14] = 1, 2 if 2 in own else 0
        store.write(f"{subject}/1/x", mask * 100.0, grid=Grid(mask.shape, SAR), kind="image")
        store.write(f"{subject}/1/m", mask, like=f"{subject}/1/x", names=own, sentences=sentences)
    return store


def is_mirrored(item):
    return bool(item["affine"][0, 2] < 0)


def test_the_side_in_a_sentence_follows_the_picture_or_the_patch_is_not_mirrored(tmp_path):
    sentences = {1: "Mass to the left of the liver", 2: "Right kidney cyst below the liver"}
    store = sided_store(tmp_path, {1: "mass", 2: "cyst"}, sentences=sentences)
    items = list(FindingDataset(store, ["x"], (4, 16, 16), patches=60, flip=True, absent_share=0))
    assert {(item["sentence"], is_mirrored(item)) for item in items} == {
        (sentences[1], False),
        (sentences[2], False),
        ("Left kidney cyst below the liver", True),
    }
    assert any(item["affine"][1, 1] < 0 for item in items if item["sentence"] == sentences[1])


def test_a_sentence_that_has_no_mirror_is_not_asked_in_one(tmp_path):
    patches = FindingDataset(sided_store(tmp_path, {1: "mass"}), ["x"], (4, 16, 16), mask="m", normalise=None)
    with pytest.raises(volgrid.VolgridError, match="how 'Mass left of the liver' reads in a mirror"):
        predict(lambda windows, _: windows > 0, patches, "found", sentences=["Mass left of the liver"], flip=[2])


@pytest.mark.parametrize("other", [{1: "Kidney_L", 2: "Kidney_R"}, {1: "left renal", 2: "right renal"}])
def test_a_pair_holds_across_sites_that_spell_it_differently(tmp_path, other):
    store = sided_store(tmp_path, {1: "kidney_left", 2: "kidney_right"}, other)
    items = list(PatchDataset(store, ["x"], (4, 16, 16), mask="m", patches=20, flip=True))
    assert any(map(is_mirrored, items))
    assert all((item["mask"] == 1).nonzero()[:, 3].max() < 8 for item in items)


@pytest.mark.parametrize("other", [{1: "Kidney_R", 2: "Kidney_L"}, {1: "right renal", 2: "left renal"}])
def test_sites_that_number_the_sides_differently_are_refused(tmp_path, other):
    store = sided_store(tmp_path, {1: "kidney_left", 2: "kidney_right"}, other)
    with pytest.raises(InputError, match="Relabel"):
        PatchDataset(store, ["x"], (4, 16, 16), mask="m")


def test_a_label_with_a_side_and_no_twin_is_not_mirrored(tmp_path):
    store = sided_store(tmp_path, {1: "kidney_left"})
    items = list(PatchDataset(store, ["x"], (4, 16, 16), mask="m", patches=30, flip=True))
    assert not any(map(is_mirrored, items)) and any(item["affine"][1, 1] < 0 for item in items)
