import numpy as np
import pytest
import torch
from monai import transforms as mt
from monai.data import DataLoader, MetaTensor
from PIL import Image

from tests.ingest.files import noise, write_nifti, write_table
from volgrid import Boxes, InputError
from volgrid.data import FollowBoxesd, PatchDataset, StoreReader, VolumeDataset, collate
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes

pytestmark = pytest.mark.torch

KEYS = ["image", "mask"]
# Each with how far a box may be from its mask's. Resampling moves an edge to the nearest voxel's, and a tilted corner
# may hold no voxel's centre.
STEPS = {
    "crop": (mt.RandSpatialCropd(KEYS, (9, 20, 30), random_size=False), 0),
    "pad": (mt.BorderPadd(KEYS, [1, 2, 3, 4, 5, 6]), 0),
    "flip": (mt.Compose([mt.RandFlipd(KEYS, 0.5, axis) for axis in range(3)]), 0),
    "quarter turns": (mt.Compose([mt.RandRotate90d(KEYS, 1, 3, axes) for axes in ((0, 1), (1, 2))]), 0),
    "orientation": (mt.Orientationd(KEYS, "PIR", labels=None), 0),
    "spacing": (mt.Spacingd(KEYS, (0.7, 1.3, 0.9), mode="nearest"), 0.5),
    "resize": (mt.Resized(KEYS, (33, 31, 90), mode="nearest-exact"), 0.5),
    "zoom": (mt.RandZoomd(KEYS, 1, 0.7, 1.4, mode="nearest-exact"), 0.5),
    "rotation": (mt.RandRotated(KEYS, 0.3, 0.1, 0.1, prob=1, mode="nearest"), 1.25),
    "affine": (mt.RandAffined(KEYS, None, 1, (0.2, 0, 0), None, (2, 3, 4), (0.2, 0.2, 0.2), mode="nearest"), 1.25),
}


def assert_on_the_mask(item, tolerance):
    want = mask_boxes(item["mask"][0].as_tensor()).corners
    if len(want) or not tolerance:
        np.testing.assert_allclose(item["boxes"].corners, want, atol=tolerance + 1e-5)
    return len(want)


@pytest.mark.parametrize("name", STEPS)
def test_boxes_equal_those_of_the_transformed_mask(store, name):
    steps = mt.Compose([STEPS[name][0], FollowBoxesd()])
    dataset = VolumeDataset(
        store, ["T1"], mask="mask", flip=True, subjects=["a", "b"], meta_tensor=True, transform=steps
    )
    assert sum(assert_on_the_mask(item, STEPS[name][1]) for item in dataset) >= 3


@pytest.mark.parametrize("lazy", [False, True])
def test_boxes_follow_a_whole_pipeline_from_the_reader(store, lazy):
    steps = [mt.LoadImaged(KEYS, reader=StoreReader(store), ensure_channel_first=True)]
    steps += [mt.Orientationd(KEYS, "LPS", labels=None), mt.Spacingd(KEYS, (0.8, 0.9, 1.1), mode="nearest")]
    steps += [FollowBoxesd(), mt.Flipd(KEYS, 1), mt.SpatialCropd(KEYS, roi_start=(36, 4, 2), roi_end=(70, 50, 30))]
    pipeline = mt.Compose([*steps, FollowBoxesd(standard=True)], lazy=lazy, overrides={"mask": {"mode": "nearest"}})
    item = pipeline({"image": "b/1/T1", "mask": "b/1/mask", "boxes": store["b/1/T1"].boxes})
    assert assert_on_the_mask(item, 0.5) == 1
    np.testing.assert_allclose(item["box"][0], np.ravel(mt.generate_spatial_bounding_box(item["mask"])), atol=0.501)


def test_a_single_voxel_keeps_its_box_when_flipped():
    item = {"image": MetaTensor(torch.ones(1, 1, 1, 1)), "affine": np.eye(4), "boxes": Boxes([[0, 0, 0, 1, 1, 1]])}
    assert FollowBoxesd()(mt.Flipd("image", (0, 1, 2))(item))["boxes"].corners.tolist() == [[0, 0, 0, 1, 1, 1]]
    with pytest.raises(InputError, match="meta_tensor=True"):
        FollowBoxesd()(item | {"image": torch.ones(1, 1, 1, 1)})


def test_random_transforms_follow_the_seed_and_crops_are_batched(store):
    steps = mt.Compose([mt.RandCropByPosNegLabeld(KEYS, "mask", 8, pos=1, neg=0, num_samples=3), FollowBoxesd()])
    dataset = PatchDataset(
        store, ["T1"], 20, sampling="lesions", mask="mask", subjects=["b"], meta_tensor=True, transform=steps
    )
    dataset.set_epoch(0)
    ours, monais = collate([dataset[0], dataset[1]]), next(iter(DataLoader(dataset, batch_size=2)))
    assert ours["image"].shape == (6, 1, 8, 8, 8) and torch.equal(ours["image"], monais["image"])
    assert ours["boxes"].item.tolist() == monais["boxes"].item.tolist() == list(range(6))
    assert torch.equal(ours["image"].affine, ours["affine"])


def test_the_reader_gives_what_monai_gives_for_the_real_files(shared_data, tmp_path):
    folders = ("nifti-nibabel", "nifti-qform-only", "ct-organs")
    paths = [path for name in folders for path in (shared_data / "scans" / name).glob("*.nii*")]
    paths += [shared_data / "scans/nifti-niivue/AIL.nii.gz", write_nifti(tmp_path / "thin.nii", noise(shape=(1, 5, 6)))]
    rows = [f"s{at},1,x,{path}" for at, path in enumerate(paths)]
    ingest(write_table(tmp_path / "m.csv", "subject,session,sequence,path", *rows), tmp_path / "store")
    for at, path in enumerate(paths):
        ours = mt.LoadImage(StoreReader(tmp_path / "store"), ensure_channel_first=True)(f"s{at}/1/x")
        theirs = mt.LoadImage(ensure_channel_first=True)(path)
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True, err_msg=path.name)
        np.testing.assert_array_equal(ours.affine, theirs.affine, err_msg=path.name)


def test_the_reader_stacks_keys_and_leaves_files_to_monai(store, folder):
    load = mt.LoadImage(StoreReader(store))
    files = [folder / f"b/1/{name}.nii" for name in ("T1", "T2")]
    assert torch.equal(load(["b/1/T1", "b/1/T2"]), load(files))
    with pytest.raises(RuntimeError, match="Did you mean b/1/T1"):
        load("b/1/t1")


def test_boxes_follow_a_colour_picture_with_no_orientation(tmp_path):
    pixels = np.zeros((8, 10, 3), np.uint8)
    pixels[2:5, 1:3, 1] = 9
    Image.fromarray(pixels).save(tmp_path / "x.png")
    ingest(tmp_path / "x.png", tmp_path / "store", key="a/1/x")
    load = mt.LoadImaged("image", StoreReader(tmp_path / "store"), ensure_channel_first=True)
    item = mt.Compose([load, mt.Flipd("image", 0), FollowBoxesd()])(
        {"image": "a/1/x", "boxes": Boxes([[1, 2, 0, 3, 5, 1]])}
    )
    np.testing.assert_array_equal(item["boxes"].corners, mask_boxes(item["image"][1].as_tensor()).corners)


@pytest.mark.parametrize("bend", [mt.Rand3DElasticd(KEYS, (5, 7), (50, 150), 1), mt.RandGridDistortiond(KEYS, prob=1)])
def test_boxes_do_not_pretend_to_follow_an_elastic_transform(store, bend):
    item = VolumeDataset(store, ["T1"], mask="mask", meta_tensor=True)[0]
    with pytest.raises(InputError, match="Boxes cannot follow Rand"):
        FollowBoxesd()(mt.Flipd(KEYS, 0)(bend(item)))
    assert len(FollowBoxesd()(item)["boxes"]) == 1
