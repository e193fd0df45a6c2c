"""A dataset of patches."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from volgrid.data.augment.spatial import ItemPlace, draw_place
from volgrid.data.base import Item
from volgrid.data.cases import Case
from volgrid.data.cohort import Visit
from volgrid.data.datasets import VoxelDataset
from volgrid.data.device import Blocks, StoredBlock
from volgrid.data.samplers import GridSampler, RandomSampler
from volgrid.data.stores import StoreLike
from volgrid.data.workers.batching import BatchRow, labelled
from volgrid.data.workers.buffers import new_batch
from volgrid.errors import InputError


class PatchDataset(VoxelDataset):
    """Patches of each session, as dicts whose "image" is float32 (channel, slice, row, column), or 2D as `size` is.

    "uniform" `sampling` draws `patches` of each session in each epoch; "lesions" puts a `lesion_share` of those around
    a box, or a part of the mask, and "classes" around each of the mask's labels equally often; "grid" tiles each
    session. docs/training.md has the other keys and options.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: int | Sequence[int] | None = None,
        *,
        sampling: Literal["uniform", "lesions", "classes", "grid"] | None = None,
        patches: int = 8,
        lesion_share: float | None = None,
        overlap: float = 0.25,
        deferred: bool = False,
        **options: Any,
    ) -> None:
        recipe = options.get("recipe")
        has_targets = options.get("mask") or (options.get("boxes") and getattr(recipe, "box_labels", None))
        fitted = getattr(recipe, "lesion_share", 0) if has_targets else 0
        if sampling is None and fitted and options.get("mask"):
            sampling = "classes"
        sampling = sampling or ("lesions" if lesion_share or fitted else "uniform")
        if sampling not in ("uniform", "lesions", "classes", "grid"):
            raise InputError(f'sampling is "uniform", "lesions", "classes" or "grid", not {sampling!r}.')
        if lesion_share and sampling in ("uniform", "grid"):
            raise InputError(f'sampling="{sampling}" places no patch on a lesion. Leave out that, or lesion_share.')
        if sampling == "classes" and not options.get("mask"):
            raise InputError('sampling="classes" balances the labels of a mask. Name one as mask=.')
        if deferred and (options.get("transform") or options.get("meta_tensor")):
            raise InputError("A deferred item has no image yet, so it takes no transform or meta_tensor.")
        share = 0 if sampling in ("uniform", "grid") else (fitted or 1) if lesion_share is None else lesion_share
        self._tiled, self._deferred = sampling == "grid", deferred
        self.tiles, self._random = GridSampler(overlap), RandomSampler(patches, share, sampling == "classes")
        super().__init__(store, sequences, size, **options)

    def sentences(self, session: str) -> list[str] | None:
        """What a model is asked to find in a session; None for a model that takes no sentence."""
        return None

    def _case(self, visit: Visit) -> Case:
        return Case.of(visit, self.recipe, self._selection, by_class=self._random.by_class)

    def _arranged(self, skipped: list[str]) -> int:
        self._sampler = self.tiles if self._tiled else self._random
        if self._random.share and not any(case.lesions.rows for case in self.cases):
            raise InputError("No session has a lesion to sample around. Name a mask=, or an annotated scan as boxes=.")
        self._firsts = np.cumsum([0, *(self._sampler.count(case, self.recipe.window) for case in self.cases)])
        return int(self._firsts[-1])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a `DataLoader` calls. Unless something may change them, images are read straight into their batch."""
        changed = self.transform or self._meta_tensor or type(self).__getitem__ is not VoxelDataset.__getitem__
        if changed or self._deferred:
            return [self[index] for index in indices]
        images = new_batch((len(indices), self.recipe.channels, *self.recipe.size))
        return [
            BatchRow(labelled(self._item(*self._draw(index), images[at])), images) for at, index in enumerate(indices)
        ]

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        at, number = self._located(index)
        return self._patch(self.cases[at], number, rng, into, may_mirror=self._may_mirror)[0]

    def _located(self, index: int) -> tuple[int, int]:
        """An item's case, and its number among that case's."""
        at = int(np.searchsorted(self._firsts, index, "right")) - 1
        return at, index - self._firsts[at]

    def _patch(
        self, case: Case, number: int, rng: np.random.Generator, into: torch.Tensor | None, *, may_mirror: bool
    ) -> tuple[Item, ItemPlace]:
        spot = self._sampler.spot(case, self.recipe.window, number, self._reader, rng)
        place = draw_place(self._augment, case, spot, rng, may_mirror=may_mirror)
        if self._deferred:
            return self._described(case, place, None) | {"blocks": self._blocks(case, place, rng)}, place
        shape = (self.recipe.channels, *self.recipe.size)
        return self._read(
            case, place, rng, torch.from_numpy(np.empty(shape, np.float32)) if into is None else into
        ), place

    def _blocks(self, case: Case, place: ItemPlace, rng: np.random.Generator) -> Blocks:
        if case.fault:
            raise InputError(case.fault)
        neighbours = self.recipe.neighbours
        warp = place.warp.with_neighbours(neighbours)
        *images, mask = (
            self._reader.block(source, warp, zeroed=True).ready().trimmed() if source else None
            for source in (*case.images, case.mask)
        )
        if mask:
            labels = mask.voxels.astype(self._mask_dtype)
            mask = mask._replace(voxels=self.recipe.labels.in_a_mirror(labels) if place.mirrored else labels)
        stored, steps = list(map(StoredBlock.of, images)), self._steps(case, place, rng)
        return Blocks(self.recipe.size, warp, stored, StoredBlock.of(mask) if mask else None, steps, neighbours)
