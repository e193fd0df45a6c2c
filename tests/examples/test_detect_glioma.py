import os
import subprocess
import sys
from pathlib import Path

import pytest

import volgrid
from volgrid.data import split_subjects

EXAMPLE = Path(__file__).parents[2] / "examples/detect_glioma.py"
pytestmark = [pytest.mark.torch, pytest.mark.slow]


def test_tumours_are_learnt_and_found_in_held_out_patients(shared_data, tmp_path):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # torch's threads spin when other tests hold the cores
    command = [sys.executable, EXAMPLE, shared_data / "glioma", "--out", tmp_path, "--quick"]
    subprocess.run(command, check=True, env=one_thread)
    run = volgrid.open_run(tmp_path / "run")
    splits = split_subjects(tmp_path / "store", {"train": 0.7, "validation": 0.1, "test": 0.2})
    assert sorted(run.items["subject"]) == sorted(splits["test"])
    assert run.summary["scores"]["v_score"]["mean"] > 0.25 and run.summary["margins"]["ap@0.5"]["mean"] > 0
    assert "Precision-recall and FROC" in (tmp_path / "report.html").read_text()
