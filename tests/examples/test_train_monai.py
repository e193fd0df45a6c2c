import os
import re
import subprocess
import sys
from pathlib import Path

from volgrid.demo.cohort import make_store

EXAMPLE = Path(__file__).parents[2] / "examples/train_monai.py"


def test_the_held_out_score_rises(tmp_path):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # torch's threads spin when other tests hold the cores
    shown = subprocess.check_output([sys.executable, EXAMPLE, make_store(tmp_path)], text=True, env=one_thread)
    trained, held_out = (set(re.findall(r"sub-\d+", part)) for part in shown.splitlines()[0].split(";"))
    scores = [[float(score) for score in pair] for pair in re.findall(r"V-Score ([\d.]+)%, V-F1 ([\d.]+)%", shown)]
    assert held_out and held_out.isdisjoint(trained)
    assert max(scores[0]) < 15 and min(scores[-1]) > 60, shown
