import pickle

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from volgrid.data import Augment, PatchDataset
from volgrid.data.workers import memory
from volgrid.data.workers.cache import checked_bytes
from volgrid.store.arrays import shards

pytestmark = pytest.mark.torch

AUGMENT = Augment(rotate=30, zoom=(0.7, 1.4), elastic=2, noise=0.1, gamma=(0.7, 1.5), probability=0.5)


def patches(store, cache):
    return PatchDataset(store, ["T1", "T2"], 16, mask="mask", missing="zeros", augment=AUGMENT, cache=cache)


def voxels(dataset, **options):
    dataset.set_epoch(0)
    return torch.cat([torch.cat([b["image"], b["mask"]], 1) for b in DataLoader(dataset, 4, **options)])


@pytest.fixture
def decoded(monkeypatch):
    """The keys of the scans whose chunks this process has decoded."""
    keys, chunks = [], shards.read_chunks
    monkeypatch.setattr(shards, "read_chunks", lambda *given: keys.append(given[1]) or chunks(*given))
    return keys


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_fill_one_cache_and_give_the_same_items(store, method, decoded):
    want, cached = voxels(patches(store, None)), patches(store, "1GB")
    assert torch.equal(voxels(cached, num_workers=2, multiprocessing_context=method, timeout=120), want)
    decoded.clear()
    assert torch.equal(voxels(cached), want) and not decoded


def test_a_small_cache_keeps_what_fits(store, decoded):
    want, cached = voxels(patches(store, None)), patches(store, "450kB")
    voxels(cached)
    decoded.clear()
    assert torch.equal(voxels(cached), want) and 400_000 < cached._reader.cache.bytes <= 450_000
    assert "a/1/T1" not in decoded and "b/1/T1" in decoded
    assert torch.equal(voxels(pickle.loads(pickle.dumps(cached))), want)  # noqa: S301


def test_sizes():
    assert [checked_bytes(size) for size in ("8GB", "1.5 gib", "500M", 7, 2e9)] == [8e9, 1.5 * 2**30, 5e8, 7, 2e9]


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 3000}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 3000, "slurm/job/step/memory.max": "max"}),
        (
            "5:cpu:/other\n4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 3000, "memory/memory.limit_in_bytes": 2**63 - 4096},
        ),
    ],
)
def test_the_memory_limit_is_the_least_of_the_jobs_cgroups(membership, limits, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.memory_limit() == psutil.virtual_memory().total
    (tmp_path / "cgroup").write_text(membership)
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert memory.memory_limit() == 3000
