"""Triton is used only where it compiles and gives torch's results."""

import pytest
import torch

from tests import triton_rig
from volgrid_kernels import devices

interpreted = triton_rig.interpreted
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")]
CPU = torch.device("cpu")


@pytest.mark.parametrize("family", ["overlap", "draw"])
def test_right_kernels_pass(family, interpreted):
    assert devices.passes_trial(CPU, family)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["overlap", "draw"])
def test_a_gpu_runs_the_fused_kernels(family, gpu):
    """Otherwise every other test there would pass on the torch path alone."""
    assert devices.fused(torch.empty(0, device=gpu).device, family) == (gpu == "cuda")


@pytest.mark.parametrize(("family", "kernel"), [("overlap", "overlap"), ("draw", "cut"), ("draw", "draw")])
def test_a_wrong_result_fails(family, kernel, interpreted, monkeypatch, caplog):
    def wrong(*arguments, **options):
        return torch.zeros(1, 3, 3), None

    monkeypatch.setattr(f"volgrid_kernels.{family}_triton.{kernel}", wrong)
    assert not devices.passes_trial(CPU, family) and "so torch is" in caplog.text


def test_without_a_compiler_torch_is_used_and_triton_is_tried_once(monkeypatch, caplog):
    def no_compiler(device):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("volgrid_kernels.trials.overlap", no_compiler)
    card = torch.device("cuda", 99)
    assert not devices.fused(card, "overlap") and not devices.fused(card, "overlap")
    assert caplog.text.count("C compiler") == 1
