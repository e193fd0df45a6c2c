"""A tiny training and prediction through nnU-Net's own commands."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.interop.rig import HIPPOCAMPUS, TRAINERS, Rig, dice_by_case, hippocampi

pytestmark = [pytest.mark.torch, pytest.mark.slow]


@pytest.fixture(scope="module")
def rig(shared_data, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("nnunet"), dict(islice(hippocampi(shared_data).items(), 10)), HIPPOCAMPUS)
    rig.plan("--no_pp", width=8)
    return rig


def test_it_trains_with_no_copy_resumes_and_stock_nnunet_runs_the_result(rig, cli, tmp_path):
    assert Path(cli("nnunet").out.strip()) == TRAINERS[0]
    rig.train("ShortVolgrid", "3d_fullres", "1 40", "--val_best", nnUNet_n_proc_DA="1")
    printed = rig.train("ShortVolgrid", "3d_fullres", "4 40", "--c", "--npz")
    results = rig.results("ShortVolgrid", "3d_fullres")
    assert "Epoch 1" in printed and "Epoch 0" not in printed and not list(rig.prepared.rglob("*.b2nd"))
    validation = results / "fold_0/validation"
    assert json.loads((validation / "summary.json").read_text())["foreground_mean"]["Dice"] > 0.3
    theirs = rig.predict(
        "ShortVolgrid", "3d_fullres", tmp_path / "theirs", "--save_probabilities", nnUNet_extTrainer=""
    )
    assert cli("predict", results, rig.held_out(), "--out", tmp_path / "ours").status == 0
    for ours in (tmp_path / "ours", validation):
        assert len(scores := dice_by_case(theirs, ours)) == 2 and min(scores.values()) >= 0.99
    for path in theirs.glob("*.npz"):
        assert np.abs(np.load(validation / path.name)["probabilities"] - np.load(path)["probabilities"]).mean() < 1e-3


def test_two_ranks_get_their_own_batches_and_share_the_validation(rig, tmp_path):
    rig.run("python", "-m", "tests.interop.ddp", tmp_path, EPOCHS_AND_STEPS="1 2")
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert len(first) == len(second) == 1 and not torch.equal(first, second)
    summary = rig.results("ShortVolgrid", "3d_fullres") / "fold_1/validation/summary.json"
    assert len(json.loads(summary.read_text())["metric_per_case"]) == 2
