import nibabel as nib
import numpy as np
import pytest

from volgrid import InputError, Labels
from volgrid.geometry.labels import looks_like_labels
from volgrid.geometry.sides import can_be_mirrored, other_side

NAMES = {1: "necrosis", 2: "oedema", 3: "enhancing"}


@pytest.mark.parametrize(
    ("left", "right", "paired"),
    [
        ("kidney_left", "kidney_right", True),
        ("Left-Lateral-Ventricle", "Right-Lateral-Ventricle", True),
        ("Parotid_L", "Parotid_R", True),
        ("LeftKidney", "RightKidney", True),
        ("rib_left_4", "rib_right_4", True),
        ("kidney_left", "Kidney_R", True),
        ("left periventricular lesion", "right periventricular lesion", True),
        ("dilated left ventricle", "dilated right ventricle", False),
        ("rib_left_4", "rib_right_5", False),
        ("left ventricle", "right ventricle", False),
        ("heart_atrium_left", "heart_atrium_right", False),
        ("L1", "R1", False),
        ("cleft", "cright", False),
    ],
)
def test_names_tell_pairs(left, right, paired):
    labels = Labels({2: left, 5: right})
    assert labels.pairs == ((2, 5),) * paired
    assert labels.mirrored_channels(6) == ([0, 1, 5, 3, 4, 2] if paired else list(range(6)))
    assert Labels({2: left, 5: right}, pairs=[]).mirrored(2) == 2


@pytest.mark.parametrize(
    ("sentence", "mirrored"),
    [
        ("Left femur, to the right of L4", "Right femur, to the left of L4"),
        ("Right kidney cyst below the liver", "Left kidney cyst below the liver"),
        ("Nodule in the LEFT lower lobe, behind the heart", "Nodule in the RIGHT lower lobe, behind the heart"),
        ("Left pleural effusion and a large left atrium", "Right pleural effusion and a large left atrium"),
        ("Cyst in the right lobe of the liver", "Cyst in the right lobe of the liver"),
        ("heart_atrium_left", "heart_atrium_left"),
        ("Liver cyst", "Liver cyst"),
    ],
)
def test_a_sentence_in_a_mirror(sentence, mirrored):
    assert can_be_mirrored(sentence) and other_side(sentence) == mirrored


@pytest.mark.parametrize(
    "sentence",
    ["Mass to the right of the liver", "Right-sided mass abuts liver", "Right pericardial cyst", "Liver cyst, right"],
)
def test_a_side_that_may_be_the_livers_or_the_hearts_is_not_guessed(sentence):
    assert not can_be_mirrored(sentence)


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2, 1, 4, 5, 6), 1),
        ((1, 4, 5, 6), 0),
        ((2, 1, 1, 5, 6), 1),
        ((2, 1, 5, 6), 1),
        ((1, 1, 5, 6), 1),
        ((1, 5, 6), 0),
    ],
)
def test_regions_of_items_and_batches_in_3d_and_2d(library, shape, axis):
    mask = np.random.default_rng(0).integers(0, 4, shape)
    given = pytest.importorskip(library).asarray(mask)
    found = Labels(NAMES, regions={"core": [1, 3], "whole": [1, 2, 3]}).region_masks(given)
    want = np.concatenate([np.isin(mask, [1, 3]), mask > 0], axis)
    assert type(found) is type(given)
    np.testing.assert_array_equal(np.asarray(found), want, strict=True)


def test_a_mask_without_a_channel_has_no_regions():
    with pytest.raises(InputError, match=r"one channel.*\(4, 5, 6\)"):
        Labels(NAMES, regions={"core": [1, 3]}).region_masks(np.zeros((4, 5, 6)))


def test_regions_are_painted_from_the_largest_whatever_their_order():
    labels = Labels(NAMES, regions={"core": [1, 3], "whole": [1, 2, 3], "enhancing": [3]})
    mask, painted = np.arange(4).reshape(1, 2, 1, 2), np.zeros((2, 1, 2), int)
    for channel, value in labels.painting(3):
        painted[labels.region_masks(mask)[channel]] = value
    assert painted.ravel().tolist() == [0, 1, 2, 3] and labels.channels == 3 and Labels(NAMES).channels == 4


def test_dataset_json():
    assert Labels.from_dataset_json({"labels": {"0": "background", "1": "liver"}}) == Labels({1: "liver"})
    assert Labels.from_dataset_json({"labels": {"background": 0, "a": 1, "ignore": 2}}) == Labels({1: "a"}, ignore=2)
    described = {"labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}, "regions_class_order": [1, 2]}
    want = Labels({2: "core"}, regions={"whole": [1, 2], "core": [2]}, ignore=3, painted=[1, 2])
    assert Labels.from_dataset_json(described) == want


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["liver"]},
        {"names": {"liver": 1}},
        {"regions": {"whole": []}},
        {"regions": {"whole": [0, 1]}},
        {"regions": {"whole": [1, 3]}, "ignore": 3},
        {"regions": {"whole": [1]}, "painted": [1, 2]},
        {"pairs": [(1, 2), (2, 3)]},
        {"ignore": 1.5},
    ],
)
def test_mistakes_are_refused(options):
    with pytest.raises(InputError):
        Labels(**options)


def test_real_masks_look_like_labels_and_real_images_do_not(shared_data):
    paths = [*shared_data.glob("scans/ct-organs/*.nii.gz"), *shared_data.glob("sarcoma/nifti/STS_00[1-5]/*.nii.gz")]
    paths += shared_data.glob("hippocampus/*/*_00*.nii.gz")
    told = {path: looks_like_labels(np.asarray(nib.load(path).dataobj).T) for path in paths}
    assert told == {path: "mask" in path.name or "labels" in f"{path.parent.name}{path.name}" for path in paths}
