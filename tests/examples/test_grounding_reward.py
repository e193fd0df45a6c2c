import subprocess
import sys
from pathlib import Path

from volgrid.demo.cohort import make_store

EXAMPLE = Path(__file__).parents[2] / "examples" / "grounding_reward.py"


def test_the_example_ranks_its_answers_from_best_to_worst(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, make_store(tmp_path, subjects=1)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    exact, near, repeated, whole, nothing = (float(line.split()[0]) for line in done.stdout.splitlines())
    assert 1 == exact > near > repeated > whole >= nothing == 0
