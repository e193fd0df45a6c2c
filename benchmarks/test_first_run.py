"""A command's first run, which compiles its kernels, against its second."""

import os
import time

import numpy as np
import pytest

from benchmarks.processes import VOLGRID, Process
from volgrid.demo.cohort import make_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("first"))


def first_and_second(arguments, folder):
    """The median seconds of three pairs, each with an empty cache of kernels."""
    times = []
    for pair in range(3):
        for run in range(2):
            fresh, start = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"cache-{pair}")}, time.perf_counter()
            Process(VOLGRID, *arguments, "--out", folder / f"out-{pair}-{run}.json", env=fresh)()
            times.append(time.perf_counter() - start)
    return dict(zip(("first", "second"), np.median(np.reshape(times, (3, 2)), axis=0), strict=True))


def test_the_demo(tmp_path, record):
    seconds = first_and_second(["demo"], tmp_path)
    record("demo: a first run over a second", seconds["first"] / seconds["second"], at_most=3, detail=seconds)
    record("demo: a first run's extra time", seconds["first"] - seconds["second"], unit=" s")


@pytest.mark.parametrize("command", ["render", "questions", "score"])
def test_other_commands_that_compile(command, store, tmp_path, record):
    arguments = {
        "render": [store, "sub-01/visit-1/FLAIR", "--boxes", "--plane", "0,0.3,1"],
        "questions": [store],
        "score": ["lesions", "--truth", "lesions", "--store", store, "--suite", "masks"],
    }[command]
    seconds = first_and_second([command, *arguments], tmp_path)
    extra = seconds["first"] - seconds["second"]
    record(f"{command}: a first run's extra time", extra, at_most=10, unit=" s", detail=seconds)
