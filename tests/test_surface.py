"""The public names and flags. In surface.txt a line may gain an optional argument or a flag, and may never lose one."""

import subprocess
import sys
from pathlib import Path

import pytest

from docs import reference

pytestmark = pytest.mark.torch

ROOT = Path(__file__).parents[1]
HEAVY = {"numpy", "numba", "polars", "torch", "zarr", "SimpleITK", "pyarrow", "matplotlib", "openai"}


def test_the_surface_is_the_one_promised():
    assert list(reference.surface()) == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_the_reference_page_is_current():
    assert reference.page() == (ROOT / "docs/reference.md").read_text(), "run: python docs/reference.py"


def run_python(code):
    return subprocess.run([sys.executable, "-c", f"import sys\n{code}"], capture_output=True, text=True, check=False)


def test_help_loads_nothing_heavy():
    done = run_python("from volgrid.cli import main\ntry: main(['--help'])\nfinally: print(*sys.modules)")
    assert "ingest" in done.stdout
    assert not HEAVY & set(done.stdout.split())


@pytest.mark.parametrize(
    ("module", "call", "extra"),
    [
        ("torch", "volgrid.data.PatchDataset", "torch"),
        (
            "openai",
            "from volgrid.asking.clients.server_client import ServerClient\n"
            "ServerClient(volgrid.Server('http://127.0.0.1:1/v1', 'm'))",
            "chat",
        ),
        ("rouge_score", "import volgrid.metrics.text as t; t.rouge_l([], [])", "text"),
        ("distributed", "import volgrid.cluster as c; c.executor('tcp://127.0.0.1:1').__enter__()", "cluster"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, call, extra):
    assert f'pip install ".[{extra}]"' in run_python(f"sys.modules[{module!r}] = None\nimport volgrid\n{call}").stderr
