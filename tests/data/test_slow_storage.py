"""Datasets on slow storage give what they give on a local disk, and download ahead."""

import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import volgrid
from tests.lesion_cohort import GRID, SHAPE, lesion_store
from tests.store.slow import SlowFolder
from volgrid.data import (
    Augment,
    EpochSampler,
    FindingDataset,
    FrameDataset,
    PatchDataset,
    Recipe,
    SeriesDataset,
    VolumeDataset,
)

pytestmark = pytest.mark.torch

AUGMENT = Augment(rotate=30, zoom=(0.7, 1.4), flip=True, noise=0.1, probability=0.5)
OPTIONS = {"mask": "mask", "augment": AUGMENT}
DATASETS = {
    "patches": lambda store: PatchDataset(store, ["T1", "T2"], 8, lesion_share=0.5, patches=3, **OPTIONS),
    "slices": lambda store: PatchDataset(store, ["T1"], (16, 16), neighbours=1, patches=3, **OPTIONS),
    "in memory": lambda store: PatchDataset(store, ["T1"], 8, cache="1GB", patches=3, **OPTIONS),
    "findings": lambda store: FindingDataset(store, ["T1"], 8, subjects=["p[0-4]"], patches=3, **OPTIONS),
    "volumes": lambda store: VolumeDataset(store, ["T1", "T2"], **OPTIONS),
    "series": lambda store: SeriesDataset(store, ["T1"], 8, **OPTIONS),
    "frames": lambda store: FrameDataset(store, ["T1"], boxes="mask", size=32),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return lesion_store(tmp_path_factory.mktemp("slow") / "store", 6)


def epochs(dataset, **options):
    loader = DataLoader(dataset, 2, sampler=EpochSampler(dataset), collate_fn=list, **options)
    items = [item for _ in range(2) for batch in loader for item in batch]
    return [item[name].clone() for item in items for name in ("image", "mask") if name in item]


def assert_same(got, want):
    assert len(got) == len(want) and all(map(torch.equal, got, want))


@pytest.mark.parametrize("kind", DATASETS)
def test_items_are_the_same_and_no_scans_record_is_asked_for(store, kind, monkeypatch):
    want = epochs(DATASETS[kind](store))
    slow = SlowFolder(monkeypatch)
    dataset = DATASETS[kind](store)
    assert not slow.scan_requests
    assert_same(epochs(dataset), want)
    assert slow.reads and threading.current_thread() not in slow.threads


def test_reading_ahead_does_not_count_as_a_reading(store, monkeypatch):
    def two_passes():
        loader = DataLoader(DATASETS["patches"](store), 4)
        return [batch["image"] for _ in range(2) for batch in loader]

    want = two_passes()
    SlowFolder(monkeypatch)
    assert_same(two_passes(), want)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fill_one_disk_cache(store, method, monkeypatch, tmp_path):
    want = epochs(DATASETS["patches"](store))
    monkeypatch.setenv("VOLGRID_CACHE_DIR", str(tmp_path))
    dataset = DATASETS["patches"](store)
    assert_same(epochs(dataset, num_workers=2, multiprocessing_context=method, timeout=120), want)
    slow = SlowFolder(monkeypatch)
    assert_same(epochs(dataset), want)
    assert not slow.reads


@pytest.mark.parametrize("kind", ["patches", "slices", "findings"])
@pytest.mark.parametrize("is_subset", [False, True])
def test_with_an_epoch_sampler_a_batch_has_been_downloaded_during_the_one_before(store, kind, is_subset, monkeypatch):
    slow = SlowFolder(monkeypatch)
    dataset = DATASETS[kind](store)
    chosen = Subset(dataset, range(1, len(dataset) - 2)) if is_subset else dataset
    order = np.reshape(list(EpochSampler(chosen))[:12], (-1, 2)) + is_subset
    dataset.__getitems__(order[0].tolist())
    for batch in order[1:].tolist():
        for held in dataset._ahead._held.values():
            for shards in held.result():
                for downloads in shards:
                    [download.content.result() for download in downloads.result()]
        slow.clear()
        for index in batch:
            dataset[index]
        assert not slow.reads
        dataset.__getitems__(batch)


def test_a_recipe_is_the_same_and_reads_each_scan_once(tmp_path, monkeypatch):
    store, rng = volgrid.create(tmp_path), np.random.default_rng(0)
    for patient in range(5):
        store.write(f"p{patient}/1/CT", rng.integers(-1000, 999, SHAPE, np.int16), grid=GRID, modality="CT")
        store.write(f"p{patient}/1/mask", rng.random(SHAPE) < 0.6, like=f"p{patient}/1/CT")
    want = Recipe.fit(store, ["CT"], mask="mask", quiet=True)
    slow = SlowFolder(monkeypatch)
    assert Recipe.fit(store, ["CT"], mask="mask", quiet=True) == want
    assert not slow.scan_requests and len(slow.reads) == len(set(slow.reads)) == 2 * 10
