import os
import re
import subprocess
import sys
from pathlib import Path

import volgrid

EXAMPLE = Path(__file__).parents[2] / "examples/train_monai.py"


def test_a_network_trained_on_mixed_grids_finds_held_out_lesions(tmp_path):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # torch's threads spin when other tests hold the cores
    shown = subprocess.check_output([sys.executable, EXAMPLE, "--out", tmp_path], text=True, env=one_thread)
    trained, held_out = (set(re.findall(r"sub-\d+", part)) for part in shown.splitlines()[0].split(";"))
    store, items = volgrid.open(tmp_path / "store"), volgrid.open_run(tmp_path / "run").items
    assert set(items["subject"]) == held_out and held_out.isdisjoint(trained)
    assert len({store[key].grid.axis_codes for key in store.select(sequence="unet")}) > 1
    assert items.filter(items["truth_ml"] > 0)["dice"].mean() > 0.6, shown
    assert (tmp_path / "report.html").is_file()
