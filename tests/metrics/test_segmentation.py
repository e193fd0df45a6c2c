import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import metrics as peer
from scipy import ndimage
from scipy.spatial.distance import cdist

import volgrid
from tests.metrics import peers
from volgrid import Grid, InputError, Labels
from volgrid.geometry.parts import parts_of
from volgrid.metrics import mask_scores
from volgrid.metrics.masks.leaderboards import brats_lesions, finding_scores

pytestmark = pytest.mark.torch

SPACINGS = st.sampled_from([(1.0, 1.0, 1.0), (3.0, 0.7, 0.8), (0.5, 9.0, 2.0)])
SEEDS = st.integers(0, 10**6)


def monai_scores(truth, predicted, label, spacing, tolerance):
    if truth.shape.count(1) == 1:
        truth, predicted, spacing = truth.squeeze(), predicted.squeeze(), np.delete(spacing, truth.shape.index(1))
    pair = [torch.from_numpy(mask == label)[None, None] for mask in (predicted, truth)]
    options = {"include_background": True, "spacing": list(spacing)}
    scores = {
        "dice": peer.compute_dice(*pair),
        "iou": peer.compute_iou(*pair),
        "hd95": peer.compute_hausdorff_distance(*pair, percentile=95, **options),
        "nsd": peer.compute_surface_dice(*pair, [tolerance], **options),
        "asd": peer.compute_average_surface_distance(*pair, **options),
        "assd": peer.compute_average_surface_distance(*pair, symmetric=True, **options),
    }
    return {name: value.item() for name, value in scores.items()}


def assert_agrees(truth, predicted, spacing, tolerance):
    ours = mask_scores(truth, predicted, spacing=spacing, tolerance_mm=tolerance)
    assert set(ours) == set(np.union1d(truth, predicted)) - {0}
    for label in set(np.intersect1d(truth, predicted)) - {0}:
        want = monai_scores(truth, predicted, label, spacing, tolerance)
        assert {name: ours[label][name] for name in want} == pytest.approx(want, rel=1e-5), label


@given(
    shape=st.tuples(st.integers(1, 12), st.integers(2, 30), st.integers(2, 40)),
    spacing=SPACINGS,
    seed=SEEDS,
)
def test_random_masks_agree_with_monai(shape, spacing, seed):
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 3, *shape)), (0.5, 0, *[seed % 4] * 3))
    truth, predicted = fields.argmax(axis=1) * [1, 150][seed % 2]
    assert_agrees(truth, predicted, spacing, 1.0 + seed % 3)


@pytest.mark.parametrize("name", ["ct-organs/labels.nii.gz", "ms-longitudinal/gt.nii.gz"])
def test_real_masks_agree_with_monai(name, shared_data):
    image = nib.load(shared_data / "scans" / name)
    truth = np.asarray(image.dataobj).T.astype(np.int32)
    predicted = ndimage.affine_transform(truth, np.diag([1, 0.97, 1.02]), (1, 3, -2), order=0)
    predicted[:2, :4, :4] = truth.max()
    assert_agrees(truth, predicted, [float(step) for step in image.header.get_zooms()[::-1]], 3.1)


def test_distances_on_a_sheared_scan_are_true_millimetres(tmp_path):
    grid = Grid((1, 30, 40), [[2, 0, 0, 0], [0, 1, 0.6, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    masks, store = (
        np.random.default_rng(0).random((2, *grid.shape)) < [[[[0.003]]], [[[0.05]]]],
        volgrid.create(tmp_path),
    )
    scans = [store.write(f"a/1/{n}", mask, grid=grid, kind="mask") for n, mask in enumerate(masks)]
    apart = cdist(*(grid.to_mm(np.argwhere(mask)) for mask in masks))
    assert mask_scores(*scans)[1]["asd"] == pytest.approx(apart.min(axis=0).mean())


def row(text):
    return np.array([[[int(cell) for cell in text.replace(".", "0")]]])


def test_a_label_that_one_mask_lacks_gets_the_worst_and_one_that_both_lack_no_score():
    scores = mask_scores(row("11.."), row("..2."), spacing=(10, 20, 5), labels=[1, 2, 300], lesions=True)
    found = [[one[name] for name in ("dice", "nsd", "hd95", "lesion_f1", "volume_error_ml")] for one in scores.values()]
    np.testing.assert_allclose(found, [(0, 0, 30, 0, 2), (0, 0, 30, 0, 1), [np.nan] * 5])
    assert mask_scores(row(".."), row(".."), spacing=1) == {}


def test_lesions_match_one_to_one():
    scores = mask_scores(row("1111..11..1...2"), row("1.11..22....1.2"), spacing=1, lesions=True)
    names = ("lesions", "lesions_found", "false_lesions", "lesion_f1", "lesion_dice", "pq")
    assert [scores[1][name] for name in names] == pytest.approx([3, 1, 2, 1 / 3, 6 / 7 / 4, 1 / 6])
    assert [scores[2][name] for name in names] == pytest.approx([1, 1, 1, 2 / 3, 1 / 2, 2 / 3])
    assert mask_scores(row("1..1" + "." * 20), row("1" * 24), spacing=1, lesions=True)[1]["lesion_f1"] == 0


def test_regions_and_an_ignored_label():
    labels = Labels({1: "kidney", 2: "tumour"}, regions={"whole": [1, 2]}, ignore=3)
    scores = mask_scores(row("1122333."), row("1222123."), spacing=1, labels=labels)
    assert {key: one["dice"] for key, one in scores.items()} == pytest.approx({1: 2 / 3, 2: 4 / 5, "whole": 1})


def blobs(seed, shape=(14, 30, 34), above=0.1):
    """A reference of several parts, and a prediction that has most of them roughly and some of its own."""
    shared, own = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, *shape)), (0, 1.5, 1.5, 1.5))
    return shared > above, shared + own * [0.15, 0.6][seed % 2] > above


@given(seed=SEEDS, labels=st.integers(1, 3))
def test_parts_are_scikit_images(seed, labels):
    from skimage.measure import label

    voxels = np.random.default_rng(seed).integers(-3 * labels, labels + 1, (4, 7, 9)).clip(0).astype(np.uint8)
    assert parts_of(voxels).voxels.tolist() == np.bincount(label(voxels).ravel())[1:].tolist()


@given(seed=SEEDS, spacing=SPACINGS, slices=st.sampled_from([1, 2, 9]))
def test_surfaces_by_area_are_deepminds(seed, spacing, slices):
    truth, predicted = blobs(seed, (slices, 20, 24), above=0)
    ours = mask_scores(truth, predicted, spacing=spacing, tolerance_mm=1.3, surfaces="area")[1]
    want = peers.area_scores(truth.squeeze(), predicted.squeeze(), spacing[slices == 1 :], 1.3)
    assert {name: ours[name] for name in want} == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_panoptic_quality_is_panopticas(seed):
    pair = blobs(seed)
    assert mask_scores(*pair, spacing=1, lesions=True)[1]["pq"] == pytest.approx(peers.panoptic_quality(*pair))


@given(seed=SEEDS, spacing=SPACINGS, rule=st.sampled_from([(3, 50), (1, 50), (1, 2)]))
def test_brats_rules_are_their_plain_steps(seed, spacing, rule):
    pair = blobs(seed, above=0.17)
    ours = brats_lesions(*pair, Grid.unoriented(pair[0].shape, spacing), *rule, 374)
    want = peers.brats_lesions(*pair, spacing, *rule)
    assert {name: ours[name] for name in want} == pytest.approx(want, abs=1e-6)


@given(seed=SEEDS)
def test_a_findings_instances_match_as_in_plain_steps(seed):
    truth, predicted = blobs(seed)
    truth = (ndimage.label(truth)[0] + 1).astype(np.uint8) // 2  # an instance may be in pieces
    ours = finding_scores(truth, predicted, instances=True)
    assert (ours["lesions"], ours["lesions_found"], ours["false_lesions"]) == peers.finding_counts(truth, predicted)
    assert ours["dice"] == pytest.approx(peers.dice(truth > 0, predicted))


def test_noise_of_many_labels_takes_memory_in_proportion():
    noise = np.random.default_rng(0).integers(0, 100, (2, 40, 100, 100), np.uint8)
    mask_scores(*noise[:, :2], spacing=1, lesions=True)
    tracemalloc.start()
    assert len(mask_scores(*noise, spacing=1, lesions=True)) == 99
    assert tracemalloc.get_traced_memory()[1] < 100 * noise[0].size
    tracemalloc.stop()


def test_other_grids_are_refused_with_the_offset_or_resampled(tmp_path):
    store, moved = volgrid.create(tmp_path), np.eye(4)
    moved[2, 3] = 2
    truth = store.write("a/1/truth", row("..11"), grid=Grid((1, 1, 4), np.eye(4)), kind="mask")
    guess = store.write("a/1/guess", row("11.."), grid=Grid((1, 1, 4), moved), kind="mask")
    with pytest.raises(InputError, match=r"up to 2 mm apart.*resample=True"):
        mask_scores(truth, guess)
    assert mask_scores(truth, guess, resample=True)[1]["dice"] == 1
    assert mask_scores(truth, torch.from_numpy(row("...1"))[None].float())[1]["iou"] == 0.5
    with pytest.raises(InputError, match="contradicts"):
        mask_scores(truth, truth, spacing=2)


@pytest.mark.parametrize(
    ("predicted", "options", "message"),
    [
        (row("11"), {"spacing": None}, "need the voxels' size"),
        (row("11"), {"spacing": (1, 0, 1)}, "spacing is"),
        (row("11"), {"tolerance_mm": -1}, "tolerance is"),
        (row("11"), {"labels": [0]}, "above 0"),
        (row("111"), {}, "Use one grid"),
        (row("11") * 0.5, {}, "holds fractions"),
        (row("11") * np.nan, {}, "2 voxels that are NaN"),
        (-row("11"), {}, "labels from -1"),
        (np.zeros((3, 1, 1, 2)), {}, "one label a voxel"),
    ],
)
def test_mistakes_are_named(predicted, options, message):
    with pytest.raises(InputError, match=message):
        mask_scores(row("11"), predicted, **{"spacing": 1} | options)


@pytest.mark.parametrize(("thickness", "has_volume"), [(1, False), (5, True)])
def test_a_file_of_one_slice_has_a_volume_only_if_it_states_a_thickness(thickness, has_volume, tmp_path):
    grid = Grid((1, 1, 4), np.diag([thickness, 2, 2, 1]))
    truth = volgrid.create(tmp_path).write("a/1/truth", row(".11."), grid=grid, kind="mask")
    error_ml = mask_scores(truth, row(".1.."))[1]["volume_error_ml"]
    assert error_ml == pytest.approx(0.02 if has_volume else np.nan, nan_ok=True)
