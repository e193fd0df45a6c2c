"""Reads of the benchmark brain in CPU time, opening included and the page cache warm; and a store of 30,000 scans."""

import math
import os
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import blosc2
import nibabel as nib
import numpy as np
import pytest
import tensorstore
import zarr

import volgrid
from benchmarks.brain import brain_voxels, write_brain
from volgrid.ingest import ingest
from volgrid.store import catalog
from volgrid.store.storage import storage_at

KEY = "brain/1/T2"
# Many places, so that no chunk shape is favoured by where its edges fall, and no reader by who ran before it.
CORNERS = np.random.default_rng(0).integers(0, [96, 160, 160], (8, 3), endpoint=True).tolist()
READS = {
    "slice": [np.s_[at] for at in range(3, 192, 9)],
    "96³ patch": [np.s_[z : z + 96, y : y + 96, x : x + 96] for z, y, x in CORNERS],
    "whole": [np.s_[...]],
}
BLOSC2_BLOCKS = [(1, 256, 256), (1, 64, 64), (2, 64, 64), (4, 64, 64), (8, 64, 64), (8, 32, 32), (16, 32, 32)]
COHORT_SCANS = 30_000


@pytest.fixture(scope="module")
def brain(shared_data, tmp_path_factory):
    folder, voxels = tmp_path_factory.mktemp("brain"), brain_voxels(shared_data)
    ingest(write_brain(shared_data, folder / "brain.nii.gz"), folder / "store", key=KEY)
    np.save(folder / "brain.npy", voxels)
    for blocks in BLOSC2_BLOCKS:
        settings = {"codec": blosc2.Codec.ZSTD, "clevel": 8, "nthreads": 1}
        blosc2.asarray(voxels, chunks=(32, 256, 256), blocks=blocks, urlpath=f"{folder}/{blocks}", cparams=settings)
    return folder


def read_blosc2(folder, blocks, index):
    return blosc2.open(f"{folder}/{blocks}", mode="r", mmap_mode="r", dparams={"nthreads": 1})[index]


@pytest.fixture(scope="module")
def best_blocks(brain):
    """The block shape that serves the three reads best together."""
    seconds = {(blocks, name): math.inf for blocks in BLOSC2_BLOCKS for name in READS}
    for _ in range(5):
        for blocks, name in seconds:
            start = time.process_time()
            for index in READS[name]:
                read_blosc2(brain, blocks, index)
            seconds[blocks, name] = min(seconds[blocks, name], time.process_time() - start)
    together = min(BLOSC2_BLOCKS, key=lambda blocks: math.prod(seconds[blocks, name] for name in READS))
    return {"together": together} | {name: min(BLOSC2_BLOCKS, key=lambda b: seconds[b, name]) for name in READS}


@pytest.mark.parametrize("name", READS)
def test_read(name, brain, best_blocks, shared_data, race, record):
    store, url, voxels = str(brain / "store"), volgrid.open(brain / "store")[KEY].url, brain_voxels(shared_data)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": url}}

    def with_zarrs(index):
        with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "threading.max_workers": 1}):
            return zarr.open_array(url, mode="r")[index]

    def with_nibabel(index):
        return nib.load(brain / "brain.nii.gz").dataobj[(..., *np.index_exp[index][::-1]) if name != "whole" else ...].T

    readers = {
        "volgrid": lambda index: volgrid.open(store)[KEY][index],
        "nibabel": with_nibabel,
        "zarrs": with_zarrs,
        "tensorstore": lambda index: tensorstore.open(spec).result()[index].read().result(),
        "blosc2": lambda index: read_blosc2(brain, best_blocks["together"], index),
        "blosc2 for this read": lambda index: read_blosc2(brain, best_blocks[name], index),
        ".npy": lambda index: np.array(np.load(brain / "brain.npy", mmap_mode="r")[index]),
    }
    for read in readers.values():
        np.testing.assert_array_equal(read(READS[name][0]), voxels[READS[name][0]])

    def over_places(read):
        def run():
            for index in READS[name]:
                read(index)

        return run

    runs = {who: over_places(read) for who, read in readers.items()}
    timed = race(runs.pop("volgrid"), runs, rounds=7, clock=time.process_time)
    seconds = {who: total / len(READS[name]) for who, total in timed.items()}
    ours, zarr_best = seconds["volgrid"], min(seconds["zarrs"], seconds["tensorstore"])
    record(f"{name}: against tensorstore and zarrs", zarr_best / ours, at_least=1.3, detail=seconds)
    target = 1.5 if name == "96³ patch" else None
    record(f"{name}: against blosc2", seconds["blosc2"] / ours, at_least=target, detail=f"{best_blocks['together']}")
    record(
        f"{name}: against blosc2 for this read", seconds["blosc2 for this read"] / ours, detail=f"{best_blocks[name]}"
    )
    record(f"{name}: against nibabel", seconds["nibabel"] / ours, at_least=8 if name == "whole" else 40)
    record(f"{name}: time over the .npy floor", ours / seconds[".npy"])


def test_size(brain, record):
    stored = sum(path.stat().st_size for path in (brain / "store").rglob("*") if path.is_file())
    record("store size over .nii.gz", stored / (brain / "brain.nii.gz").stat().st_size, at_most=1)


@pytest.fixture(scope="module")
def cohort(brain, tmp_path_factory):
    """30,000 whole scans: hard links to the brain's files, listed by the store's own catalog."""
    store = tmp_path_factory.mktemp("cohort") / "store"
    ingest(brain / "brain.nii.gz", store, key=KEY)
    files = [path.relative_to(store / KEY) for path in (store / KEY).rglob("*") if path.is_file()]
    keys = [f"p{at // 16:04}/visit{at // 4 % 4}/series{at % 4}" for at in range(COHORT_SCANS - 1)]
    for key in keys:
        for file in files:
            (store / key / file).parent.mkdir(parents=True, exist_ok=True)
            os.link(store / KEY / file, store / key / file)
    catalog.rebuild(storage_at(store), 0)
    assert len(volgrid.open(store)) == COHORT_SCANS
    return store


def test_first_slice_of_a_large_store(cohort, race, record):
    program = "import sys, volgrid; store = volgrid.open(sys.argv[1]); assert store[max(store)][96].any()"
    seconds = race(lambda: subprocess.run([sys.executable, "-c", program, cohort], check=True), {})
    record("30,000 scans: start Python, open, list, first slice", seconds["volgrid"], at_most=0.5, unit=" s")


def test_adding_to_a_large_store(cohort, shared_data, tmp_path, race, record):
    source, numbers = Path(shared_data, "scans/ct-organs/ct.nii.gz"), count()
    seconds = race(
        lambda: ingest(source, cohort, key=f"new{next(numbers)}/1/CT"),
        {"empty store": lambda: ingest(source, tmp_path / str(next(numbers)), key="new/1/CT")},
    )
    ratio = seconds["volgrid"] / seconds["empty store"]
    record("30,000 scans: adding one, over an empty store", ratio, at_most=1.25, detail=seconds)
