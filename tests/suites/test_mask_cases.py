"""Mask runs whose files are less than tidy: no spacing, rounded headers, other numbers, and cases that fail."""

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

import volgrid
from tests.formats.scans.test_geometry import write_ome
from tests.ingest.files import noise
from tests.suites.test_masks import AFFINE, organs, save, scored
from volgrid import Grid, InputError
from volgrid.ingest import ingest
from volgrid.metrics import lesion_changes, mask_scores


@pytest.fixture
def folders(tmp_path):
    for name in ("net", "truth"):
        (tmp_path / name).mkdir()
    return tmp_path / "net", tmp_path / "truth"


def command(folders, *more, suite="masks"):
    return "score", folders[0], "--truth", folders[1], "--suite", suite, "--out", folders[0].parent / "run", *more


def test_pictures_are_scored_in_voxels_until_a_spacing_is_given(folders, cli):
    for folder, shift in zip(folders, (3, 0), strict=True):
        Image.fromarray(organs(shift, [1])[3]).save(folder / "a.png")
    outcome = cli(*command(folders))
    assert "HD95 voxels" in outcome.out and " mm" not in outcome.out and " ml" not in outcome.out
    run = volgrid.open_run(folders[0].parent / "run")
    assert run.items.select("hd95", "truth_ml", "truth_voxels").row(0) == (3, None, 40)
    spaced = scored(folders, "spaced", spacing=(1, 0.5, 0.5))
    assert (spaced.items["hd95"][0], spaced.summary["labels"]["hd95"]["unit"]) == (1.5, "mm")
    compared = cli("compare", run.path, spaced.path)
    assert compared.status == 2 and "voxels" in compared.err


def test_voxels_and_millimetres_are_never_averaged(folders):
    for folder, shift in zip(folders, (3, 0), strict=True):
        save(folder / "a.nii", organs(shift, [1]))
        np.save(folder / "b.npy", organs(shift, [1]))
    run = scored(folders)
    assert run.items["hd95"].to_list() == [pytest.approx(2.4), None] and run.items["dice"].null_count() == 0
    assert any("without a spacing" in note and note.endswith(": b") for note in run.summary["notes"])


def test_scans_without_a_spacing_say_so_and_have_no_change_in_millimetres(tmp_path):
    store = volgrid.create(tmp_path / "store")
    pair = [store.write(f"p/1/m{shift}", organs(shift), grid=Grid.unoriented(organs().shape)) for shift in (0, 3)]
    scores = mask_scores(*pair)[1]
    assert (scores["hd95"], scores["distance_unit"]) == (3, "voxels") and np.isnan(scores["truth_ml"])
    assert mask_scores(*pair, spacing=2)[1]["hd95"] == 6
    with pytest.raises(InputError, match="no spacing"):
        lesion_changes(*pair)


def test_references_may_stay_in_their_hdf5_files_and_probabilities_beside_the_masks(folders):
    for case in ("A7", "B8"):
        (folders[1] / case).mkdir()
        with h5py.File(folders[1] / case / "mri_norm2.h5", "w") as file:
            file.update({"image": organs() * 0.5, "label": organs()})
        np.save(folders[0] / f"{case}.npy", organs(2))
    assert scored(folders).items.select("case", "dice").rows() == [("A7", 0.75)] * 2 + [("B8", 0.75)] * 2


def test_a_predictions_file_may_hold_the_reference_too(folders):
    np.savez(folders[1] / "a.npz", imgs=organs() * 9, gts=organs())
    np.savez(folders[0] / "a.npz", imgs=organs() * 9, gts=organs(), segs=organs(2))
    assert scored(folders).items["dice"].to_list() == [0.75, 0.75]
    np.savez(folders[0] / "a.npz", label=organs(), net=organs(2))
    with pytest.raises(InputError, match="exactly one prediction"):
        scored(folders)


@pytest.mark.parametrize(
    ("image", "reference", "prediction"),
    [
        ("Case{}", "Case{}_segmentation", "Case{}"),
        ("volume-{}", "segmentation-{}", "volume-{}"),
        ("p{}/p{}_4d", "p{}/p{}_frame01_gt", "p{}_frame01"),
        ("s{}/ct", "s{}/segmentations/liver", "s{}/segmentations/liver"),
        ("images/c{}", "labels/c{}", "c{}"),
        ("s{}/1/T1", "s{}/1/mask", "s{}"),
        ("s/2020-0{}/T1", "s/2020-0{}/mask", "s_2020-0{}"),
    ],
)
def test_a_cohorts_own_folder_gives_its_references_and_not_its_images(image, reference, prediction, folders):
    for case in "12":
        save(folders[1] / f"{image.replace('{}', case)}.nii", noise(shape=organs().shape))
        save(folders[1] / f"{reference.replace('{}', case)}.nii", organs())
        save(folders[0] / f"{prediction.replace('{}', case)}.nii", organs(2))
    assert scored(folders).items["dice"].to_list() == [0.75] * 4


def test_of_two_masks_in_a_cases_folder_none_is_taken_for_its_name_alone(folders):
    for case in ("p1", "p2"):
        save(folders[1] / case / "brainmask.nii", organs(labels=[1]))
        save(folders[1] / case / "OTMultiClass.nii", organs(labels=[2]))
        save(folders[0] / f"{case}.nii", organs(labels=[1]))
    with pytest.raises(InputError, match=r"no case in common.*--store"):
        scored(folders)


def test_an_array_that_simpleitk_saved_is_on_the_voxels_of_a_bare_reference(folders):
    np.save(folders[1] / "a.npy", organs())
    sitk.WriteImage(sitk.GetImageFromArray(organs(2)), folders[0] / "a.nii")
    assert scored(folders).items["dice"].to_list() == [0.75, 0.75]
    assert scored(folders, spacing=(3, 2, 2)).items["hd95"].to_list() == [4, 4]


def test_an_export_loses_a_translation_and_is_still_its_own_mask(folders):
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    source = write_ome(folders[1] / "a.zarr", organs(), axes, [2, 1, 1], [4, 5, 6])
    ingest(source, folders[0].parent / "store", key="p/1/mask")
    with pytest.warns(UserWarning, match="no orientation"):
        volgrid.open(folders[0].parent / "store").export("p/1/mask", folders[0] / "a.nii")
    assert scored(folders).items["dice"].to_list() == [1, 1]


def test_a_picture_without_a_thickness_has_millimetres_but_no_millilitres(folders):
    for folder, shift in zip(folders, (3, 0), strict=True):
        image = sitk.GetImageFromArray(organs(shift, [1])[3])
        image.SetSpacing((0.5, 0.5))
        sitk.WriteImage(image, folder / "a.mha")
    run = scored(folders)
    assert run.items.select("hd95", "truth_ml").row(0) == (1.5, None) and run.summary["labels"]["hd95"]["unit"] == "mm"


def test_probabilities_beside_a_mask_are_no_second_prediction(folders):
    for folder in folders:
        save(folder / "a.nii.gz", organs())
    np.savez(folders[0] / "a.npz", probabilities=np.zeros((3, *organs().shape)))
    assert scored(folders).items["dice"].to_list() == [1, 1]


@pytest.mark.parametrize(
    ("shift_mm", "degrees", "status"),
    [(0.06, 0, "read"), (0, 0.4, "read"), (0.25, 0, "unreadable"), (0, 3, "unreadable")],
)
def test_rounding_is_one_grid_and_more_fails_alone(shift_mm, degrees, status, folders):
    affine = np.diag([0.3, 0.3, 2.0, 1.0])
    moved = affine + shift_mm * np.eye(4, k=3)
    moved[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ affine[:3, :3]
    for case, own in (("a", affine), ("b", moved)):
        save(folders[1] / f"{case}.nii", organs(labels=[1]), affine)
        save(folders[0] / f"{case}.nii", organs(labels=[1]), own)
    assert scored(folders).items.select("status", "dice").rows() == [("read", 1), (status, status == "read")]


@pytest.mark.parametrize(
    ("true", "given"), [((2, 3), (1, 1)), ((1, 2), (1, 1)), ((1, 1), (255, 255)), ((1, 1), (1, 2))]
)
def test_a_binary_side_against_graded_labels_is_refused_until_they_are_merged(true, given, folders, cli):
    for folder, values in zip(folders, (given, true), strict=True):
        save(folder / "a.nii", np.array([0, *values], np.uint8)[organs()])
    outcome = cli(*command(folders))
    assert outcome.status == 2 and "--merge-labels" in outcome.err
    assert cli(*command(folders, "--merge-labels")).status == 0
    assert volgrid.open_run(folders[0].parent / "run").items.select("label", "dice").rows() == [("foreground", 1)]
    assert scored(folders, merge_labels=False).summary["scores"]["dice"]["mean"] < 0.7


def test_a_model_that_merely_misses_a_label_is_scored(folders):
    save(folders[1] / "a.nii", organs())
    save(folders[0] / "a.nii", organs(labels=[1]))
    assert scored(folders).items["dice"].to_list() == [1, 0]


@pytest.mark.parametrize("suite", ["kits23", "brats-gli"])
def test_a_leaderboard_leaves_out_cases_without_a_prediction_as_its_program_does(suite, folders, cli):
    for case in range(3):
        save(folders[1] / f"case_{case}/segmentation.nii.gz", organs(), AFFINE)
    save(folders[0] / "case_1.nii.gz", organs())
    for more, dice in (((), 1), (("--protocol", "corrected"), 1 / 3)):
        outcome = cli(*command(folders, *more, suite=suite))
        assert outcome.status == 0 and "case_0; case_2" in outcome.out
        assert volgrid.open_run(folders[0].parent / "run").summary["scores"]["dice"]["mean"] == pytest.approx(dice)


@pytest.mark.parametrize("suite", ["masks", "kits23", "detection-maps"])
@pytest.mark.parametrize("side", [0, 1])
def test_an_unreadable_file_gives_status_1(suite, side, folders, cli):
    for folder in folders:
        for case in "ab":
            save(folder / f"{case}.nii.gz", organs(labels=[1]))
    assert cli(*command(folders, suite=suite)).status == 0
    (folders[side] / "b.nii.gz").write_bytes(b"cut")
    outcome = cli(*command(folders, suite=suite))
    assert outcome.status == 1 and "b.nii.gz" in outcome.out
