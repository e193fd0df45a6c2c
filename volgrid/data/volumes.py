"""Datasets of whole sessions, and of a subject's sessions over time."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import torch

from volgrid.data import placing
from volgrid.data.augment import Augment
from volgrid.data.base import Item, StoreLike, Transform
from volgrid.data.grids import Spacing
from volgrid.data.items import VoxelDataset
from volgrid.data.levels import Rules
from volgrid.data.packed import Packed
from volgrid.data.selection import Missing, Selection, Where
from volgrid.data.visits import Visit
from volgrid.errors import InputError
from volgrid.store.session import date_order


class VolumeDataset(VoxelDataset):
    """Each session whole, with the keys and options of `PatchDataset`. `collate` batches those of different shapes."""

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        *,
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
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        selection = Selection(sequences, mask, boxes, missing, normalise, where, spacing, orientation)
        super().__init__(store, selection, seed, transform, meta_tensor, flip, augment, cache)
        self._visits = Packed(_whole(selection, selection.visits(self._store, subjects)), Visit)
        self._reserve_cache(self._visits)

    def __len__(self) -> int:
        return len(self._visits)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        visit = self._visits[index]
        return self._read(visit, self._place(visit, (0, 0, 0), visit.grid.shape, rng), rng)


class SeriesDataset(VoxelDataset):
    """A subject's aligned sessions in date order: "image" is (visit, channel, slice, row, column).

    An item is all of a subject's sessions, or each run of `visits` in a row. With a `size` it is one random patch,
    at the same place in all of them. "days" count from its first visit, and are NaN where unknown.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        size: int | Sequence[int] | None = None,
        *,
        visits: int | None = None,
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
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        selection = Selection(sequences, mask, boxes, missing, normalise, where, spacing, orientation)
        super().__init__(store, selection, seed, transform, False, flip, augment, cache)
        if visits is not None and visits < 1:
            raise InputError(f"visits is 1 or more, or None for all of a subject's; not {visits}.")
        self._size = None if size is None else placing.checked_size(size)
        self._series = Packed(self._runs(subjects, visits), list[Visit])
        if not len(self._series):
            raise InputError(f"No subject has {visits} sessions with these sequences. Ask for fewer visits.")
        self._reserve_cache(chain.from_iterable(self._series))

    def __len__(self) -> int:
        return len(self._series)

    def _runs(self, subjects: Sequence[str] | None, length: int | None) -> Iterator[list[Visit]]:
        found = self._selection.visits(self._store, subjects)
        for _, group in groupby(found if self._size else _whole(self._selection, found), _subject):
            visits = list(group)
            if len(visits) < (count := length or len(visits)):
                self._selection.skipped += [visit.key for visit in visits]
                continue
            first = visits[0].grid.build()
            for visit in visits[1:]:
                if not first.matches(grid := visit.grid.build()):
                    raise InputError(
                        f"{visit.key} is not aligned with {visits[0].key}: {grid} against {first}, up to "
                        f"{first.offset_mm(grid):.3g} mm apart. Run `volgrid ingest --register` on the store."
                    )
            yield from (visits[at : at + count] for at in range(len(visits) - count + 1))

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        visits = self._series[index]
        size = self._size or visits[0].grid.shape
        start = placing.random_start(visits[0].grid.shape, size, None, rng)
        place = self._place(visits[0], start, size, rng)
        items = [self._read(visit, place, rng) for visit in visits]
        stacked = [name for name in ("image", "mask", "present") if name in items[0]]
        (first_kind, first_day), days = date_order(visits[0].date), [date_order(visit.date) for visit in visits]
        known = visits[0].date is not None
        return {
            **items[0],
            **{name: torch.stack([item[name] for item in items]) for name in stacked},
            "key": _subject(visits[0]),
            "sessions": [visit.key for visit in visits],
            "days": torch.tensor(
                [float(day - first_day) if known and kind == first_kind else math.nan for kind, day in days]
            ),
            "boxes": [item["boxes"] for item in items],
            "reviewed": torch.tensor([visit.reviewed for visit in visits]),
        }


def _subject(visit: Visit) -> str:
    return visit.key.partition("/")[0]


def _whole(selection: Selection, visits: Iterator[Visit]) -> Iterator[Visit]:
    """Refuses a spacing that makes a session too large to be one item."""
    for visit in visits:
        if selection.spacing and math.prod(visit.grid.shape) > placing.MAX_PATCH_VOXELS:
            raise InputError(
                f"At a spacing of {selection.spacing} mm, {visit.key} is {visit.grid.build()}, past the limit of "
                f"{placing.MAX_PATCH_VOXELS:,} voxels an item. Give a coarser spacing, or read patches."
            )
        yield visit
