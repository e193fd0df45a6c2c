"""Each step of `Augment` against nnU-Net's own transforms or SciPy, and what it does to boxes and lesions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation
from torch.nn.functional import interpolate

import volgrid
from tests.data.plain import sampled
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import Grid, InputError
from volgrid.data import Augment, PatchDataset, VolumeDataset
from volgrid.data.augment.intensity import DrawnStep, apply_steps, draw_steps
from volgrid.geometry.resampling import sample_linear, sample_nearest
from volgrid.geometry.warp import Elastic, Warp
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes

pytestmark = pytest.mark.torch

BENDS = Augment(rotate=45, zoom=(0.7, 1.4), flip=True, elastic=(2, 4))


def changed(volume, name, amount, as_tensor=False):
    image = np.array(volume[None], np.float32)
    apply_steps(torch.from_numpy(image) if as_tensor else image, [DrawnStep(name, 0, amount, 5)])
    return image[0]


def plain_gamma(volume, power):
    curved = ((volume - volume.min()) / np.ptp(volume)) ** power
    return (curved - curved.mean()) / curved.std() * volume.std() + volume.mean()


def plain_low_resolution(volume, shares):
    small = [round(length * share) for length, share in zip(volume.shape, shares, strict=True)]
    down = interpolate(torch.from_numpy(volume)[None, None], small, mode="nearest-exact")
    return interpolate(down, volume.shape, mode="trilinear")[0, 0]


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    ("name", "amount", "plain"),
    [
        ("brightness", 1.2, lambda v, k: v * k),
        ("contrast", 1.2, lambda v, k: ((v - v.mean()) * k + v.mean()).clip(v.min(), v.max())),
        ("gamma", 0.7, plain_gamma),
        ("inverted_gamma", 1.4, lambda v, k: -plain_gamma(-v, k)),
        ("blur", [0.5, 0.8, 1.0], lambda v, k: ndimage.gaussian_filter(v, k, mode="mirror", truncate=3)),
        ("low_resolution", [1, 0.55, 0.7], plain_low_resolution),
    ],
)
def test_an_intensity_step_is_its_definition(name, amount, plain, as_tensor):
    volume = np.random.default_rng(0).normal(0.3, 2, (7, 13, 19))
    np.testing.assert_allclose(changed(volume, name, amount, as_tensor), plain(volume, amount), atol=2e-5)
    assert np.isfinite(changed(np.zeros((1, 2, 3)), name, amount, as_tensor)).all()


@pytest.mark.parametrize("as_tensor", [False, True])
def test_noise_has_its_deviation(as_tensor):
    noisy = changed(np.ones((40, 40, 40)), "noise", 0.3, as_tensor)
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 0.3), abs=0.005)
    assert stats.kstest(noisy.ravel(), "norm", (1, 0.3)).pvalue > 0.01
    assert abs(np.corrcoef(noisy.ravel()[1:], noisy.ravel()[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize("as_tensor", [False, True])
def test_intensity_steps_agree_with_their_definitions_on_any_shape_and_scale(as_tensor):
    """The volume is the corner of a padded patch, whose padding must stay."""
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape, scale = rng.choice([1, 2, 3, 9, 33], 3) + np.array([0, 0, 1]), 10.0 ** rng.integers(-3, 5)
        volume = (scale * (rng.exponential(size=shape) + rng.choice([0, -3, 30]))).astype(np.float32).astype(float)
        power, sigmas, shares = 10 ** rng.uniform(-0.6, 1), rng.uniform(0, 4, 3), rng.uniform(0.55, 1, 3)
        for name, amount, want in [
            ("gamma", power, plain_gamma(volume, power)),
            ("inverted_gamma", power, -plain_gamma(-volume, power)),
            ("blur", sigmas, ndimage.gaussian_filter(volume, sigmas, mode="mirror", truncate=3)),
            ("low_resolution", shares, plain_low_resolution(volume, shares)),
        ]:
            image = np.zeros((1, *(shape + seed % 2)), np.float32)
            corner = image[:, *map(slice, shape)]
            corner[0] = volume
            apply_steps(torch.from_numpy(corner) if as_tensor else corner, [DrawnStep(name, 0, amount, 0)])
            # Gamma's base has a floor of 1e-12, which the least power makes 1e-3 at the darkest voxel.
            tolerance = 2e-5 * np.abs(volume).max() + ("gamma" in name) * 9 * 1e-12**power * np.ptp(volume)
            np.testing.assert_allclose(corner[0], want, atol=tolerance, err_msg=f"{seed=}, {name}")
            corner[...] = 0
            assert not image.any()


def test_the_nnunet_preset_has_nnunets_odds():
    rng = np.random.default_rng(0)
    names = [step.name for _ in range(4000) for step in draw_steps(Augment.nnunet(), [0], None, rng)]
    odds = {"noise": 0.1, "blur": 0.1, "brightness": 0.15, "contrast": 0.15, "low_resolution": 0.125}
    odds |= {"inverted_gamma": 0.1, "gamma": 0.3}
    assert {name: names.count(name) / 4000 for name in set(names)} == pytest.approx(odds, abs=0.02)


def linear_parts(tmp_path, spacing, augment, count=300):
    """Of each patch, from its own millimetres to the scan's."""
    store, affine = volgrid.create(tmp_path), np.diag([*spacing, 1.0])
    store.write("a/1/x", noise(), grid=Grid((6, 10, 12), affine))
    dataset = PatchDataset(store, ["x"], 2, patches=count, augment=augment)
    return np.array([item["affine"].numpy()[:3, :3] / spacing for item in dataset])


def test_rotation_is_rigid_in_millimetres_and_within_its_range(tmp_path):
    parts = linear_parts(tmp_path, (2.5, 1, 0.7), Augment(rotate=(30, 0, 10)))
    np.testing.assert_allclose(parts @ parts.mT, np.broadcast_to(np.eye(3), parts.shape), atol=1e-9)
    angles = Rotation.from_matrix(parts).as_euler("xyz", degrees=True)
    np.testing.assert_allclose([angles.min(axis=0), angles.max(axis=0)], [[-30, 0, -10], [30, 0, 10]], atol=1)


def test_a_zoom_above_1_enlarges_as_often_as_its_probability_says(tmp_path):
    steps = linear_parts(tmp_path, (1, 1, 1), Augment(zoom=(2, 2), probability=0.3))[:, 0, 0]
    assert set(steps) == {0.5, 1} and 0.22 < (steps == 0.5).mean() < 0.38


@pytest.mark.parametrize(("spacing", "thick"), [((5, 1, 1), 0), ((1, 4, 1), 1), ((2, 1, 1), None)])
def test_thick_slices_turn_only_in_their_plane(spacing, thick, tmp_path):
    parts = np.abs(linear_parts(tmp_path, spacing, Augment.nnunet()))
    untouched = [axis for axis in range(3) if np.allclose(parts[:, axis], np.eye(3)[axis])]
    assert untouched == [thick] * (thick is not None)
    assert 0.26 < np.mean([not np.allclose(part, np.eye(3)) for part in parts]) < 0.46  # 1 - 0.8²


@given(seed=st.integers(0, 10**6))
def test_the_elastic_kernels_agree_with_scipy_and_the_map_inverts(seed):
    rng, shape, step = np.random.default_rng(seed), (7, 12, 17), np.array([4.0, 5, 6])
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.random(rng=rng).as_matrix() * rng.uniform(0.5, 1.5), rng.uniform(0, 12, 3)]
    controls = rng.uniform(-1, 1, (3, *Elastic.lattice(shape, step)))
    warp, voxels = Warp(matrix, shape, Elastic(controls, step)), noise(seed, (15, 16, 17))
    places = np.indices(shape).reshape(3, -1)
    bent = places + [ndimage.map_coordinates(one, (places.T / step + 1).T, prefilter=False) for one in controls]
    points = (matrix[:3, :3] @ bent + matrix[:3, 3:]).reshape(3, *shape)
    sample_linear(voxels[None], warp, image := np.empty((1, *shape), np.float32))
    sample_nearest(voxels, warp, labels := np.empty(shape, np.int16))
    np.testing.assert_allclose(image[0], sampled(voxels, points, 1), atol=1e-3)
    np.testing.assert_array_equal(labels, sampled(voxels, points, 0))
    np.testing.assert_allclose(warp.backward(points.reshape(3, -1).T), places.T, atol=0.01)


@given(seed=st.integers(0, 10**6), dtype=st.sampled_from(["u1", "i2", "f4"]))
def test_slices_that_turn_in_their_plane_agree_with_scipy(seed, dtype):
    """The slices may run backwards, and past either end of a scan that may have one row or one column."""
    rng, matrix = np.random.default_rng(seed), np.eye(4)
    shape = (int(rng.integers(1, 6)), 12, 17)
    voxels = rng.integers(0, 200, (4, *rng.choice([1, 2, 9, 16], 2))).astype(dtype)
    matrix[0] = [rng.choice([-1, 1]), 0, 0, rng.integers(-1, 5)]
    matrix[1:3, 1:] = np.c_[rng.uniform(-1, 1, (2, 2)), rng.uniform(-1, voxels.shape[1:])]
    warp = Warp(matrix, shape)
    assert warp.keeps_slices and not warp.keeps_rows
    points = warp.forward(np.indices(shape).reshape(3, -1).T).T.reshape(3, *shape)
    sample_linear(voxels[None], warp, image := np.empty((1, *shape), np.float32))
    np.testing.assert_allclose(image[0], sampled(voxels, points, 1), atol=1e-3)

    start, end = warp.bounds(voxels.shape)
    sample_linear(voxels[None, *map(slice, start, end)], warp, from_block := np.empty_like(image), start)
    np.testing.assert_allclose(from_block, image, atol=1e-4)


@pytest.fixture(scope="module")
def egg(tmp_path_factory):
    """A labelled ellipsoid with a drawn box, and a lone voxel of another label."""
    folder, (z, y, x) = tmp_path_factory.mktemp("egg"), np.indices((40, 60, 70)) + 0.5
    mask = 7 * (((x - 40) / 14) ** 2 + ((y - 25) / 6) ** 2 + ((z - 20) / 9) ** 2 <= 1).astype(np.uint8)
    mask[3, 50, 5] = 2
    write_nifti(folder / "in/a/1/x.nii", (mask == 7).astype(np.int16) * 100)
    write_nifti(folder / "in/a/1/mask.nii", mask)
    boxes = write_table(folder / "boxes.csv", "key,x1,y1,z1,x2,y2,z2,label", "a/1/x,26,19,11,54,31,29,egg")
    assert not ingest(folder / "in", folder / "store", annotations=boxes).failed
    return volgrid.open(folder / "store")


@pytest.mark.parametrize("augment", [Augment(rotate=45, zoom=(0.8, 1.2)), BENDS])
def test_a_drawn_box_does_not_balloon_and_the_patch_holds_its_lesion(egg, augment):
    options = {"sampling": "lesions", "patches": 20, "mask": "mask", "augment": augment, "normalise": None}
    for item in PatchDataset(egg, ["x"], 56, **options):
        egg_mask = item["mask"][0] == 7
        np.testing.assert_allclose(item["boxes"].corners, mask_boxes(egg_mask).corners, atol=1.6)
        assert not any(egg_mask.movedim(axis, 0)[end].sum() > 12 for axis in range(3) for end in (0, -1))
        assert ((item["image"][0] > 50) != egg_mask).sum() < 0.06 * egg_mask.sum()
        assert set(item["mask"].unique().tolist()) <= {0, 2, 7}


@pytest.mark.parametrize("options", [{}, {"spacing": 3}, {"spacing": 2, "augment": BENDS}])
def test_classes_are_drawn_equally_however_small(egg, options):
    dataset = PatchDataset(egg, ["x"], 4, sampling="classes", patches=120, mask="mask", **options)
    labels = [item["mask"].max().item() for item in dataset]
    assert set(labels) == {2, 7} and 42 < labels.count(2) < 78


def test_absent_sequences_and_padding_stay_zero(store):
    noisy = Augment(noise=(1, 1), gamma=(0.5, 2))
    item = PatchDataset(store, ["T1", "T2"], (8, 40, 64), subjects=["c", "b"], missing="zeros", augment=noisy)[0]
    assert item["image"][0, :6, :30].all() and item["image"].count_nonzero() == 6 * 30 * 64


def test_a_whole_volume_is_augmented_anew_in_each_epoch(store):
    dataset = VolumeDataset(store, ["T1"], augment=BENDS)
    dataset.set_epoch(0)
    first = dataset[0]["image"]
    assert torch.equal(first, dataset[0]["image"])
    dataset.set_epoch(1)
    assert dataset[0]["image"].shape == first.shape and not torch.equal(first, dataset[0]["image"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"rotate": value}, "rotate is") for value in (-5, 400, (30, 10), (1, 2, 3, 4), "30", np.nan)),
        *(({"zoom": value}, "zoom is a range") for value in (1.2, (0, 1), (1.4, 0.7), (1, 100))),
        ({"low_resolution": 2}, "low_resolution is"),
        ({"noise": -1}, "noise is"),
        ({"flip": "x"}, "flip is"),
        ({"thick_slice_rotate": (1, 2)}, "one number"),
        ({"rotate": 5, "probability": 20}, "probability is 0 to 1"),
        ({"rotate": 5, "probability": {"rotation": 0.5}}, "names 'rotation'"),
        ({"rotate": 5, "channel_probability": {"rotate": 0.5}}, "names 'rotate'"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Augment(**options)
