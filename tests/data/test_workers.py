import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import volgrid
from tests.data import ranks
from volgrid.data import EpochSampler, FrameDataset, PatchDataset, datasets
from volgrid.metrics import evaluate

pytestmark = pytest.mark.torch


def epochs(dataset, count, **options):
    sampler = EpochSampler(dataset)
    loader, results = DataLoader(dataset, 4, sampler=sampler, **options), []
    for epoch in range(count):
        sampler.set_epoch(epoch)
        results.append([(batch["image"].numpy().tobytes(), batch["boxes"].corners.tolist()) for batch in loader])
    return results


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_give_what_the_parent_does_after_it_has_read_and_scored(store, method):
    dataset = PatchDataset(store, ["T1", "T2"], 12, sampling="lesions", flip=True, missing="zeros")
    want, boxes = epochs(dataset, 2), store["b/1/T1"].boxes.replace(item=0)
    assert volgrid.v_score(boxes, boxes).tolist() == [1]
    assert {image for image, _ in want[0]}.isdisjoint(image for image, _ in want[1])
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True, "timeout": 120}
    assert epochs(dataset, 2, **options) == want


def test_forked_workers_render_after_their_parent(store):
    dataset = FrameDataset(store, ["T1"], plane="coronal", size=32, slices=24)
    assert epochs(dataset, 1) == epochs(dataset, 1, num_workers=2, multiprocessing_context="fork", timeout=120)


def private_bytes(items):
    return torch.utils.data.get_worker_info().id, psutil.Process().memory_full_info().uss


@pytest.mark.slow
def test_memory_is_flat_over_200_000_sessions(store, monkeypatch):
    pack = datasets.Packed
    monkeypatch.setattr(datasets, "Packed", lambda cases, kind: pack(list(cases) * 200_000, kind))
    dataset = PatchDataset(store, ["T1"], 1, subjects=["c"], patches=1)
    monkeypatch.undo()
    assert len(dataset) == 200_000
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    options = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}
    options["worker_init_fn"] = lambda _: gc.freeze()  # or a collection would copy pytest's own objects
    loader, sizes = (
        DataLoader(dataset, 250, sampler=(chosen := []), collate_fn=private_bytes, **options),
        {0: [], 1: []},
    )
    for epoch in range(3):
        chosen[:] = order[epoch::50]  # a page copied for each of these would come to 24 MB a worker
        for worker, size in loader:
            sizes[worker].append(size)
    # A worker's first batch may come before the other has started, and while they still share its scratch pages.
    assert all(max(seen) - seen[2] < 4e6 for seen in sizes.values()), sizes


@pytest.mark.slow
def test_two_ranks_train_as_one_and_their_scores_add_up(store, tmp_path):
    command = [sys.executable, "-m", "tests.data.ranks", store.url, tmp_path]
    processes = [subprocess.Popen([*command, str(rank)], cwd=Path(__file__).parents[2]) for rank in (0, 1)]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    dataset = ranks.patches(store)
    assert set(first["seen"]).isdisjoint(second["seen"]) and len(first["seen"]) == len(second["seen"]) == 12

    alone = ranks.train(ranks.network(), dataset, EpochSampler(dataset), batch_size=4)
    np.testing.assert_allclose([first["weights"], second["weights"]], [alone, alone], atol=1e-5)
    assert not np.allclose(alone, ranks.weights(ranks.network()), atol=1e-3)

    dataset.set_epoch(0)
    (batch,) = DataLoader(dataset, len(dataset))
    want = evaluate(batch["boxes"], ranks.guessed(batch), range(len(dataset))).summary()
    assert first["summary"] == second["summary"] and 0 < want["v_score"] < 1
    assert first["summary"].pop("failures") == json.loads(json.dumps(want.pop("failures")))
    assert first["summary"] == pytest.approx(want, rel=1e-12)
