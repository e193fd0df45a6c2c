import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import volgrid
from tests.ingest.files import head, noise, write_nifti, write_table
from volgrid import InputError, render
from volgrid.data import FrameDataset, PatchDataset, PresetDataset, SeriesDataset, VolumeDataset, collate
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes
from volgrid.store.storage import local

pytestmark = pytest.mark.torch


def at_the_items_voxels(path, item, values=lambda whole: whole):
    """The source file's values at the places in mm that the item's affine gives its voxels, and 0 in its padding."""
    source, shape = nib.load(path), item["shape"].tolist()
    places = nib.affines.apply_affine(np.linalg.inv(source.affine) @ item["affine"].numpy(), np.indices(shape).T)
    np.testing.assert_allclose(places, places.round(), atol=1e-6)
    found = values(source.get_fdata())[tuple(places.round().astype(int).T)]
    return np.pad(found, [(0, side - length) for side, length in zip(item["image"].shape[-3:], shape, strict=True)])


def z_scores(whole):
    return (whole - whole.mean()) / whole.std()


@given(
    size=st.tuples(st.integers(1, 24), st.integers(1, 50), st.integers(1, 70)),
    sampling=st.sampled_from(["uniform", "lesions", "grid"]),
    seed=st.integers(0, 10**6),
)
def test_a_patch_is_its_source_normalised_and_its_boxes_are_its_masks(folder, size, sampling, seed):
    options = {"sampling": sampling, "flip": True, "mask": "mask", "missing": "zeros", "seed": seed}
    dataset = PatchDataset(folder / "store", ["T2", "T1"], size, **options)
    item = dataset[seed % len(dataset)]
    assert item["image"].shape == (2, *size) and item["image"].dtype == torch.float32
    assert item["present"].tolist() == [item["key"] != "c/1", True]
    for channel, name, present in zip(item["image"], ["T2", "T1"], item["present"], strict=True):
        want = at_the_items_voxels(folder / item["key"] / f"{name}.nii", item, z_scores) if present else 0
        np.testing.assert_allclose(channel, want, atol=1e-5)
    np.testing.assert_array_equal(item["mask"][0], at_the_items_voxels(folder / item["key"] / "mask.nii", item))
    np.testing.assert_array_equal(item["boxes"].corners, mask_boxes(item["mask"][0]).corners)
    if sampling == "lesions" and item["key"] != "c/1":
        assert item["boxes"].extents.tolist() == [np.minimum([13, 9, 5], size[::-1]).tolist()]


def test_uniform_patches_reach_every_place_and_flip(store):
    dataset = PatchDataset(store, ["T1"], (19, 46, 64), subjects=["b"], patches=100, flip=[0, 2])
    assert {tuple(item["start"].tolist()) for item in dataset} == {(z, y, 0) for z in (0, 1) for y in (0, 1, 2)}
    steps = [np.linalg.inv(store["b/1"].grid.affine) @ item["affine"].numpy() for item in dataset]
    assert {tuple(step.diagonal()[:3].round()) for step in steps} == {(z, 1, x) for z in (1, -1) for x in (1, -1)}


def test_lesions_come_from_the_mask_where_there_are_no_boxes(store):
    options = {"subjects": ["b"], "sampling": "lesions", "lesion_share": 0.5, "patches": 200}
    assert 80 < sum(bool(item["mask"].any()) for item in PatchDataset(store, ["T2"], 2, mask="mask", **options)) < 125
    item = VolumeDataset(store, ["T2"], subjects=["b"], boxes="mask")[0]
    assert (item["boxes"].corners.tolist(), item["boxes"].label.tolist()) == ([[27, 16, 7, 40, 25, 12]], ["3"])
    assert item["reviewed"] and not VolumeDataset(store, ["T2"], subjects=["b"])[0]["reviewed"]


@pytest.mark.parametrize("overlap", [0, 0.5])
def test_a_grid_of_patches_rebuilds_each_volume(store, overlap):
    rebuilt = {key: np.full(store[f"{key}/T1"].shape, np.nan) for key in ("b/1", "c/1")}
    options = {"sampling": "grid", "overlap": overlap, "normalise": None, "subjects": ["b", "c"]}
    dataset = PatchDataset(store, ["T1"], (8, 30, 32), **options)
    for item in dataset:
        region = tuple(map(slice, item["start"], item["start"] + item["shape"]))
        rebuilt[item["key"]][region] = item["image"][0][tuple(map(slice, item["shape"]))]
    assert len(dataset) == (4 * 3 * 3 + 3 if overlap else 3 * 2 * 2 + 2)
    for key, volume in rebuilt.items():
        np.testing.assert_array_equal(volume, store[f"{key}/T1"][...])


def test_a_patch_reads_only_its_chunks(store, monkeypatch):
    dataset, contents, read = PatchDataset(store, ["T1"], (1, 8, 8)), [], local.OpenFile.read
    monkeypatch.setattr(local.OpenFile, "read", lambda *given: contents.append(read(*given)) or contents[-1])
    monkeypatch.setattr(local.LocalStorage, "get", None)
    dataset[0]
    _index, chunk = contents
    assert len(chunk) == int.from_bytes(chunk[12:16], "little") + 4  # the length in Blosc's header, and a checksum


@pytest.mark.parametrize(
    ("rule", "plain"),
    [
        (None, lambda v, finite: v),
        ("z-score", lambda v, finite: (v - finite.mean()) / finite.std()),
        ("z-score-nonzero", lambda v, finite: (v - finite[finite != 0].mean()) / finite[finite != 0].std()),
        ("volume:1:99", lambda v, finite: np.interp(v, np.percentile(finite, [1, 99]), [0, 1])),
        ("brain", lambda v, finite: np.interp(v, [0, 80], [0, 1])),
        ({"x": (10, 20)}, lambda v, finite: np.interp(v, [10, 20], [0, 1])),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "i4", "u2", "u1"])
def test_normalising_a_scan_with_four_axes_and_nans(rule, plain, dtype, tmp_path):
    voxels = noise(shape=(2, 5, 6, 7), dtype=dtype)
    voxels[0, 0], voxels[1, 0, 0, :2] = 0, [np.nan, np.inf] if dtype == "f8" else 200
    volgrid.create(tmp_path / "store").write("a/1/x", voxels, grid=volgrid.Grid((5, 6, 7), np.eye(4)), kind="image")
    want = [np.where(np.isfinite(one), plain(one, one[np.isfinite(one)]), 0) for one in voxels.astype(np.float64)]
    np.testing.assert_allclose(VolumeDataset(tmp_path / "store", ["x"], normalise=rule)[0]["image"], want, atol=1e-6)


def test_a_constant_scan_and_a_mask_of_large_float_labels(tmp_path):
    write_nifti(tmp_path / "in/a/x.nii", np.full((6, 10, 12), 7, np.int16))
    ingest(tmp_path / "in", tmp_path / "store")
    mask = write_nifti(tmp_path / "mask.nii", noise(dtype=np.float32) * 10 - 1e-4)
    ingest(mask, tmp_path / "store", key="a/1/mask", kind="mask")
    item = VolumeDataset(tmp_path / "store", ["x"], mask="mask")[0]
    assert not item["image"].any()
    np.testing.assert_array_equal(item["mask"][0], noise() * 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequences": ["T1", "T2"]}, "c/1 has no sequence 'T2'.*missing="),
        ({"sequences": ["T1", "t2"], "missing": "zeros"}, "no usable session .* has 't2'"),
        ({"sequences": "T1"}, "a list of names"),
        ({"subjects": []}, "no usable session"),
        ({"subjects": "a"}, "a list of names"),
        ({"mask": "T1"}, "stored as an image"),
        ({"sampling": "lesions", "subjects": ["c"]}, "No session has a lesion"),
        ({"sampling": "random"}, "sampling is"),
        ({"missing": "drop"}, "missing is"),
        ({"normalise": "zscore"}, '"z-score"'),
        ({"normalise": "volume:3:97"}, "percentiles among"),
        ({"normalise": {"T2": None}}, "no rule for 'T1'"),
        *(({"size": size}, "size is") for size in (0, 1.5, (8,))),
        ({"size": 2000}, "past the limit"),
        ({"flip": [3]}, "flip is"),
        ({"flip": [True, False, False]}, "flip is"),
        ({"overlap": 1}, "overlap"),
        ({"patches": 0}, "patches is"),
        ({"seed": -1}, "seed"),
    ],
)
def test_mistakes_are_refused_when_the_dataset_is_built(store, options, message):
    with pytest.raises(InputError, match=message):
        PatchDataset(store, **{"sequences": ["T1"]} | options)


def test_sessions_are_skipped_on_request_and_never_given_a_mask_of_zeros(store):
    assert PatchDataset(store, ["T1", "T2"], missing="skip").skipped == ["c/1"]
    assert PatchDataset(store, ["T1"], boxes="T2", missing="zeros").skipped == ["c/1"]


def test_unaligned_scans_are_refused_until_registered(tmp_path):
    shifts = {"1/T1": 0, "1/T2": 2, "2/T1": 3}
    for name, shift in shifts.items():
        write_nifti(tmp_path / f"in/a/{name}.nii", head(), np.eye(4) + shift * np.eye(4, k=3))
    boxes = write_table(tmp_path / "b.csv", "key,x1,y1,z1,x2,y2,z2", "a/2/T1,20,12,10,30,20,16")
    ingest(tmp_path / "in", tmp_path / "store", annotations=boxes)
    with pytest.raises(InputError, match=r"not aligned.*--register"):
        SeriesDataset(tmp_path / "store", ["T1"])
    ingest([], tmp_path / "store", register=True)
    item, later = (
        SeriesDataset(tmp_path / "store", ["T1"], normalise=None)[0],
        volgrid.open(tmp_path / "store")["a/2/T1"],
    )
    np.testing.assert_allclose(item["image"][1, 0], later.aligned[...], atol=0.51)  # the copy is rounded
    np.testing.assert_allclose(item["boxes"][1].centres, later.aligned.boxes.centres, atol=1e-6)


def test_a_series_is_one_place_in_date_order(store, folder):
    dataset = SeriesDataset(store, ["T1"], 16, visits=2, flip=True, mask="mask")
    assert [item["sessions"] for item in dataset] == [["a/1", "a/2"], ["a/2", "a/0"]]
    assert [item["days"].tolist() for item in dataset] == [[0, 60], [0, 10]] and dataset.skipped == ["b/1", "c/1"]
    item = dataset[1]
    for image, mask, boxes, key in zip(item["image"], item["mask"], item["boxes"], item["sessions"], strict=True):
        np.testing.assert_allclose(image[0], at_the_items_voxels(folder / key / "T1.nii", item, z_scores), atol=1e-5)
        np.testing.assert_array_equal(boxes.corners, mask_boxes(mask[0]).corners)
    with pytest.raises(InputError, match="No subject has 4"):
        SeriesDataset(store, ["T1"], visits=4)


def test_a_stock_loader_batches_ragged_boxes(store):
    dataset = PatchDataset(store, ["T1"], (8, 16, 16), sampling="lesions", patches=2, subjects=["c", "b"], mask="mask")
    (batch,) = DataLoader(dataset, batch_size=4)
    assert batch["image"].shape == (4, 1, 8, 16, 16) and batch["key"] == ["c/1", "c/1", "b/1", "b/1"]
    assert (batch["boxes"].item.tolist(), batch["boxes"].label.tolist()) == ([2, 3], ["cyst", "cyst"])
    np.testing.assert_array_equal(batch["boxes"].corners[1:], mask_boxes(batch["mask"][3, 0]).corners)


def test_collate_pads_shapes_and_visits(store):
    dataset = SeriesDataset(store, ["T1"], subjects=["c", "a"])
    (batch,) = DataLoader(dataset, batch_size=2, collate_fn=collate)
    assert batch["image"].shape == (2, 3, 1, 20, 48, 64) and batch["shape"].tolist() == [[6, 30, 64], [20, 48, 64]]
    assert torch.equal(batch["image"][0, :1, :, :6, :30], dataset[0]["image"])
    assert batch["image"][0].count_nonzero() == dataset[0]["image"].count_nonzero()
    assert batch["present"][..., 0].tolist() == [[True, False, False], [True, True, True]]
    np.testing.assert_array_equal(batch["days"], [[np.nan] * 3, [0, 60, 70]])
    assert [boxes.item.tolist() for boxes in batch["boxes"]] == [[1]] * 3 and batch["sessions"][2] == ["", "a/0"]


def test_frames_are_the_renderers(store):
    dataset = FrameDataset(store, ["T1", "T2", "T1"], missing="skip", plane="coronal", size=64, slices=8)
    (batch,) = DataLoader(dataset, batch_size=4)
    view, scans = volgrid.View.of(store["b/1"].grid, "coronal", 64, 8), store["b/1"].aligned(["T1", "T2", "T1"])
    np.testing.assert_array_equal(batch["image"][3].permute(0, 2, 3, 1), render.frames(scans, view))
    assert batch["view"][3] == view and batch["frame_boxes"].item.tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"c/1/T1: Slice 9 is outside"):
        FrameDataset(store, ["T1"], slices=[9])


def test_a_batch_of_a_whole_volume_models_arrays_is_the_renderers(store):
    (batch,) = DataLoader(PresetDataset(store, "T1", "m3d", subjects=["c", "b"]), 2, num_workers=1)
    view = render.preset("m3d", scan := store["b/1/T1"])
    np.testing.assert_array_equal(batch["image"][1], render.volume(scan, view))
    assert batch["image"].shape == (2, 1, 32, 256, 256) and batch["volume_boxes"].item.tolist() == [1]
    np.testing.assert_allclose(batch["view"][1].to_voxels(batch["volume_boxes"]).corners, scan.boxes.corners, atol=1e-6)


def test_tv_tensors_keep_boxes_on_the_lesion(store):
    steps = v2.Compose([v2.RandomHorizontalFlip(1), v2.Pad([3, 5, 0, 0]), v2.CenterCrop((40, 50))])
    dataset = FrameDataset(store, ["mask"], boxes="T1", slices=slice(None), tv_tensors=True, transform=steps)
    item = dataset[0]
    assert isinstance(item["image"], tv_tensors.Video) and isinstance(item["frame_boxes"], tv_tensors.BoundingBoxes)
    ((x1, y1, z1, x2, y2, z2),) = mask_boxes(item["image"][:, 0].as_subclass(torch.Tensor) > 127).corners.tolist()
    assert item["frame_boxes"].tolist() == [[x1, y1, x2, y2]] * 5
    assert item["frames"].tolist() == list(range(int(z1) + 1, int(z2) + 1)) and item["labels"] == ["cyst"] * 5
    assert [len(boxes) for boxes in collate([item, dataset[4]])["frame_boxes"]] == [5, 0]
