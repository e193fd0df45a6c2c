"""What every dataset has: an epoch, and items that depend only on the seed, that epoch and their index."""

import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from volgrid.data import batching  # noqa: F401 - importing it teaches torch's default collation about boxes
from volgrid.data.selection import Selection
from volgrid.errors import InputError
from volgrid.store import Store, open

StoreLike = Store | str | os.PathLike[str]
Item = dict[str, Any]
Transform = Callable[[Item], Any]


class StoreDataset(Dataset[Any]):
    def __init__(
        self, store: StoreLike, selection: Selection, seed: int, transform: Transform | None, meta_tensor: bool = False
    ) -> None:
        if seed < 0:
            raise InputError(f"A seed is 0 or more, not {seed}.")
        self._store = store if isinstance(store, Store) else open(store)
        self._selection, self._seed, self._transform = selection, seed, transform
        self._meta_tensor = meta_tensor
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    @property
    def skipped(self) -> list[str]:
        """The sessions that were left out."""
        return sorted(self._selection.skipped)

    def set_epoch(self, epoch: int) -> None:
        """Draw other patches, flips and transforms from now on, in persistent workers too."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        raise NotImplementedError

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        raise NotImplementedError

    def _draw(self, index: int) -> tuple[int, np.random.Generator]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"Item {index} is outside a dataset of {len(self)}.")
        return index % len(self), np.random.default_rng([self._seed, int(self._epoch), index % len(self)])

    def __getitem__(self, index: int) -> Any:
        index, rng = self._draw(index)
        item = self._item(index, rng)
        if self._meta_tensor:
            from volgrid.data.meta_tensors import as_meta_tensors

            item = as_meta_tensors(item)
        if self._transform is None:
            return item
        seed = int(rng.integers(2**32))
        if seed_monai := getattr(self._transform, "set_random_state", None):
            seed_monai(seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._transform(item)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # a copy made by plain pickling has lost that
