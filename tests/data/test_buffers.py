"""Batches that are read in place and lent by workers, against items that are read and stacked one by one."""

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from volgrid.data import PatchDataset, collate
from volgrid.data.workers import buffers

pytestmark = pytest.mark.torch

WORKER = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}


@pytest.fixture(scope="module")
def dataset(store):
    """With padding and absent sequences, which must not show what a buffer held before."""
    (dataset := PatchDataset(store, ["T1", "T2"], (8, 5, 5), patches=15, flip=True, missing="zeros")).set_epoch(0)
    return dataset


def plain(dataset, join=default_collate):
    batches = [range(len(dataset))[at : at + 2] for at in range(0, len(dataset), 2)]
    return [join([dataset[index] for index in batch])["image"] for batch in batches]


@pytest.mark.parametrize("keep", [lambda image: image, lambda image: image[-1, 1:], torch.Tensor.numpy, torch.clone])
@pytest.mark.parametrize("every", [1, 3])
def test_what_the_loop_keeps_is_never_overwritten(dataset, keep, every):
    kept = [keep(batch["image"]) for at, batch in enumerate(DataLoader(dataset, 2, **WORKER)) if at % every == 0]
    for ours, image in zip(kept, plain(dataset)[::every], strict=True):
        assert type(ours) is type(keep(image)) and (ours == keep(image)).all()


def test_a_worker_needs_only_a_few_buffers(dataset):
    def count(items):
        return collate(items), len(buffers._buffers)

    assert 1 <= max(held for _, held in DataLoader(dataset, 2, collate_fn=count, **WORKER)) <= 5


def reordered(items):
    return default_collate(items[::-1])


def replaced(items):
    items[-1]["image"] = items[-1]["image"].transpose(2, 3)
    return default_collate(items)


def turned_in_place(items):
    return {"image": default_collate(items)["image"].transpose_(3, 4)}


def sliced(items):
    return {"image": default_collate(items)["image"][:, 1:]}


def shortened(items):
    return collate(items[:1])


@pytest.mark.parametrize("join", [collate, reordered, replaced, turned_in_place, sliced, shortened])
@pytest.mark.parametrize("options", [{}, WORKER])
def test_any_collate_fn_sees_ordinary_items(dataset, join, options):
    batches = list(DataLoader(dataset, 2, collate_fn=join, **options))
    assert all(torch.equal(ours["image"], want) for ours, want in zip(batches, plain(dataset, join), strict=True))


def test_items_can_leave_a_worker_uncollated(dataset):
    items = [item for batch in DataLoader(dataset, 2, collate_fn=list, **WORKER) for item in batch]
    assert torch.equal(torch.stack([item["image"] for item in items]), torch.cat(plain(dataset)))


def test_a_subclass_is_still_asked_for_its_items(store):
    class Keys(PatchDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["key"]

    assert list(DataLoader(Keys(store, ["T1"], 2, patches=2, subjects=["b"]), 2)) == [["b/1", "b/1"]]
