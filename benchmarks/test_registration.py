"""What `--register` does to the real PET and MR pairs of the sarcoma cohort, as they are and when moved on purpose."""

import nibabel as nib
import numpy as np

import volgrid
from tests.ingest.files import write_nifti
from tests.ingest.test_registration import mask_dice
from volgrid.ingest import ingest


def dice_before_and_after(source, store):
    def dice():
        sessions = [volgrid.open(store)[f"{subject}/1"] for subject in volgrid.open(store).subjects]
        return np.array([mask_dice(one, "MR_T1_mask", "PET_mask") for one in sessions if "MR_T1_mask" in one])

    assert not ingest(source, store).failed
    before = dice()
    assert not ingest([], store, register=True).failed and len(before) == 40
    return before, dice()


def test_pairs_that_agree(shared_data, tmp_path, record):
    before, after = dice_before_and_after(shared_data / "sarcoma/nifti", tmp_path)
    record(
        "--register, largest fall in mask Dice of 40 PET and MR pairs", (before - after).max(), at_most=0.05, unit=""
    )


def test_pairs_that_are_moved_by_30_mm(shared_data, tmp_path, record):
    for at, folder in enumerate(sorted((shared_data / "sarcoma/nifti").iterdir())):
        direction = np.random.default_rng(at).normal(size=3)
        move = nib.affines.from_matvec(np.eye(3), 30 * direction / np.linalg.norm(direction))
        for path in folder.glob("[MP]*"):
            image = nib.load(path)
            affine = move @ image.affine if "PET" in path.name else image.affine
            write_nifti(tmp_path / "in" / folder.name / path.stem, image.get_fdata(dtype="f4").T, affine)
    before, after = dice_before_and_after(tmp_path / "in", tmp_path / "store")
    moved = after != before
    detail = f"their median Dice goes from {np.median(before[moved]):.2f} to {np.median(after[moved]):.2f}"
    record("--register, pairs moved back of 40 with PET 30 mm off", moved.sum(), unit="", detail=detail)
    record("--register, largest fall in mask Dice of those pairs", (before - after).max(), unit="")
