"""A dataset of 3D patches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch

from volgrid.data import placing
from volgrid.data.base import Item, StoreDataset, StoreLike, Transform
from volgrid.data.batching import Row
from volgrid.data.blocks import Region, read_item
from volgrid.data.buffers import new_batch
from volgrid.data.levels import Rules
from volgrid.data.packed import Packed
from volgrid.data.visits import Missing, Selection, Visit
from volgrid.errors import InputError


class PatchDataset(StoreDataset):
    """Patches of each session's aligned `sequences`, as dicts whose "image" is float32 (channel, slice, row, column).

    "uniform" `sampling` draws `patches` of each session in each epoch; "lesions" puts a `lesion_share` of those around
    a box, or a part of the mask; "grid" tiles each session. docs/training.md has the other keys and options.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        size: int | Sequence[int] = 96,
        *,
        sampling: Literal["uniform", "lesions", "grid"] = "uniform",
        patches: int = 8,
        lesion_share: float = 1.0,
        overlap: float = 0.25,
        flip: bool | Sequence[int] = False,
        subjects: Sequence[str] | None = None,
        mask: str | None = None,
        boxes: str | None = None,
        normalise: Rules = "z-score",
        missing: Missing = "error",
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(store, Selection(sequences, mask, boxes, missing, normalise), seed, transform, meta_tensor)
        if sampling not in ("uniform", "lesions", "grid"):
            raise InputError(f'sampling is "uniform", "lesions" or "grid", not {sampling!r}.')
        if not (isinstance(patches, int | np.integer) and patches >= 1):
            raise InputError(f"patches is how many to draw of each session, 1 or more; not {patches!r}.")
        if not (0 <= lesion_share <= 1 and 0 <= overlap < 1):
            raise InputError(f"lesion_share is 0 to 1, and overlap 0 to below 1; not {lesion_share} and {overlap}.")
        self._size, self._flips = placing.checked_size(size), placing.checked_flips(flip)
        self._tiled, self._overlap = sampling == "grid", overlap
        self._lesion_share = lesion_share if sampling == "lesions" else 0.0
        counts, lesions = [0], 0

        def counted() -> Iterator[Visit]:
            nonlocal lesions
            for visit in self._selection.visits(self._store, subjects):
                counts.append(math.prod(map(len, self._tiles(visit))) if self._tiled else patches)
                lesions += len(visit.lesions)
                yield visit

        self._visits, self._firsts = Packed(counted(), Visit), np.cumsum(counts)
        if self._lesion_share and not lesions:
            raise InputError("No session has a lesion to sample around. Name a mask=, or an annotated scan as boxes=.")

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a `DataLoader` calls. Unless something may change them, images are read straight into their batch."""
        if self._transform or self._meta_tensor or type(self).__getitem__ is not StoreDataset.__getitem__:
            return [self[index] for index in indices]
        channels = sum(self._selection.channels[name] for name in self._selection.sequences)
        images = new_batch((len(indices), channels, *self._size))
        return [Row(self._item(*self._draw(index), images[at]), images) for at, index in enumerate(indices)]

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        visit = self._visits[at := int(np.searchsorted(self._firsts, index, "right")) - 1]
        if self._tiled:
            tiles = self._tiles(visit)
            places = np.unravel_index(index - self._firsts[at], [len(starts) for starts in tiles])
            start = [starts[place] for starts, place in zip(tiles, places, strict=True)]
        else:
            lesions = visit.lesions if rng.random() < self._lesion_share else []
            start = placing.random_start(visit.grid.shape, self._size, lesions, rng)
        region = Region(start, self._size, placing.random_flips(self._flips, rng))
        return read_item(self._store._storage, self._selection, visit, region, into)

    def _tiles(self, visit: Visit) -> list[list[int]]:
        return placing.grid_starts(visit.grid.shape, self._size, self._overlap)
