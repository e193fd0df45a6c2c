"""Scans in Zarr, by key. Reading starts no thread and imports neither zarr nor numba; see docs/store-format.md."""

from volgrid.store.findings import Finding, MaskLabel, SliceBoxes, VolumeBox
from volgrid.store.mapping import Store, create, open
from volgrid.store.mapping import StoreLike as StoreLike
from volgrid.store.placement import require_placed
from volgrid.store.scan import Scan
from volgrid.store.session import Session

__all__ = [
    "Finding",
    "MaskLabel",
    "Scan",
    "Session",
    "SliceBoxes",
    "Store",
    "VolumeBox",
    "create",
    "open",
    "require_placed",
]
