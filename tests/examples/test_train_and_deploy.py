import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import volgrid
from tests.metrics.peers import assert_folders_agree_with_peers
from volgrid.data import load_model, split_subjects
from volgrid.formats.scans import read_scan

EXAMPLE = Path(__file__).parents[2] / "examples/train_and_deploy.py"
pytestmark = [pytest.mark.torch, pytest.mark.slow]


def held_out_dice(data, out, *options):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # torch's threads spin when other tests hold the cores
    subprocess.run([sys.executable, EXAMPLE, data, "--out", out, "--quick", *options], check=True, env=one_thread)
    run = volgrid.open_run(out / "run")
    assert set(run.items["case"]) <= set(split_subjects(out / "store", {"train": 0.8, "test": 0.2})["test"])
    assert_folders_agree_with_peers(out / "masks", out / "held-out/labels", out)
    return run.summary["scores"]["dice"]["mean"]


def test_the_hippocampus_is_learnt_and_found_in_held_out_files(shared_data, tmp_path):
    assert held_out_dice(shared_data / "hippocampus", tmp_path) > 0.7


def test_a_model_of_pet_and_mr_gives_one_mask_from_dicom_and_from_nifti(shared_data, tmp_path, cli):
    data, options = shared_data / "sarcoma", ["--sequences", "PET_image", "MR_T1_image", "--mask", "PET_mask"]
    assert held_out_dice(data / "nifti", tmp_path, *options, "--steps", "100") > 0.5
    assert load_model(tmp_path / "model").recipe.seen.modalities == ("PT", "MR")
    assert cli("predict", tmp_path / "model", data / "dicom", "--out", tmp_path / "dicom").status == 0
    for patient in ("STS_002", "STS_003"):
        assert cli("predict", tmp_path / "model", data / "nifti" / patient, "--out", tmp_path / "nifti").status == 0
        ours, theirs = (read_scan("nifti", [tmp_path / f"{form}/{patient}.nii.gz"]) for form in ("nifti", "dicom"))
        same = volgrid.resample(theirs.voxels, theirs.grid, ours.grid) > 0
        assert 2 * (same & (ours.voxels > 0)).sum() / (same.sum() + ours.voxels.sum()) >= 0.98
        source = nib.load(data / "nifti" / patient / "PET_image.nii.gz")
        np.testing.assert_allclose(nib.load(tmp_path / f"nifti/{patient}.nii.gz").affine, source.affine, atol=1e-4)
