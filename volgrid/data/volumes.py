"""Datasets of whole sessions, and of a subject's sessions over time."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from volgrid.data.augment.spatial import draw_place
from volgrid.data.base import Item
from volgrid.data.cases import Case
from volgrid.data.datasets import VoxelDataset
from volgrid.data.preparation import MAX_PATCH_VOXELS
from volgrid.data.samplers import RandomSampler, Spot
from volgrid.data.stores import StoreLike
from volgrid.errors import InputError
from volgrid.store.session import date_order


class VolumeDataset(VoxelDataset):
    """Each session whole, with the keys and options of `PatchDataset`. `collate` batches those of different shapes."""

    def _arranged(self, skipped: list[str]) -> int:
        _require_no_neighbours(self)
        return len(list(map(_whole, self.cases)))

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        case = self.cases[index]
        place = draw_place(self._augment, case, _whole(case), rng, may_mirror=self._may_mirror)
        return self._read(case, place, rng)


class SeriesDataset(VoxelDataset):
    """A subject's aligned sessions in date order: "image" is (visit, channel, slice, row, column).

    An item is all of a subject's sessions, or each run of `visits` in a row. With a `size` it is one random patch,
    at the same place in all of them. "days" count from its first visit, and are NaN where unknown.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: int | Sequence[int] | None = None,
        *,
        visits: int | None = None,
        **options: Any,
    ) -> None:
        if visits is not None and visits < 1:
            raise InputError(f"visits is 1 or more, or None for all of a subject's; not {visits}.")
        self._length, self._whole = visits, size is None
        super().__init__(store, sequences, size, **options)

    def _arranged(self, skipped: list[str]) -> int:
        _require_no_neighbours(self)
        runs = []
        for _, group in groupby(enumerate(self.cases), lambda numbered: _subject(numbered[1])):
            numbers, cases = zip(*group, strict=True)
            if len(cases) < (count := self._length or len(cases)):
                skipped += [case.key for case in cases]
                continue
            first = cases[0].grid.build()
            for case in cases:
                if not first.matches(grid := case.grid.build()):
                    raise InputError(
                        f"{case.key} is not aligned with {cases[0].key}: {grid} against {first}, up to "
                        f"{first.offset_mm(grid):.3g} mm apart. Run `volgrid ingest --register` on the store."
                    )
            if self._whole:
                _whole(cases[0])
            runs += [(number, number + count) for number in numbers[: len(cases) - count + 1]]
        if not runs:
            raise InputError(f"No subject has {self._length} sessions with these sequences. Ask for fewer visits.")
        self._runs = np.array(runs)
        return len(runs)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        cases = [self.cases[at] for at in range(*self._runs[index])]
        spot = (
            _whole(cases[0])
            if self._whole
            else RandomSampler().spot(cases[0], self.recipe.window, 0, self._reader, rng)
        )
        place = draw_place(self._augment, cases[0], spot, rng, may_mirror=self._may_mirror)
        items = [self._read(case, place, rng) for case in cases]
        stacked = [name for name in ("image", "mask", "present") if name in items[0]]
        (first_kind, first_day), days = date_order(cases[0].date), [date_order(case.date) for case in cases]
        known = cases[0].date is not None
        return {
            **items[0],
            **{name: torch.stack([item[name] for item in items]) for name in stacked},
            **{name: [item[name] for item in items] for name in ("boxes", *cases[0].fields)},
            "key": _subject(cases[0]),
            "sessions": [case.key for case in cases],
            "days": torch.tensor(
                [float(day - first_day) if known and kind == first_kind else math.nan for kind, day in days]
            ),
            "reviewed": torch.tensor([case.reviewed for case in cases]),
        }


def _require_no_neighbours(dataset: VoxelDataset) -> None:
    if dataset.recipe.neighbours:
        raise InputError("Only a PatchDataset gives neighbouring slices as channels. Pass neighbours=0.")


def _subject(case: Case) -> str:
    return case.key.partition("/")[0]


def _whole(case: Case) -> Spot:
    resampled = next(case.sources()).from_grid is not None
    if resampled and math.prod(case.grid.shape) > MAX_PATCH_VOXELS:
        raise InputError(
            f"{case.key} would be {case.grid.build()}, past the limit of {MAX_PATCH_VOXELS:,} voxels an item. Give a "
            "coarser spacing, or read patches."
        )
    return Spot((0, 0, 0), case.grid.shape)
