import os
import subprocess
import sys
from pathlib import Path

import pytest

import volgrid

pytestmark = [pytest.mark.torch, pytest.mark.slow]

EXAMPLE = Path(__file__).parents[2] / "examples/ground_sentences.py"


@pytest.mark.slow
def test_the_network_beats_the_controls_by_the_image_and_the_sentence(shared_data, tmp_path):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, EXAMPLE, shared_data / "hippocampus", "--out", tmp_path], check=True, env=one_thread
    )
    asked, swapped = (volgrid.open_run(tmp_path / name).summary for name in ("network", "sentences-swapped"))
    assert asked["margins"]["v_score"]["low"] > 0
    assert swapped["scores"]["v_score"]["high"] < asked["scores"]["v_score"]["low"] / 2
