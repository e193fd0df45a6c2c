"""Datasets of whole sessions, and of a subject's sessions over time."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from volgrid.data import placing
from volgrid.data.base import Item, StoreDataset, StoreLike, Transform
from volgrid.data.blocks import Region, read_item
from volgrid.data.levels import Rules
from volgrid.data.packed import Packed
from volgrid.data.visits import Missing, Selection, Visit
from volgrid.errors import InputError
from volgrid.store.session import date_order


class VolumeDataset(StoreDataset):
    """Each session whole, with the keys and options of `PatchDataset`. `collate` batches those of different shapes."""

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        *,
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
        self._flips = placing.checked_flips(flip)
        self._visits = Packed(self._selection.visits(self._store, subjects), Visit)

    def __len__(self) -> int:
        return len(self._visits)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        visit = self._visits[index]
        region = Region((0, 0, 0), visit.grid.shape, placing.random_flips(self._flips, rng))
        return read_item(self._store._storage, self._selection, visit, region)


class SeriesDataset(StoreDataset):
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
        flip: bool | Sequence[int] = False,
        subjects: Sequence[str] | None = None,
        mask: str | None = None,
        boxes: str | None = None,
        normalise: Rules = "z-score",
        missing: Missing = "error",
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(store, Selection(sequences, mask, boxes, missing, normalise), seed, transform)
        if visits is not None and visits < 1:
            raise InputError(f"visits is 1 or more, or None for all of a subject's; not {visits}.")
        self._size, self._flips = None if size is None else placing.checked_size(size), placing.checked_flips(flip)
        self._series = Packed(self._runs(subjects, visits), list[Visit])
        if not len(self._series):
            raise InputError(f"No subject has {visits} sessions with these sequences. Ask for fewer visits.")

    def __len__(self) -> int:
        return len(self._series)

    def _runs(self, subjects: Sequence[str] | None, length: int | None) -> Iterator[list[Visit]]:
        for _, group in groupby(self._selection.visits(self._store, subjects), _subject):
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
        start = placing.random_start(visits[0].grid.shape, size, [], rng)
        region = Region(start, size, placing.random_flips(self._flips, rng))
        items = [read_item(self._store._storage, self._selection, visit, region) for visit in visits]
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
