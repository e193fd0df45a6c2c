"""Tight boxes in every dataset, and the targets that detectors train on. SciPy outlines the masks independently."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.lesion_cohort import GRID, SHAPE, add_guesses, in_order, lesion_store, slice_boxes, solid_boxes
from volgrid import Boxes, InputError
from volgrid.data import Augment, FrameDataset, PatchDataset, Recipe, VolumeDataset, detection_targets, warp_batch
from volgrid.ingest import ingest

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = lesion_store(tmp_path_factory.mktemp("targets"), 4)
    ingest([], store.url, boxes_from="mask")
    add_guesses(store)
    return store


@pytest.mark.parametrize("boxes", [None, "mask"])
@pytest.mark.parametrize("augment", [None, Augment(rotate=40, zoom=(0.8, 1.2), flip=True)])
def test_a_slices_targets_are_tight_round_its_mask(store, boxes, augment):
    patches = PatchDataset(store, ["T1"], (32, 40), mask="mask", boxes=boxes, lesion_share=0.7, augment=augment)
    count = 0
    for batch in DataLoader(patches, 8):
        both = zip(detection_targets(batch), detection_targets(batch, "monai"), strict=True)
        for mask, (torchvision, monai) in zip(batch["mask"], both, strict=True):
            want = solid_boxes(mask[0].numpy())
            assert in_order(torchvision["boxes"]) == in_order(want)
            assert in_order(monai["boxes"]) == in_order(want[:, [1, 0, 3, 2]])
            assert (torchvision["labels"].tolist(), monai["labels"].tolist()) == ([1] * len(want), [0] * len(want))
            count += len(want)
    assert count > 20


def test_a_volumes_targets_are_whole_lesions_in_monais_order(store):
    batch = next(iter(DataLoader(VolumeDataset(store, ["T1"], mask="mask", boxes="mask"), 4)))
    for mask, target in zip(batch["mask"], detection_targets(batch, "monai"), strict=True):
        assert in_order(target["boxes"]) == in_order(solid_boxes(mask[0].numpy())[:, [2, 1, 0, 5, 4, 3]])
    with pytest.raises(InputError, match="are 2D"):
        detection_targets(batch)


def test_frames_have_tight_boxes(store):
    item = FrameDataset(store, ["T1"], subjects=["p0"])[0]
    bright, boxes = item["image"][:, 0].numpy() > 128, item["frame_boxes"]
    scale = bright.shape[-1] / SHAPE[-1]
    for frame, plane in enumerate(bright, 1):
        got, want = in_order(boxes[boxes.frame == frame].corners), in_order(solid_boxes(plane))
        np.testing.assert_allclose(got, want, atol=scale / 2)
    assert len(boxes) == len(slice_boxes(store["p0/1/mask"][...]))


def test_a_set_is_seen_only_when_it_is_named_and_without_its_faint_boxes(store):
    plain, named = (VolumeDataset(store, ["T1"], boxes=name, subjects=["p0"])[0]["boxes"] for name in (None, "net"))
    assert in_order(plain.corners) == in_order(solid_boxes(store["p0/1/mask"][...]))
    assert in_order(named.corners) == in_order(store["p0/1/T1"].box_sets.counted("net").corners)


@pytest.mark.parametrize("deferred", [False, True])
def test_neighbouring_slices_become_channels(store, deferred):
    options = {"size": SHAPE[1:], "neighbours": 1, "normalise": None, "subjects": ["p0"]}
    patches = PatchDataset(store, ["T1", "T2"], patches=40, deferred=deferred, **options)
    batch = next(iter(DataLoader(patches, 40)))
    batch = warp_batch(batch, "cpu") if deferred else batch
    padded = np.pad([store[f"p0/1/{name}"][...] for name in ("T1", "T2")], [(0, 0), (1, 1), (0, 0), (0, 0)])
    assert patches.recipe.channels == 6 and {0, SHAPE[0] - 1} & set(batch["start"][:, 0].tolist())
    for image, (at, _, _) in zip(batch["image"], batch["start"].tolist(), strict=True):
        np.testing.assert_allclose(image, padded[:, at : at + 3].reshape(6, *SHAPE[1:]), atol=1e-3)


def test_label_numbers_are_the_recipes_whichever_patients_are_read(tmp_path):
    store = lesion_store(tmp_path, 2)
    for subject, label in {"p0": "oedema", "p1": "cyst"}.items():
        store.annotate(f"{subject}/1/T1", Boxes([[1, 2, 3, 9, 9, 6]], label=label), name="reader")
    recipe = Recipe.fit(store, ["T1"], boxes="reader", size=SHAPE, quiet=True)
    recipe.save(tmp_path / "recipe.json")
    assert Recipe.load(tmp_path / "recipe.json").box_labels == ("cyst", "oedema")
    alone = VolumeDataset(store, recipe=recipe, boxes="reader", subjects=["p0"])
    assert detection_targets(next(iter(DataLoader(alone))), "monai")[0]["labels"].tolist() == [1]

    store.annotate("p0/1/T1", Boxes([[1, 2, 3, 9, 9, 6]], label="tear"), name="reader")
    with pytest.raises(InputError, match="tear"):
        detection_targets(next(iter(DataLoader(VolumeDataset(store, recipe=recipe, boxes="reader")))), "monai")


def test_a_scan_that_nobody_reviewed_is_not_taught_as_healthy(tmp_path):
    store = lesion_store(tmp_path, 2)
    store.write("q/1/T1", np.ones(SHAPE, np.float32), grid=GRID)
    batch = next(iter(DataLoader(PatchDataset(store, ["T1"], (16, 16), subjects=["q"]), 2)))
    assert isinstance(batch["image"], torch.Tensor)
    with pytest.raises(InputError, match="healthy"):
        detection_targets(batch)
