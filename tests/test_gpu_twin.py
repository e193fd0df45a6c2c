"""`make gpu` needs no more than it says. Its CPU twin runs where nothing else can be imported."""

import os
import re
import subprocess
import sys
import zlib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

pytestmark = [pytest.mark.torch, pytest.mark.slow]

ROOT = Path(__file__).parents[1]
USUAL = ["torch", "triton", "torchvision", "numba", "numpy", "scipy", "scikit-image", "pytest"]
WHEELS = [line for line in (ROOT / "requirements-gpu.txt").read_text().splitlines() if line and line[0] != "#"]


def with_their_needs(requirements):
    """The names of those distributions, and of all that they require."""
    found, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in ("", *wanted.extras):
            if (name, extra) not in found:
                found.add((name, extra))
                needs = map(Requirement, metadata.requires(name) or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in found}


def test_the_list_of_wheels_is_complete_and_small():
    listed = {canonicalize_name(Requirement(line).name) for line in WHEELS}
    assert with_their_needs(WHEELS) <= listed | with_their_needs(USUAL)
    files = [file for name in listed for file in metadata.files(name) if file.suffix != ".pyc"]
    assert sum(len(zlib.compress(file.read_binary(), 1)) for file in files) < 50e6  # a wheel is packed more tightly


def test_the_twin_runs_with_those_alone(tmp_path):
    (site := tmp_path / "site").mkdir()
    for name in with_their_needs([*USUAL, *WHEELS]):
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    python, environment = f"{sys.executable} -S", os.environ | {"PYTHONPATH": str(site)}  # -S leaves out site-packages
    assert subprocess.run([*python.split(), "-c", "import polars"], env=environment, capture_output=True).returncode

    command = ["make", "gpu-twin", f"GPU_PYTHON={python}", f"PYTEST_ADDOPTS=--basetemp={tmp_path / 'work'}"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    for figure in ("GPU IoU", "GPU frames", "store to GPU", "GPU predict: the device is busy", "GPU batches"):
        assert figure in done.stdout
    skipped = re.findall(r"^SKIPPED .*?: (.*)", done.stdout, re.MULTILINE)
    assert set(skipped) == {"nnU-Net's trainer needs nnunetv2", "only CUDA tells of a wait"}


def test_make_gpu_takes_every_file_that_has_a_gpu_test():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", "tests"]
    files = set(re.findall(r"^(tests/\S+?\.py)::", subprocess.check_output(command, cwd=ROOT, text=True), re.MULTILINE))
    taken = subprocess.check_output(["make", "--dry-run", "gpu"], cwd=ROOT, text=True).split()
    assert len(files) > 5 and files <= set(taken)
