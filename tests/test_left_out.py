import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "conftest.py": "from tests.conftest import pytest_configure",
    "test_heavy.py": "import absent, pytest\npytestmark = pytest.mark.slow\ndef test_a(): ...\ndef test_b(): ...",
    "test_light.py": "import pytest\n@pytest.mark.slow\ndef test_c(): ...\n"
    "@pytest.mark.gpu\ndef test_gpu(): pytest.skip('no device')\ndef test_d(): pytest.skip('no data')",
}


def run_pytest(folder, *options, ci=""):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    environment = os.environ | {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "pytest", "-m", "not slow", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize("options", [(), pytest.param(("-n", "2"), marks=pytest.mark.slow)])
def test_a_run_says_how_many_it_left_out(tmp_path, options):
    said = run_pytest(tmp_path, *options)
    assert "Left out: 3 tests or more (1 deselected, and 2 test functions in 1 files" in said
    assert "2 skipped" in said


def test_only_the_gpus_tests_skip_in_ci(tmp_path):
    said = run_pytest(tmp_path, ci="true")
    assert "1 failed, 1 skipped" in said and "FAILED test_light.py::test_d" in said
