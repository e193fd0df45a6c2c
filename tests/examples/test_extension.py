"""The example package is installed with pip, and used in processes of its own."""

import ast
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import volgrid
from tests.scripted import write_lines
from tests.suites.invented import image_file

pytestmark = [pytest.mark.slow, pytest.mark.torch]

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples/extension"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", site, PACKAGE], check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def write_cube(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<3I3f", *voxels.shape, 5, 1, 1) + voxels.astype("<i2").tobytes())


def test_it_imports_only_public_names():
    public = {line.partition("(")[0] for line in (ROOT / "tests/surface.txt").read_text().splitlines()}
    nodes = ast.parse((PACKAGE / "volgrid_extension.py").read_text()).body
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("volgrid")]
    used = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    assert len(used) > 5 and used <= public


def test_its_format_is_stored_and_its_step_changes_the_patches(python, tmp_path):
    voxels = np.random.default_rng(0).integers(-500, 500, (4, 8, 8))
    write_cube(tmp_path / "in/p1/T1.cube", voxels)
    python("-m", "volgrid", "ingest", tmp_path / "in", "--store", tmp_path / "store")
    scan = volgrid.open(tmp_path / "store")["p1/1/T1"]
    assert np.array_equal(scan[...], voxels) and scan.grid.spacing_mm.tolist() == [5, 1, 1]

    code = """
import sys
from volgrid.data import Augment, PatchDataset
from volgrid_extension import Offset
plain = PatchDataset(sys.argv[1], ["T1"], 4)[0]["image"]
offset = PatchDataset(sys.argv[1], ["T1"], 4, augment=Augment(steps=[Offset()]))[0]["image"]
print(float((offset - plain).min()), float((offset - plain).max()))
"""
    least, most = map(float, python("-c", code, tmp_path / "store").split())
    assert least == pytest.approx(most, abs=1e-5) and 0 < abs(least) <= 0.1


def test_its_score_is_in_a_run_of_its_files(python, tmp_path):
    truth, predicted = np.zeros((2, 4, 8, 8))
    truth[:2, :4, :4] = 1
    predicted[:2, :3, :] = 1
    write_cube(tmp_path / "truth/a.cube", truth)
    write_cube(tmp_path / "model/a.cube", predicted)
    folders = [tmp_path / "model", "--truth", tmp_path / "truth", "--out", tmp_path / "run"]
    assert "Sensitivity" in python("-m", "volgrid", "score", *folders, "--suite", "masks")
    assert volgrid.open_run(tmp_path / "run").items.select("sensitivity", "dice").row(0) == (0.75, 0.6)


def test_its_suite_is_detected_and_has_its_flag(python, tmp_path):
    image_file(tmp_path / "a.png", 1)
    items = [{"item_id": name, "image": "a.png", "diameter_mm": mm} for name, mm in (("a", 10), ("b", 13))]
    items = write_lines(tmp_path / "items.jsonl", items)
    python(
        "-c", "import sys, volgrid; volgrid.ask(*sys.argv[1:], lambda prompt: '10.5 mm')", items, tmp_path / "a.jsonl"
    )
    command = ["-m", "volgrid", "score", tmp_path / "a.jsonl", "--truth", items, "--out", tmp_path / "run"]
    for flags, correct in (([], [True, False]), (["--slack-mm", "3"], [True, True])):
        python(*command, *flags)
        run = volgrid.open_run(tmp_path / "run")
        assert (run.summary["suite"], run.items["correct"].to_list()) == ("diameters", correct)
    assert "Options of diameters:\n  --slack-mm MM" in python("-m", "volgrid", "score", "--help")
