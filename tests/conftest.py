import os
import random
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings

from tests.left_out import LeftOut

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
GPU_TWIN = bool(os.environ.get("GPU_TWIN"))  # `make gpu-twin`: the CPU stands in for the GPU


def unavailable(reason):
    """Skip for want of data or a program, except in CI, which must have them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        unavailable("the real scans and answers are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def own_config_folder(tmp_path_factory):
    """Stores' salts go there, and not into the home of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("VOLGRID_SALT", raising=False)
        yield


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""
    from volgrid.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


def pytest_configure(config):
    config.pluginmanager.register(LeftOut(config))


def seed_shared_generators():
    """Otherwise a network's first weights would differ from run to run, and with the tests that ran before."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):  # the quick tests run without it
        torch.manual_seed(0)


def pytest_runtest_setup(item):
    seed_shared_generators()
    if item.get_closest_marker("gpu") and not GPU_TWIN:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture
def torch_path(monkeypatch):
    """CPU tensors take the path that a GPU's take, and not numba's."""
    monkeypatch.setattr("volgrid_kernels.devices.uses_numba", lambda device: False)


@pytest.fixture
def gpu(request):
    """The device of a test that is marked `gpu`."""
    if not GPU_TWIN:
        return "cuda"
    request.getfixturevalue("torch_path")
    return "cpu"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


@pytest.fixture
def scripted():
    from tests.scripted import Scripted

    with Scripted() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))
