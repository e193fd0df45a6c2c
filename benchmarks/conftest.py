"""Times volgrid and its peers in turn, and prints each figure beside its target."""

import compileall
import statistics
import time
from pathlib import Path

import pytest

from tests.conftest import GPU_TWIN, gpu, pytest_runtest_setup, shared_data, torch_path  # noqa: F401

_FIGURES = []


@pytest.fixture
def race(benchmark):
    """`race(ours, {"peer": function})` gives each one's median seconds by name; ours is "volgrid".

    After one warm-up the contenders take turns, so a slow spell of the machine touches all of them.
    """

    def run(ours, peers, *, rounds=5, clock=time.perf_counter):
        seconds = {name: [] for name in ("volgrid", *peers)}

        def timed(name, function):
            start = clock()
            function()
            seconds[name].append(clock() - start)

        def run_peers():
            for name, peer in peers.items():
                timed(name, peer)

        benchmark.pedantic(lambda: timed("volgrid", ours), setup=run_peers, rounds=rounds, warmup_rounds=1)
        medians = {name: statistics.median(times[1:] or times) for name, times in seconds.items()}
        benchmark.extra_info["seconds"] = medians
        return medians

    return run


@pytest.fixture
def record(capsys):
    """`record(name, value, at_least=… or at_most=…)` adds a line to the closing table. A miss fails the whole run."""

    def add(name, value, *, at_least=None, at_most=None, unit="×", detail=""):
        target, met = "", ""
        if at_least is not None:
            target, met = f"≥ {at_least:g}{unit}", "met" if value >= at_least else "MISSED"
        if at_most is not None:
            target, met = f"≤ {at_most:g}{unit}", "met" if value <= at_most else "MISSED"
        if GPU_TWIN:
            met = "not measured: a CPU stood in"
        if isinstance(detail, dict):
            detail = ", ".join(f"{who} {seconds * 1000:,.2f} ms" for who, seconds in detail.items())
        _FIGURES.append((name, f"{value:,.2f}{unit}", target, met, detail))
        with capsys.disabled():  # so that a run which is stopped keeps what it has measured
            print("\n" + "  ".join(filter(None, _FIGURES[-1])), flush=True)

    return add


@pytest.fixture(scope="session")
def large_ct(shared_data):  # noqa: F811
    """A real abdomen and its organs, enlarged to 400×512×512 voxels, with 15 HU of noise to compress as CT does."""
    import nibabel as nib
    import numpy as np
    import torch

    def enlarged(name, order):
        voxels = np.asarray(nib.load(shared_data / f"scans/ct-organs/{name}.nii.gz").dataobj, np.float32).T
        voxels = np.concatenate([voxels, voxels[::-1], voxels])
        return torch.nn.functional.interpolate(torch.from_numpy(voxels)[None, None], (400, 512, 512), mode=order)[0, 0]

    voxels = enlarged("ct", "trilinear").numpy() + 15 * np.random.default_rng(0).standard_normal((400, 512, 512), "f")
    return voxels.astype(np.int16), enlarged("labels", "nearest").numpy().clip(0, 15).astype(np.uint8)


@pytest.fixture(scope="session", autouse=True)
def compiled_to_bytecode():
    """As the peers were by `pip install`, even where the environment turns that off."""
    for package in ("volgrid", "kernels"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


@pytest.fixture
def one_thread(monkeypatch):
    """Holds volgrid and torch to one thread."""
    import torch

    threads = torch.get_num_threads()
    monkeypatch.setenv("VOLGRID_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def _missed():
    return [figure for figure in _FIGURES if figure[3] == "MISSED"]


def pytest_sessionfinish(session):
    if _missed():
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    widths = [max(map(len, column)) for column in zip(*_FIGURES, strict=True)]
    for title, figures in (("figures and targets", _FIGURES), ("missed targets", _missed())):
        if figures:
            terminalreporter.section(title)
        for figure in figures:
            terminalreporter.write_line("  ".join(map(str.ljust, figure, widths)).rstrip())
