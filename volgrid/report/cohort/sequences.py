"""A store's records as arrays, a sequence at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import DamageError
from volgrid.geometry.grid import axis_codes
from volgrid.report.cohort.rarity import commonest
from volgrid.store import Scan, Store, layout
from volgrid.store.keys import sequence_of
from volgrid.store.records import ScanRecord

Records = Mapping[str, ScanRecord]

_REQUESTS_AT_ONCE = 32


def read_records(store: Store, keys: Iterable[str]) -> tuple[dict[str, ScanRecord], dict[str, str]]:
    """The records by key, and the message of each that is damaged."""
    records, damaged = dict[str, ScanRecord | None](dict.fromkeys(keys)), dict[str, str]()

    def read(key: str) -> None:
        try:
            records[key] = layout.read(store._storage, key, ScanRecord)
        except DamageError as error:
            damaged[key] = str(error)

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        run: Any = pool.map if "://" in store.url else map
        list(run(read, list(records)))
    return {key: record for key, record in records.items() if record}, damaged


class Label(NamedTuple):
    """Its usual name, the rows of the masks that have it, and its volume in each. `ml` is NaN without a spacing."""

    name: str | None
    rows: list[int]
    voxels: NDArray[np.float64]
    ml: NDArray[np.float64]


class SequenceScans:
    """The images, or the masks, that have one sequence name. Arrays have a row for each, in the order of `keys`."""

    def __init__(self, store: Store, name: str, records: Records) -> None:
        self.name, self.keys, self.records = name, list(records), list(records.values())
        self.kind, self._storage = self.records[0].kind, store._storage

    @classmethod
    def all_of(cls, store: Store, records: Records) -> list["SequenceScans"]:
        """The commonest first."""
        members = defaultdict[tuple[str, str], dict[str, ScanRecord]](dict)
        for key, record in records.items():
            members[record.kind, sequence_of(key)][key] = record
        ordered = sorted(members, key=lambda group: (-len(members[group]), group))
        return [cls(store, name, members[kind, name]) for kind, name in ordered]

    def column(self, value: Callable[[ScanRecord], Any]) -> NDArray[Any]:
        return np.array(list(map(value, self.records)))

    @cached_property
    def scans(self) -> list[Scan]:
        return [Scan(self._storage, key, record) for key, record in zip(self.keys, self.records, strict=True)]

    @cached_property
    def shapes(self) -> NDArray[np.int64]:
        return self.column(lambda record: record.native.grid.shape)

    @cached_property
    def has_spacing(self) -> NDArray[np.bool_]:
        return self.column(lambda record: record.native.grid.has_spacing)

    @cached_property
    def spacings_mm(self) -> NDArray[np.float64]:
        """NaN for a scan without a spacing."""
        return np.where(self.has_spacing[:, None], np.linalg.norm(self._axes, axis=1), np.nan)

    @cached_property
    def voxels_ml(self) -> NDArray[np.float64]:
        """NaN for a scan without a spacing."""
        has_volume = self.column(
            lambda record: record.native.layout.shape[-3] > 1 or record.native.grid.build().has_volume
        )
        return np.where(has_volume & self.has_spacing, np.abs(np.linalg.det(self._axes)) / 1000, np.nan)

    @cached_property
    def orientations(self) -> list[str]:
        """With "none" for a scan without one."""
        codes = map(axis_codes, self._axes / np.linalg.norm(self._axes, axis=1, keepdims=True))
        return [
            code if record.native.grid.oriented else "none" for code, record in zip(codes, self.records, strict=True)
        ]

    @cached_property
    def intensities(self) -> NDArray[np.float64]:
        """The least value, the percentiles 0.5, 50 and 99.5, and the greatest value."""
        stats = [record.native.stats for record in self.records]
        return np.array([(one.min, *map(one.percentiles.get, (0.5, 50.0, 99.5)), one.max) for one in stats], np.float64)

    @cached_property
    def labels(self) -> dict[int, Label]:
        """Those of masks, by value."""
        rows, counts = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for row, record in enumerate(self.records):
            for label, count in record.native.label_counts.items():
                rows[label].append(row)
                counts[label].append(count)
        labels = {}
        for label, own in sorted(rows.items()):
            names = [name for row in own if (name := self.records[row].names.get(label))]
            voxels = np.array(counts[label], np.float64)
            labels[label] = Label(commonest(names), own, voxels, voxels * self.voxels_ml[own])
        return labels

    @cached_property
    def _axes(self) -> NDArray[np.float64]:
        return self.column(lambda record: record.native.grid.affine)[:, :3, :3]
