import subprocess
import sys
from pathlib import Path

import volgrid
from tests.suites.invented import image_file

EXAMPLE = Path(__file__).parents[2] / "examples" / "fifth_benchmark.py"


def test_the_example_runs_from_ask_to_score(scripted, tmp_path):
    for at in range(4):
        image_file(tmp_path / f"{at}.png", at)
    (tmp_path / "items.csv").write_text(
        "item_id,image,lesions\n" + "".join(f"s{at},{at}.png,{at}\n" for at in range(4))
    )
    scripted.reply = lambda sent: ["None.", "One lesion.", "I count 3.", "Several"][sent.images[0][0, 0]]
    printed = subprocess.check_output(
        [sys.executable, EXAMPLE, tmp_path / "items.csv", scripted.url, "m", tmp_path], text=True
    )
    assert printed.startswith("Accuracy 50%")
    assert volgrid.open_run(tmp_path / "run").items["status"].to_list() == ["read", "read", "read", "unreadable"]
