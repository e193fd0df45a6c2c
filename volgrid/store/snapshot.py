"""What datasets, outlines and scores need of a store beyond its public names."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from volgrid.store import layout
from volgrid.store.mapping import Store
from volgrid.store.records import BoxSetRecord, Layout, ScanRecord, Voxels
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage


class Snapshot(msgspec.Struct, frozen=True, array_like=True):
    """A scan as plain data, as it was when it was looked up. `resampled` means its aligned copy."""

    key: str
    record: ScanRecord
    resampled: bool

    @classmethod
    def of(cls, scan: Scan) -> "Snapshot":
        return cls(scan.key, scan._record, scan._resampled)

    def scan_in(self, store: Store) -> Scan:
        return Scan(store._storage, self.key, self.record, resampled=self.resampled)


def storage_of(store: Store) -> Storage:
    """With a scan's key and `layout_of` it, all that `shards` needs to read its chunks."""
    return store._storage


def layout_of(scan: Scan) -> Layout:
    return scan._voxels.layout


def record_of(scan: Scan) -> ScanRecord:
    return scan._record


def box_set_record(scan: Scan, name: str) -> BoxSetRecord:
    return scan._record.box_sets[name]


def linked_masks(scan: Scan) -> list[tuple[Scan, list[int] | None]]:
    """The masks whose labels are findings of the scan, each with those labels or with None for all."""
    links = scan._record.annotations.masks if scan._record.annotations else {}
    records = {key: layout.read(scan._storage, key, ScanRecord) for key in links}
    return [(Scan(scan._storage, key, record), links[key]) for key, record in records.items() if record]


def coarse_level(scan: Scan) -> Voxels | None:
    return scan._record.coarse


def component_rows(mask: Scan) -> NDArray[np.float64]:
    """`mask.components` as (n, 8): the corners, the label's value even if it has a name, and the voxel count."""
    return np.array(mask._voxels.components, np.float64).reshape(-1, 8)
