"""A dataset of patches."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from volgrid.data import arguments
from volgrid.data.arguments import PatchKeywords
from volgrid.data.augment import Augment
from volgrid.data.augment.own_steps import require_picklable
from volgrid.data.augment.spatial import ItemPlace, draw_place
from volgrid.data.base import Item, Transform
from volgrid.data.cases import Case
from volgrid.data.cohort import Selection, Visit
from volgrid.data.datasets import VoxelDataset
from volgrid.data.device import Blocks, StoredBlock
from volgrid.data.preparation import Size
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import RandomSampler, SampledSession, Sampler, checked_count, checked_spot
from volgrid.data.workers.batching import BatchRow, labelled
from volgrid.data.workers.buffers import new_batch
from volgrid.data.workers.epochs import Seed
from volgrid.data.workers.read_ahead import ReadAhead, worker_count
from volgrid.errors import InputError
from volgrid.store import StoreLike


class PatchDataset(VoxelDataset):
    """Patches of each session, as dicts whose "image" is float32 (channel, slice, row, column), or 2D as `size` is.

    `recipe` says how scans become the input, `selection` which sessions and targets are read, `sampler` where patches
    lie, and `augment` how they are changed. `keywords` are the short form of those four. See docs/training.md.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: Size | None = None,
        *,
        recipe: Recipe | None = None,
        selection: Selection | None = None,
        sampler: Sampler | None = None,
        augment: Augment | None = None,
        deferred: bool = False,
        cache: int | str | None = None,
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **keywords: Unpack[PatchKeywords],
    ) -> None:
        arguments.refuse_unknown(self, keywords, PatchKeywords)
        parts = arguments.dataset_parts(sequences, size, recipe, selection, augment, keywords)
        if deferred and (transform or meta_tensor):
            raise InputError("A deferred item has no image yet, so it takes no transform or meta_tensor.")
        if deferred:
            require_picklable(parts.augment.steps)
        self._deferred = deferred
        self._ahead = ReadAhead[Seed]()
        self._sampler = arguments.patch_sampler(sampler, parts, keywords)
        self.tiles = arguments.prediction_tiles(self._sampler, keywords)
        super().__init__(store, parts, cache, meta_tensor, transform, seed)

    def sentences(self, session: str) -> list[str] | None:
        """What a model is asked to find in a session; None for a model that takes no sentence."""
        return None

    def _case(self, visit: Visit) -> Case:
        by_class = isinstance(self._sampler, RandomSampler) and self._sampler.by_class
        return Case.of(visit, self.recipe, self._selection, by_class=by_class)

    def _arranged(self, skipped: list[str]) -> int:
        needs_lesions = isinstance(self._sampler, RandomSampler) and self._sampler.lesion_share > 0
        if needs_lesions and not any(case.lesions.rows for case in self.cases):
            raise InputError("No session has a lesion to sample around. Name a mask=, or an annotated scan as boxes=.")
        counts = [checked_count(self._sampler, self._sampled(case)) for case in self.cases]
        if not any(counts):
            raise InputError(f"{type(self._sampler).__name__}.count gave 0 for every session, so there is no patch.")
        self._firsts = np.cumsum([0, *counts])
        return sum(counts)

    def _sampled(self, case: Case) -> SampledSession:
        return SampledSession(case, self.recipe.window, self._reader)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a `DataLoader` calls. Unless something may change them, images are read straight into their batch."""
        if self._reader.is_slow:
            self._read_ahead(indices)
        changed = self.transform or self._meta_tensor or type(self).__getitem__ is not VoxelDataset.__getitem__
        if changed or self._deferred:
            return [self[index] for index in indices]
        images = new_batch((len(indices), self.recipe.channels, *self.recipe.size))
        return [
            BatchRow(labelled(self._item(*self._draw(index), images[at])), images) for at, index in enumerate(indices)
        ]

    def _read_ahead(self, indices: Sequence[int]) -> None:
        """This batch, and this worker's next one if an `EpochSampler` has told the order."""
        batch = list(map(self._checked_index, indices))
        others = (worker_count() - 1) * len(batch)
        coming = self._draws.after(batch[-1], others + len(batch))[others:] if batch else []
        waiting = [index for index in batch + coming if not self._reader.is_at_hand(self._case_of(index))]
        self._ahead.hold(map(self._draws.next_seed, waiting), self._prefetch)

    def _prefetch(self, seed: Seed) -> object:
        """Draws the item's place as `_item` will."""
        case, place = self._drawn(seed.item, seed.generator())
        return self._reader.prefetch(case, place.warp.with_neighbours(self.recipe.neighbours))

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        return self._patch(*self._drawn(index, rng), rng, into)

    def _drawn(self, index: int, rng: np.random.Generator) -> tuple[Case, ItemPlace]:
        at, number = self._located(index)
        case = self.cases[at]
        return case, self._place(case, number, rng, may_mirror=self._may_mirror)

    def _case_of(self, index: int) -> Case:
        return self.cases[self._located(index)[0]]

    def _located(self, index: int) -> tuple[int, int]:
        """An item's case, and its number among that case's."""
        at = int(np.searchsorted(self._firsts, index, "right")) - 1
        return at, index - int(self._firsts[at])

    def _place(self, case: Case, number: int, rng: np.random.Generator, *, may_mirror: bool) -> ItemPlace:
        spot = checked_spot(self._sampler, self._sampled(case), number, rng)
        return draw_place(self._augment, case, spot, rng, may_mirror=may_mirror)

    def _patch(self, case: Case, place: ItemPlace, rng: np.random.Generator, into: torch.Tensor | None) -> Item:
        if self._deferred:
            return self._described(case, place, None) | {"blocks": self._blocks(case, place, rng)}
        if into is None:
            into = torch.from_numpy(np.empty((self.recipe.channels, *self.recipe.size), np.float32))
        return self._read(case, place, rng, into)

    def _blocks(self, case: Case, place: ItemPlace, rng: np.random.Generator) -> Blocks:
        if case.fault:
            raise InputError(case.fault)
        neighbours = self.recipe.neighbours
        warp = place.warp.with_neighbours(neighbours)
        downloads = self._reader.prefetch(case, warp)
        *images, mask = (
            self._reader.block(source, warp, zeroed=True).ready().trimmed() if source else None
            for source in (*case.images, case.mask)
        )
        del downloads
        if mask:
            labels: NDArray[Any] = mask.voxels.astype(self._mask_dtype)
            mask = mask._replace(voxels=self.recipe.labels.in_a_mirror(labels) if place.mirrored else labels)
        stored_images = list(map(StoredBlock.of, images))
        stored_mask = StoredBlock.of(mask) if mask else None
        return Blocks(self.recipe.size, warp, stored_images, stored_mask, self._steps(case, place, rng), neighbours)
