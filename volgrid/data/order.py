"""The order of an epoch."""

from collections.abc import Iterator, Sized

import numpy as np
from torch import distributed
from torch.utils.data import Sampler

from volgrid.errors import InputError


class EpochSampler(Sampler[int]):
    """An order that depends only on the seed and the epoch, and that gives no item to two ranks.

    With `shuffle`, all ranks get equally many items, so up to `ranks - 1` sit out each epoch. Without it every item
    comes once, as evaluation needs. `rank` and `ranks` default to those of `torch.distributed`.
    """

    def __init__(
        self, dataset: Sized, *, shuffle: bool = True, seed: int = 0, rank: int | None = None, ranks: int | None = None
    ) -> None:
        running = distributed.is_available() and distributed.is_initialized()
        self._rank = rank if rank is not None else distributed.get_rank() if running else 0
        self._ranks = ranks if ranks is not None else distributed.get_world_size() if running else 1
        if not 0 <= self._rank < self._ranks:
            raise InputError(f"Rank {self._rank} is not one of {self._ranks} ranks. Ranks count from 0.")
        if shuffle and len(dataset) < self._ranks:
            raise InputError(f"{len(dataset)} items cannot be shared among {self._ranks} ranks. Use fewer ranks.")
        self._dataset, self._shuffle, self._seed = dataset, shuffle, seed
        self._epoch = self._done = 0

    def set_epoch(self, epoch: int, done: int = 0) -> None:
        """Sets the dataset's epoch too. To resume, `done` is how many items this rank has had of that epoch."""
        if epoch < 0 or not 0 <= done <= len(self._places):
            raise InputError(f"Cannot start epoch {epoch} after {done} items: this rank has {len(self._places)}.")
        self._epoch, self._done = epoch, done
        if set_epoch := getattr(self._dataset, "set_epoch", None):
            set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        places = self._places[self._done :]
        if not self._shuffle:
            return iter(places)
        order = np.random.default_rng([self._seed, self._epoch]).permutation(len(self._dataset))
        return (int(order[place]) for place in places)

    def __len__(self) -> int:
        return len(self._places) - self._done

    @property
    def _places(self) -> range:
        count = len(self._dataset)
        return range(self._rank, count - count % self._ranks if self._shuffle else count, self._ranks)
