"""A dataset of 3D patches."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from volgrid.data import placing
from volgrid.data.augment import Augment
from volgrid.data.base import Item, StoreLike, Transform
from volgrid.data.batching import Row
from volgrid.data.blocks import as_labels, narrowed
from volgrid.data.buffers import new_batch
from volgrid.data.deferred import Blocks, StoredBlock
from volgrid.data.grids import Spacing
from volgrid.data.items import Place, VoxelDataset
from volgrid.data.lesions import draw_lesion
from volgrid.data.levels import Rules
from volgrid.data.packed import Packed
from volgrid.data.selection import Missing, Selection, Where
from volgrid.data.visits import Visit
from volgrid.errors import InputError
from volgrid.geometry.warp import Warp, crop_matrix


class PatchDataset(VoxelDataset):
    """Patches of each session's `sequences`, as dicts whose "image" is float32 (channel, slice, row, column).

    "uniform" `sampling` draws `patches` of each session in each epoch; "lesions" puts a `lesion_share` of those around
    a box, or a part of the mask, and "classes" around each of the mask's labels equally often; "grid" tiles each
    session. docs/training.md has the other keys and options.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        size: int | Sequence[int] = 96,
        *,
        sampling: Literal["uniform", "lesions", "classes", "grid"] = "uniform",
        patches: int = 8,
        lesion_share: float = 1.0,
        overlap: float = 0.25,
        spacing: Spacing = None,
        orientation: str | None = None,
        augment: Augment | None = None,
        cache: int | str | None = None,
        flip: bool | Sequence[int] = False,
        subjects: Sequence[str] | None = None,
        where: Where = None,
        mask: str | None = None,
        boxes: str | None = None,
        normalise: Rules = "z-score",
        missing: Missing = "error",
        deferred: bool = False,
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        selection = Selection(sequences, mask, boxes, missing, normalise, where, spacing, orientation)
        selection.classes = sampling == "classes"
        super().__init__(store, selection, seed, transform, meta_tensor, flip, augment, cache)
        if sampling not in ("uniform", "lesions", "classes", "grid"):
            raise InputError(f'sampling is "uniform", "lesions", "classes" or "grid", not {sampling!r}.')
        if sampling == "classes" and not mask:
            raise InputError('sampling="classes" balances the labels of a mask. Name one as mask=.')
        if deferred and (transform or meta_tensor):
            raise InputError(
                "A deferred item has no image yet, so it takes no transform or meta_tensor. Leave them out."
            )
        if not (isinstance(patches, int | np.integer) and patches >= 1):
            raise InputError(f"patches is how many to draw of each session, 1 or more; not {patches!r}.")
        if not (0 <= lesion_share <= 1 and 0 <= overlap < 1):
            raise InputError(f"lesion_share is 0 to 1, and overlap 0 to below 1; not {lesion_share} and {overlap}.")
        self._size, self._deferred = placing.checked_size(size), deferred
        self._tiled, self._overlap = sampling == "grid", overlap
        self._lesion_share = lesion_share if sampling in ("lesions", "classes") else 0.0
        counts, lesions = [0], 0

        def counted() -> Iterator[Visit]:
            nonlocal lesions
            for visit in self._selection.visits(self._store, subjects):
                counts.append(math.prod(map(len, self._tiles(visit))) if self._tiled else patches)
                lesions += len(visit.lesions.rows)
                yield visit

        self._visits, self._firsts = Packed(counted(), Visit), np.cumsum(counts)
        if self._lesion_share and not lesions:
            raise InputError("No session has a lesion to sample around. Name a mask=, or an annotated scan as boxes=.")
        self._reserve_cache(self._visits)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a `DataLoader` calls. Unless something may change them, images are read straight into their batch."""
        changed = self._transform or self._meta_tensor or type(self).__getitem__ is not VoxelDataset.__getitem__
        if changed or self._deferred:
            return [self[index] for index in indices]
        images = new_batch((len(indices), self._channel_starts[-1], *self._size))
        return [Row(self._item(*self._draw(index), images[at]), images) for at, index in enumerate(indices)]

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        visit, lesion = self._visits[at := int(np.searchsorted(self._firsts, index, "right")) - 1], None
        if self._tiled:
            tiles = self._tiles(visit)
            places = np.unravel_index(index - self._firsts[at], [len(starts) for starts in tiles])
            start = [starts[place] for starts, place in zip(tiles, places, strict=True)]
        else:
            if rng.random() < self._lesion_share:
                lesion = draw_lesion(visit.lesions, self._selection.classes, self._reader, rng)
            start = placing.random_start(visit.grid.shape, self._size, lesion, rng)
        place = self._place(visit, start, self._size, rng, lesion)
        if self._deferred:
            return self._described(visit, place, None) | {"blocks": self._blocks(visit, place, rng)}
        return self._read(visit, place, rng, into)

    def _blocks(self, visit: Visit, place: Place, rng: np.random.Generator) -> Blocks:
        read = partial(self._reader.read, warp=place.warp, zeroed=True)
        images = [
            StoredBlock.of(*narrowed(read(source), source.levels)) if source else StoredBlock.absent(count)
            for source, count in zip(visit.images, np.diff(self._channel_starts).tolist(), strict=True)
        ]
        labels = visit.mask
        mask = StoredBlock.of(as_labels(read(labels), labels.levels), labels.levels) if labels else None
        mask_dtype = torch.uint8 if self._selection.mask_dtype is np.uint8 else torch.int32
        return Blocks(place.size, place.warp, images, mask, mask_dtype, self._steps(visit, place, rng))

    def _windows(self, visit: Visit, starts: Sequence[Sequence[int]]) -> torch.Tensor:
        """A batch of plain tiles."""
        images = new_batch((len(starts), self._channel_starts[-1], *self._size))
        shape = tuple(np.minimum(self._size, visit.grid.shape).tolist())
        for start, image in zip(starts, images.numpy(), strict=True):
            self._fill(visit, Warp(crop_matrix(start), shape), image)
        return images

    def _tiles(self, visit: Visit) -> list[list[int]]:
        return placing.grid_starts(visit.grid.shape, self._size, self._overlap)
