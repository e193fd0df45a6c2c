"""Fixtures that put the CUDA kernels to work on a machine without a GPU."""

from importlib import import_module, reload
from pkgutil import iter_modules
from types import SimpleNamespace

import pytest

import volgrid_kernels
from volgrid_kernels import devices


def _reload_kernels():
    for module in iter_modules(volgrid_kernels.__path__):
        if module.name.endswith("_triton"):
            reload(import_module(f"volgrid_kernels.{module.name}"))


@pytest.fixture
def interpreted():
    """CPU tensors take the CUDA path, and Triton's interpreter runs its kernels."""
    pytest.importorskip("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        patch.setattr(devices, "fused", lambda device, family: True)
        _reload_kernels()
        yield
    _reload_kernels()


@pytest.fixture
def compiled_for_h100(monkeypatch):
    """Each launch is compiled to sm_90 machine code for its real arguments, and listed here, but not run."""
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: "h100",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernels.append(run(self, *arguments, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    monkeypatch.setattr(devices, "fused", lambda device, family: True)
    return kernels


@pytest.fixture(params=["cpu", "interpreted", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A torch device, once for each set of kernels."""
    if request.param == "interpreted":
        request.getfixturevalue("interpreted")
        return "cpu"
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"
