"""Mask runs whose files are less than tidy: no spacing, rounded headers, other numbers, and cases that fail."""

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import volgrid
from tests.suites.test_masks import AFFINE, organs, save, scored
from volgrid import Grid, InputError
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
