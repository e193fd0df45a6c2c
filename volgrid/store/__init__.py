"""Scans in Zarr, by key. Reading starts no thread and imports neither zarr nor numba; see docs/store-format.md."""

from volgrid.store.mapping import Store, create, open
from volgrid.store.scan import Scan
from volgrid.store.session import Session

__all__ = ["Scan", "Session", "Store", "create", "open"]
