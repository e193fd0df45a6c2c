"""Fuzzes one parser with atheris: `python -m tests.fuzz.run TARGET [-max_total_time=60]`.

The fuzzer sees no coverage inside compiled kernels, so they are built afresh with bounds checks.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as kernels:
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=kernels)
        with atheris.instrument_imports(include=["volgrid"]):
            from tests.fuzz import targets

        target = getattr(targets, sys.argv[1])
        for number, seed in enumerate(targets.SEEDS[target]):
            target(seed)
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=400", *sys.argv[2:]], target)
        atheris.Fuzz()
