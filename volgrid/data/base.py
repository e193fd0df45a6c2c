"""What every dataset has: items that depend only on the seed, their epoch and their index."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from volgrid.data.workers.batching import labelled
from volgrid.data.workers.epochs import Draws

Item = dict[str, Any]
Transform = Callable[[Item], Any]


class StoreDataset(Dataset[Any]):
    def __init__(self, count: int, skipped: list[str], seed: int, transform: Transform | None) -> None:
        self._count, self._skipped, self._draws, self.transform = count, skipped, Draws(seed, count), transform

    @property
    def skipped(self) -> list[str]:
        """The sessions that were left out."""
        return sorted(self._skipped)

    def set_epoch(self, epoch: int) -> None:
        """Give the items of this epoch until the next call, in persistent workers too.

        Without it, an item's epoch is the number of times that it has been read. That depends on the workers' timing if
        several read one item at once, or if a pass is cut short. So call this, or use `EpochSampler`, to repeat a run.
        """
        self._draws.set_epoch(epoch)

    def __len__(self) -> int:
        return self._count

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        raise NotImplementedError

    def _draw(self, index: int) -> tuple[int, np.random.Generator]:
        index = self._checked_index(index)
        return index, self._draws.generator(index)

    def _checked_index(self, index: int) -> int:
        index = operator.index(index)
        if not -self._count <= index < self._count:
            raise IndexError(f"Item {index} is outside a dataset of {self._count}.")
        return index % self._count

    def __getitem__(self, index: int) -> Any:
        index, rng = self._draw(index)
        item = self._item(index, rng)
        if self.transform is None:
            return labelled(item)
        seed = int(rng.integers(2**32))
        if seed_monai := getattr(self.transform, "set_random_state", None):
            seed_monai(seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return labelled(self.transform(item))
