import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from volgrid import InputError
from volgrid.data import EpochSampler, PatchDataset, split_subjects
from volgrid.store import Store

pytestmark = pytest.mark.torch


def order(count, epoch=0, done=0, **options):
    sampler = EpochSampler(range(count), **options)
    sampler.set_epoch(epoch, done)
    length, items = len(sampler), list(sampler)
    assert length == len(items)
    return items


@given(count=st.integers(5, 60), ranks=st.integers(1, 5), epoch=st.integers(0, 9), shuffle=st.booleans())
def test_ranks_are_disjoint(count, ranks, epoch, shuffle):
    parts = [order(count, epoch, shuffle=shuffle, rank=rank, ranks=ranks) for rank in range(ranks)]
    everything = [index for part in parts for index in part]
    assert len(set(everything)) == len(everything) and set(everything) <= set(range(count))
    assert [len(part) for part in parts] == [count // ranks] * ranks if shuffle else len(everything) == count
    assert order(count, epoch, 1, shuffle=shuffle, rank=0, ranks=ranks) == parts[0][1:]


def test_order_follows_the_seed_and_the_epoch():
    assert order(30, 1) == order(30, 1) and order(30, 1) not in (order(30, 2), order(30, 1, seed=1), list(range(30)))
    for options in ({"rank": 2, "ranks": 2}, {"ranks": 31}, {"done": 31}):
        with pytest.raises(InputError):
            order(30, **options)


def test_a_resumed_epoch_gives_the_same_remaining_batches(store):
    def batches(epoch, done):
        dataset = PatchDataset(store, ["T1"], 6, flip=True, transform=lambda item: item["image"] + torch.rand(1))
        (sampler := EpochSampler(dataset, rank=1, ranks=2)).set_epoch(epoch, done)
        return torch.stack(list(DataLoader(dataset, 4, sampler=sampler)))

    assert torch.equal(batches(3, 8), batches(3, 0)[2:]) and not torch.equal(batches(3, 0), batches(4, 0))


def store_of(count):
    store = Store(None)
    store._keys = [f"s{subject}/{visit}/T1" for subject in range(count) for visit in (1, 2)]
    return store


@given(count=st.integers(3, 80), shares=st.lists(st.floats(0.01, 9), min_size=1, max_size=3), seed=st.integers(0, 9))
def test_splits_share_no_subject_and_none_is_empty(count, shares, seed):
    splits = split_subjects(store_of(count), dict(zip("abc", shares, strict=False)), seed)
    assert sorted(subject for split in splits.values() for subject in split) == store_of(count).subjects
    for split, share in zip(splits.values(), shares, strict=True):
        assert split and abs(len(split) - count * share / sum(shares)) < 2


def test_splits_follow_the_seed():
    first, again, other = (split_subjects(store_of(50), {"train": 0.8, "test": 0.2}, seed) for seed in (0, 0, 1))
    assert first == again != other and len(first["test"]) == 10
    for shares in ({"train": 1, "test": 0}, {"a": 1, "b": 1, "c": 1}):
        with pytest.raises(InputError):
            split_subjects(store_of(2), shares)
