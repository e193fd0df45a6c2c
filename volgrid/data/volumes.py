"""Datasets of whole sessions, and of a subject's sessions over time."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Unpack

import numpy as np
import torch

from volgrid.data import arguments
from volgrid.data.arguments import VolumeKeywords
from volgrid.data.augment import Augment
from volgrid.data.augment.spatial import draw_place
from volgrid.data.base import Item, Transform
from volgrid.data.cases import Case
from volgrid.data.cohort import Selection, Visit
from volgrid.data.datasets import VoxelDataset
from volgrid.data.preparation import MAX_PATCH_VOXELS, Size
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import RandomSampler, SampledSession, Spot
from volgrid.errors import InputError
from volgrid.store import StoreLike
from volgrid.store.fields import days_between
from volgrid.store.keys import subject_of


class VolumeDataset(VoxelDataset):
    """Each session whole, as in `PatchDataset` but for the sampler. `collate` batches those of different shapes."""

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: Size | None = None,
        *,
        recipe: Recipe | None = None,
        selection: Selection | None = None,
        augment: Augment | None = None,
        cache: int | str | None = None,
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **keywords: Unpack[VolumeKeywords],
    ) -> None:
        arguments.refuse_unknown(self, keywords, VolumeKeywords)
        parts = arguments.dataset_parts(sequences, size, recipe, selection, augment, keywords)
        super().__init__(store, parts, cache, meta_tensor, transform, seed)

    def _arranged(self, skipped: list[str]) -> int:
        _require_no_neighbours(self)
        for case in self.cases:
            _require_small_enough(case)
        return len(self.cases)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        case = self.cases[index]
        place = draw_place(self._augment, case, _whole(case), rng, may_mirror=self._may_mirror)
        return self._read(case, place, rng)


class SeriesDataset(VoxelDataset):
    """A subject's aligned sessions in date order: "image" is (visit, channel, slice, row, column).

    An item is all of a subject's sessions, or each run of `visits` in a row. With a `size` it is one random patch,
    at the same place in all of them. "days" count from its first visit, and are NaN where unknown.
    A `lesion_share` of the patches lie on a lesion of the last visit; with one, a recipe's size counts too.

    A mask that no first visit in the store has is one of change. The visits before it are kept, with "has_mask" false.
    """

    _is_series = True

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: Size | None = None,
        *,
        recipe: Recipe | None = None,
        selection: Selection | None = None,
        augment: Augment | None = None,
        visits: int | None = None,
        lesion_share: float = 0.0,
        cache: int | str | None = None,
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **keywords: Unpack[VolumeKeywords],
    ) -> None:
        arguments.refuse_unknown(self, keywords, VolumeKeywords)
        parts = arguments.dataset_parts(sequences, size, recipe, selection, augment, keywords)
        if visits is not None and visits < 1:
            raise InputError(f"visits is 1 or more, or None for all of a subject's; not {visits}.")
        self._length = visits
        self._is_whole = size is None and not (recipe and lesion_share)
        if lesion_share and self._is_whole:
            raise InputError("lesion_share places patches, and these items are whole. Give a size, or leave it out.")
        self._sampler = RandomSampler(lesion_share=lesion_share)
        self._baselines = set[str]()
        super().__init__(store, parts, cache, meta_tensor, transform, seed)

    def _case(self, visit: Visit) -> Case:
        targets = (self._selection.mask, self._selection.boxes)
        if any(name and name not in visit.scans for name in targets):
            self._baselines.add(visit.key)
        return super()._case(visit)

    def _arranged(self, skipped: list[str]) -> int:
        _require_no_neighbours(self)
        runs = []
        for _, group in groupby(enumerate(self.cases), lambda numbered: subject_of(numbered[1].key)):
            numbers, cases = zip(*group, strict=True)
            count = self._length or len(cases)
            if len(cases) < count:
                skipped += [case.key for case in cases]
                continue
            _require_aligned(cases)
            if self._is_whole:
                _require_small_enough(cases[0])
            for first, last in zip(numbers, cases[count - 1 :], strict=False):
                if last.key not in self._baselines:  # such a run would have nothing to teach
                    runs.append((first, first + count))
        if not runs:
            raise InputError(f"No subject has {self._length} sessions with these sequences. Ask for fewer visits.")
        self._runs = np.array(runs)
        return len(runs)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        cases = [self.cases[at] for at in range(*self._runs[index])]
        first, last = cases[0], cases[-1]
        if self._is_whole:
            spot = _whole(last)
        else:
            spot = self._sampler.place(SampledSession(last, self.recipe.window, self._reader), 0, rng)
        place = draw_place(self._augment, last, spot, rng, may_mirror=self._may_mirror)
        downloads = [self._reader.prefetch(case, place.warp) for case in cases]
        items = [self._read(case, place, rng) for case in cases]
        del downloads
        if last.mask:
            for item in items:
                item["has_mask"] = torch.tensor("mask" in item)
                item.setdefault("mask", torch.full_like(items[-1]["mask"], self.recipe.labels.ignore or 0))
        stacked = [name for name in ("image", "mask", "has_mask", "present") if name in items[0]]
        return {
            **items[0],
            **{name: torch.stack([item[name] for item in items]) for name in stacked},
            **{name: [item[name] for item in items] for name in ("boxes", *first.fields)},
            "key": subject_of(first.key),
            "sessions": [case.key for case in cases],
            "days": torch.tensor(_days_from_first(cases)),
            "reviewed": torch.tensor([case.reviewed for case in cases]),
        }


def _days_from_first(cases: Sequence[Case]) -> list[float]:
    """NaN for a visit whose date is unknown, or of another kind than the first's."""
    days = [days_between(cases[0].date, case.date) for case in cases]
    return [math.nan if day is None else float(day) for day in days]


def _require_aligned(cases: Sequence[Case]) -> None:
    first = cases[0].grid.build()
    for case in cases:
        grid = case.grid.build()
        if not first.matches(grid):
            raise InputError(
                f"{case.key} is not aligned with {cases[0].key}: {grid} against {first}, up to "
                f"{first.offset_mm(grid):.3g} mm apart. Run `volgrid ingest --register` on the store."
            )


def _require_no_neighbours(dataset: VoxelDataset) -> None:
    if dataset.recipe.neighbours:
        raise InputError("Only a PatchDataset gives neighbouring slices as channels. Pass neighbours=0.")


def _require_small_enough(case: Case) -> None:
    resampled = next(case.sources()).from_grid is not None
    if resampled and math.prod(case.grid.shape) > MAX_PATCH_VOXELS:
        raise InputError(
            f"{case.key} would be {case.grid.build()}, past the limit of {MAX_PATCH_VOXELS:,} voxels an item. Give a "
            "coarser spacing, or read patches."
        )


def _whole(case: Case) -> Spot:
    return Spot((0, 0, 0), case.grid.shape)
