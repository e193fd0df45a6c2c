"""Which epoch each item is drawn for, and in what order."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DistributedSampler, Subset

from volgrid.errors import InputError


def rank_of(rank: int | None = None, ranks: int | None = None) -> tuple[int, int]:
    """What is not given is that of `torch.distributed`."""
    running = distributed.is_available() and distributed.is_initialized()
    rank = rank if rank is not None else distributed.get_rank() if running else 0
    ranks = ranks if ranks is not None else distributed.get_world_size() if running else 1
    if not 0 <= rank < ranks:
        raise InputError(f"Rank {rank} is not one of {ranks} ranks. Ranks count from 0.")
    return rank, ranks


class Seed(NamedTuple):
    """All that an item's random choices depend on. Only an epoch that is a count of readings has a `rank`."""

    seed: int
    epoch: int
    item: int
    rank: int | None = None

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([number for number in self if number is not None])


class Draws:
    """A generator for each reading of an item. Until an epoch is set, an item's epoch is how often it has been read.

    The counts are in memory that workers share. Each rank has counts of its own, so it draws from its own stream.
    """

    def __init__(self, seed: int, items: int) -> None:
        if seed < 0:
            raise InputError(f"A seed is 0 or more, not {seed}.")
        self._seed, self._rank = seed, 0
        self._epoch = torch.tensor(-1).share_memory_()
        self._reads = torch.zeros(items, dtype=torch.int32).share_memory_()
        self._successors = torch.full((items,), -1).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise InputError(f"An epoch is 0 or more, not {epoch}.")
        self._epoch.fill_(epoch)

    def set_order(self, indices: Sequence[int]) -> None:
        """The order in which this rank will ask for items."""
        successors = self._successors.numpy()
        successors.fill(-1)
        successors[list(indices[:-1])] = indices[1:]

    def after(self, index: int, count: int) -> list[int]:
        """Up to `count` items that follow in that order. There are none if no order was set."""
        successors = self._successors.numpy()
        following: list[int] = []
        while len(following) < count and successors[index] >= 0:
            index = int(successors[index])
            following.append(index)
        return following

    def next_seed(self, index: int) -> Seed:
        """Of the item's next reading, which this does not count."""
        epoch = int(self._epoch)
        if epoch >= 0:
            return Seed(self._seed, epoch, index)
        return Seed(self._seed, int(self._reads[index]), index, rank_of()[0] or self._rank)

    def generator(self, index: int) -> np.random.Generator:
        seed = self.next_seed(index)
        if seed.rank is not None:
            self._reads.numpy()[index] = seed.epoch + 1
        return seed.generator()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank": rank_of()[0]}  # a spawned worker is in no process group

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for shared in (self._epoch, self._reads, self._successors):  # a copy made by plain pickling is no longer
            shared.share_memory_()


class EpochSampler(DistributedSampler[int]):
    """An order that depends only on the seed and the epoch, and that gives no item to two ranks.

    Each pass is the next epoch. With `shuffle`, all ranks get equally many items, so up to `ranks - 1` sit out each
    epoch. Without it every item comes once, as evaluation needs. `rank` and `ranks` default to those of
    `torch.distributed` at the time of the pass. Trainers know a `DistributedSampler`, and do not shard it again.
    """

    def __init__(
        self, dataset: Sized, *, shuffle: bool = True, seed: int = 0, rank: int | None = None, ranks: int | None = None
    ) -> None:
        self._items, self.shuffle, self.seed, self._given = dataset, shuffle, seed, (rank, ranks)
        self.epoch, self._done, self._begun = 0, 0, False
        len(self)

    def set_epoch(self, epoch: int, done: int = 0) -> None:
        """Sets the datasets' epoch too. To resume, `done` is how many items this rank has had of that epoch."""
        if epoch < 0 or not 0 <= done <= len(self._places()):
            raise InputError(f"Cannot start epoch {epoch} after {done} items: this rank has {len(self._places())}.")
        self.epoch, self._done, self._begun = epoch, done, False
        _pass_on(self._items, epoch)

    def __iter__(self) -> Iterator[int]:
        self.set_epoch(*((self.epoch + 1, 0) if self._begun else (self.epoch, self._done)))
        self._begun, count = True, len(self._items)
        order = np.random.default_rng([self.seed, self.epoch]).permutation(count) if self.shuffle else range(count)
        indices = [int(order[place]) for place in self._places()[self._done :]]
        _tell_order(self._items, indices)
        yield from indices
        self._done = 0

    def __len__(self) -> int:
        return len(self._places()) - self._done

    def _places(self) -> range:
        count, (rank, ranks) = len(self._items), rank_of(*self._given)
        if self.shuffle and count < ranks:
            raise InputError(f"{count} items cannot be shared among {ranks} ranks. Use fewer ranks.")
        return range(rank, count - count % ranks if self.shuffle else count, ranks)


def _pass_on(dataset: Any, epoch: int) -> None:
    """Through a `Subset` or a `ConcatDataset` too."""
    if hasattr(dataset, "set_epoch"):
        dataset.set_epoch(epoch)
    elif inner := getattr(dataset, "datasets", None) or ([dataset.dataset] if hasattr(dataset, "dataset") else None):
        for one in inner:
            _pass_on(one, epoch)


def _tell_order(dataset: Any, indices: list[int]) -> None:
    """So that a dataset on slow storage can read ahead. Through a `Subset` too."""
    if hasattr(dataset, "_draws"):
        dataset._draws.set_order(indices)
    elif isinstance(dataset, Subset):
        _tell_order(dataset.dataset, [dataset.indices[index] for index in indices])
