"""Items at another spacing or orientation, or augmented, against SciPy on the native voxels."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import volgrid
from tests.data.plain import assert_is_scan
from tests.ingest.files import noise
from tests.ingest.real_pair import write_manifest
from volgrid import Grid, InputError
from volgrid.data import Augment, PatchDataset, Recipe, SeriesDataset, VolumeDataset, read
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes
from volgrid.store.arrays import shards

pytestmark = pytest.mark.torch

TURNS = Augment(rotate=40, zoom=(0.6, 1.5), flip=True)
REAL = {
    "oblique": "dicom-oblique/dicom",
    "tilted": "dicom-ct-tilt-uneven/dicom",
    "sheared": "nifti-niivue/shear.nii.gz",
    "permuted": "nifti-niivue/AIL.nii.gz",
    "lr": "nifti-left-right/avg152T1_LR_nifti.nii.gz",
    "rl": "nifti-left-right/avg152T1_RL_nifti.nii.gz",
}


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    assert not ingest(write_manifest(shared_data, folder), folder / "store", register=True).failed
    for subject, path in REAL.items():
        assert not ingest(shared_data / "scans" / path, folder / "store", key=f"{subject}/1/x", even_slices=True).failed
    return volgrid.open(folder / "store")


def oblique_grid(shape, spacing, degrees=(15, -25, 40), origin=(3, -8, 20)):
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing, origin]
    return Grid(shape, affine)


@pytest.mark.parametrize("subject", REAL)
@pytest.mark.parametrize(
    "options", [{"spacing": 2.3}, {"orientation": "IRP"}, {"spacing": (3, 2, 1.5), "orientation": "SAR"}]
)
@pytest.mark.parametrize("augment", [None, TURNS])
def test_a_patch_of_a_real_scan_is_its_native_voxels_where_the_affine_says(real, subject, options, augment):
    scan = real[f"{subject}/1/x"]
    dataset = PatchDataset(real, ["x"], (12, 30, 36), subjects=[subject], normalise=None, augment=augment, **options)
    for item in (dataset[0], dataset[1]):
        for channel, volume in zip(item["image"], scan[...].reshape(-1, *scan.grid.shape), strict=True):
            assert_is_scan(channel, scan, item, volume=volume)
        grid = Grid((1, 1, 1), item["affine"].numpy())
        if augment is None and "spacing" in options:
            np.testing.assert_allclose(grid.spacing_mm, np.broadcast_to(options["spacing"], 3))
        if augment is None and "orientation" in options:
            assert grid.axis_codes == options["orientation"] and np.count_nonzero(grid.affine[:3, :3]) == 3


def test_registered_visits_are_each_interpolated_once_from_their_own_voxels(real):
    options = {"subjects": ["ms"], "normalise": None, "spacing": 1.5, "orientation": "SAR", "augment": TURNS}
    item = SeriesDataset(real, ["FLAIR"], 64, **options)[0]
    for image, key in zip(item["image"], item["sessions"], strict=True):
        assert_is_scan(image[0], real[f"{key}/FLAIR"], item)
    assert np.corrcoef(item["image"].flatten(1))[0, 1] > 0.8


def test_the_left_right_pair_agree_once_oriented(real):
    first, second = VolumeDataset(real, ["x"], subjects=["lr", "rl"], orientation="SAR")
    assert real["lr/1/x"].grid.axis_codes != real["rl/1/x"].grid.axis_codes
    assert torch.equal(first["image"], second["image"])
    assert not torch.equal(first["image"], first["image"].flip(-1))


@given(
    size=st.tuples(st.integers(1, 24), st.integers(1, 40), st.integers(1, 70)),
    spacing=st.sampled_from([None, 0.8, (3, 1, 2.5)]),
    orientation=st.sampled_from([None, "SAR", "LIP"]),
    augment=st.sampled_from([None, Augment(flip=True), TURNS]),
    sampling=st.sampled_from(["uniform", "lesions", "classes", "grid"]),
    seed=st.integers(0, 10**6),
)
def test_images_masks_and_boxes_follow_one_map(store, size, spacing, orientation, augment, sampling, seed):
    options = {"spacing": spacing, "orientation": orientation, "augment": augment, "sampling": sampling, "seed": seed}
    dataset = PatchDataset(store, ["T2", "T1"], size, mask="mask", boxes="mask", missing="zeros", **options)
    item = dataset[seed % len(dataset)]
    for channel, name, present in zip(item["image"], ["T2", "T1"], item["present"], strict=True):
        if present:
            assert_is_scan(channel, store[f"{item['key']}/{name}"], item, z_score=True)
        else:
            assert not channel.any()
    assert_is_scan(item["mask"][0], store[f"{item['key']}/mask"], item, order=0)
    assert sorted(item["boxes"].corners.tolist()) == sorted(mask_boxes(item["mask"][0]).corners.tolist())
    if sampling in ("lesions", "classes") and item["key"] != "c/1":
        assert item["mask"].any()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("shape", [(2, 9, 70, 130), (1, 1, 20, 20), (1, 9, 1, 9), (1, 9, 9, 1)])
def test_any_dtype_and_shape_and_no_stale_memory(dtype, shape, tmp_path, monkeypatch):
    voxels, store = noise(shape=shape, dtype=dtype), volgrid.create(tmp_path)
    voxels[0, 0, 0, 0] = np.nan if voxels.dtype.kind == "f" else 0
    scan = store.write("a/1/x", voxels, grid=oblique_grid(shape[1:], (2, 1, 1)))
    decode = read.Reader._decode

    def poisoned(reader, source, places, block, origin):
        block.view(np.uint8).fill(0xFF if block.dtype.kind == "f" else 0x7F)
        decode(reader, source, places, block, origin)

    monkeypatch.setattr(read.Reader, "_decode", poisoned)
    for item in PatchDataset(store, ["x"], (6, 40, 90), normalise=None, augment=TURNS):
        for channel, volume in zip(item["image"], voxels, strict=True):
            assert_is_scan(channel, scan, item, volume=np.nan_to_num(volume))


def test_a_rotated_patch_decodes_fewer_chunks_than_its_bounding_box(tmp_path, monkeypatch):
    store, counts, chunks = volgrid.create(tmp_path), [], shards.read_chunks
    scan = store.write("a/1/x", noise(shape=(160, 200, 200)), grid=Grid((160, 200, 200), np.eye(4)))
    monkeypatch.setattr(shards, "read_chunks", lambda *given: counts.append(given[-1]) or chunks(*given))
    item = PatchDataset(store, ["x"], (8, 8, 200), normalise=None, augment=Augment(rotate=(45, 45)))[0]
    assert_is_scan(item["image"][0], scan, item)
    (places,) = counts
    assert len(places) < 0.75 * (np.ptp(places, axis=0) + 1).prod()


def test_sequences_on_different_grids_need_no_aligned_copy_and_a_marker_keeps_its_millimetres(tmp_path):
    store, marker_mm = volgrid.create(tmp_path), np.array([31.0, -12.5, 40.0])
    for name, shape, spacing, degrees in (
        ("a", (40, 60, 60), (1.5, 1, -1), (10, 20, 30)),
        ("b", (50, 70, 44), (1.2, -0.8, 1.3), (100, -35, 0)),
    ):
        centre = oblique_grid(shape, spacing, degrees, (0, 0, 0)).to_mm(np.array(shape) / 2)
        grid = oblique_grid(shape, spacing, degrees, marker_mm - centre + (2, -3, 1))
        distances = np.linalg.norm(grid.to_mm(np.indices(shape).T) - marker_mm, axis=-1).T
        store.write(f"p/1/{name}", np.exp(-(distances**2) / 12).astype(np.float32), grid=grid)
    for seed in range(6):
        options = {"spacing": 1.1, "orientation": "PLS", "augment": TURNS, "normalise": None, "seed": seed}
        item = VolumeDataset(store, ["a", "b"], **options)[0]
        for channel in item["image"].numpy():
            found = Grid(channel.shape, item["affine"].numpy()).to_mm(ndimage.center_of_mass(channel))
            assert np.linalg.norm(found - marker_mm) < 0.05
    store.write("p/1/far", noise(), grid=oblique_grid((6, 10, 12), (1, 1, 1), origin=(900, 0, 0)))
    with pytest.raises(InputError, match="do not overlap"):
        VolumeDataset(store, ["a", "far"], spacing=1)


def test_the_median_spacing_is_taken_along_the_patients_axes(tmp_path):
    store = volgrid.create(tmp_path)
    for subject, columns in enumerate(([[0, 0, 1], [0, 2, 0], [5, 0, 0]], np.diag([2, 3, 4]), np.diag([-3, 1, 9]))):
        affine = np.eye(4)
        affine[:3, :3] = columns
        store.write(f"{subject}/1/x", noise(), grid=Grid((6, 10, 12), affine))
    assert Recipe.fit(store, ["x"], spacing="median", orientation="SAR").spacing == (5, 2, 2)
    assert Recipe.fit(store, ["x"], orientation="native").spacing == (3, 2, 4)


def test_a_scans_own_spacing_and_orientation_change_nothing(tmp_path):
    store = volgrid.create(tmp_path)
    scan = store.write("a/1/x", noise(), grid=Grid((6, 10, 12), np.diag([-1.0, 2, 3, 1])))
    item = VolumeDataset(store, ["x"], spacing=(1, 2, 3), orientation="las", normalise=None)[0]
    np.testing.assert_array_equal(item["image"][0], scan[...])


def test_where_selects_sessions_by_metadata(tmp_path):
    store = volgrid.create(tmp_path)
    for key, site in {"a/1": "A", "a/2": "B", "b/1": "B"}.items():
        store.write(f"{key}/x", noise(), grid=Grid.unoriented((6, 10, 12)), meta={"site": site})
    assert [item["key"] for item in VolumeDataset(store, ["x"], where={"site": "B"})] == ["a/2", "b/1"]
    assert {item["key"] for item in PatchDataset(store, ["x"], 2, where={"site": "B"}, subjects=["a"])} == {"a/2"}
    with pytest.raises(InputError, match=r"a/1 has no patient orientation.*native"):
        VolumeDataset(store, ["x"], orientation="SAR")
    with pytest.raises(InputError, match="site"):
        VolumeDataset(store, ["x"], where={"site": "C"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"spacing": value}, "spacing is") for value in (0, -1, (1, 1), "mean", np.nan, True, (1, 1, np.inf))),
        ({"spacing": 1e-4}, "Give the spacing in millimetres"),
        ({"spacing": 1000}, "Give the spacing in millimetres"),
        *(({"orientation": value}, "orientation is three letters") for value in ("SAS", "RL", "SAX", "RLS", 3)),
        ({"augment": {"rotate": 30}}, "augment is an Augment"),
        *(({"cache": value}, "cache is") for value in ("much", -1, "8 lots", True)),
        ({"sampling": "classes"}, "Name one as mask="),
        ({"normalise": "foreground", "mask": "mask"}, "Recipe.fit"),
        ({"spacing": "median"}, "Recipe.fit"),
        ({"spacing": 0.01}, "far too fine"),
        ({"sampling": "uniform", "lesion_share": 0.5}, "no patch on a lesion"),
        ({"size": 1, "spacing": 0.2, "sampling": "grid"}, "the limit is 1,000,000"),
        ({"normalise": (0, 1, 0, 0)}, "deviation above 0"),
        ({"where": "site=A"}, "where is a dict"),
        ({"deferred": True, "meta_tensor": True}, "takes no transform"),
    ],
)
def test_what_makes_no_sense_is_refused_when_the_dataset_is_built(store, options, message):
    with pytest.raises(InputError, match=message):
        PatchDataset(store, ["T1"], **options)


def test_foreground_statistics_are_those_of_a_real_ct_under_its_mask(shared_data, tmp_path):
    for name in ("ct", "labels"):
        ingest(shared_data / f"scans/ct-organs/{name}.nii.gz", tmp_path, key=f"a/1/{name}")
    store = volgrid.open(tmp_path)
    ct = store["a/1/ct"][...].astype(np.float64)
    inside = ct[store["a/1/labels"][...] > 0]
    dataset = VolumeDataset(store, recipe=Recipe.fit(store, ["ct"], mask="labels"))
    low, high, mean, deviation = dataset.normalise["ct"]
    np.testing.assert_allclose([low, high], np.percentile(inside, [0.5, 99.5]), atol=1)
    np.testing.assert_allclose([mean, deviation], [inside.mean(), inside.std()], atol=0.05)
    np.testing.assert_allclose(dataset[0]["image"][0], (ct.clip(low, high) - mean) / deviation, atol=1e-5)
    assert torch.equal(VolumeDataset(store, ["ct"], normalise=dataset.normalise)[0]["image"], dataset[0]["image"])
