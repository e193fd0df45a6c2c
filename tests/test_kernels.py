import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np

import volgrid_kernels
from volgrid_kernels.jit import kernel
from volgrid_kernels.sorting import sort_rows

CACHES = shutil.ignore_patterns("__pycache__")


def test_a_kernel_runs_where_numba_has_nowhere_to_cache_it():
    """numba finds no place for a function without a file, just as when no folder can be written to."""

    def double(value):
        return 2 * value

    double.__code__ = double.__code__.replace(co_filename="/no/such/file.py")
    assert kernel(double)(4) == 8


def test_a_changed_helper_is_compiled_again_and_the_wait_is_told(tmp_path):
    package = shutil.copytree(Path(volgrid_kernels.__file__).parent, tmp_path / "volgrid_kernels", ignore=CACHES)
    (package / "outer.py").write_text(
        "from .helper import value\nfrom .jit import kernel\n@kernel\ndef outer():\n    return value()"
    )
    script = "import logging; logging.basicConfig(level='INFO'); from volgrid_kernels.outer import *; print(outer())"
    for value, compiles in ((1, True), (1, False), (22, True)):
        (package / "helper.py").write_text(f"from .jit import leaf\n@leaf\ndef value():\n    return {value}")
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert (int(done.stdout), "Compiling" in done.stderr) == (value, compiles)


def test_rows_are_sorted_as_numpy_sorts_them():
    rng, sort = np.random.default_rng(0), numba.njit(lambda rows, keys: sort_rows(rows, keys))
    for count in (0, 1, 2, 50, 193, 194, 1000):
        rows, keys = rng.permutation(2000)[:count], rng.integers(0, 300, 2000)
        sort(ordered := rows.copy(), keys)
        assert sorted(ordered) == sorted(rows) and (keys[ordered] == np.sort(keys[rows])).all()
