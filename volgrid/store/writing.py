"""Changes a store. Each change is one swap of one zarr.json, so it is seen whole or not at all."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from volgrid.errors import DamageError, InputError
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, groups
from volgrid.store.groups import R
from volgrid.store.keys import checked_key
from volgrid.store.records import GridRecord, Kind, Origin, ScanRecord, StoreRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage
from volgrid.store.summaries import Scale, intensity_stats, mask_components

_SALT_FILE = "_volgrid/salt"


def create_store(storage: Storage) -> None:
    """Make the store, or bring it to this format; every writer starts here. A folder of other things is refused."""
    with suppress(DamageError):  # the root says only the format, so it is simply written again
        foreign = storage.get("zarr.json") is not None or set(storage.folders("")) - {"_volgrid", "lost+found"}
        if not groups.is_store(storage):
            if foreign and storage.get(groups.MARKER) is None:
                raise InputError(
                    f"{storage.url} holds other things and is not a volgrid store. Choose a new or empty folder."
                )
            storage.put(groups.MARKER, groups.encode(None))
    if storage.get("zarr.json") != (root := groups.encode(StoreRecord())):
        storage.put("zarr.json", root)
    catalog.prepare(storage)


def salt(storage: Storage, *, create: bool) -> bytes:
    """The secret behind hashed names: `VOLGRID_SALT`, or else one that is made for the store and kept in it."""
    if given := os.environ.get("VOLGRID_SALT"):
        return given.encode()
    fresh = os.urandom(32).hex().encode()
    return (storage.update(_SALT_FILE, lambda old: old or fresh) if create else storage.get(_SALT_FILE)) or fresh


def digest(stored: NDArray[Any], grid: Grid, scale: Scale, time_step_s: float | None = None, rgb: bool = False) -> str:
    """Of everything that gives contiguous voxels their meaning."""
    meaning = (stored.shape, stored.dtype.name, grid.to_dict(), *scale, time_step_s, rgb)
    hashed = hashlib.sha256(repr(meaning).encode())
    hashed.update(stored.data)
    return hashed.hexdigest()[:32]


def write_voxels(
    storage: Storage, key: str, stored: NDArray[Any], grid: Grid, kind: Kind, scale: Scale, origin: Origin
) -> Voxels:
    """Write an array into a scan's folder. `scale` is (slope, intercept)."""
    from volgrid.store.arrays import write_array

    stats = intensity_stats(stored, scale, origin.padding)
    components = mask_components(stored, scale) if kind == "mask" else []
    layout = write_array(storage, checked_key(key, storage.url), stored, groups.axis_names(stored.shape, origin.rgb))
    return Voxels(layout, GridRecord.of(grid), stats, components)


def swap(storage: Storage, name: str, record_type: type[R], change: Callable[[R | None], R | None]) -> R | None:
    """Replace a group's record by `change(the latest one)`, and return that. None stands for no record.

    A copy is written first, and stands in for the record if that is ever damaged. With both damaged, it is None too.
    """
    result = None

    def swapped(content: bytes | None) -> bytes | None:
        nonlocal result
        try:
            old = None if content is None else groups.decode(content, record_type, f"{storage.url}/{name}")
        except DamageError:
            old = groups.read_copy(storage, name, record_type)
        if (result := change(old)) is None:
            storage.delete(groups.copy_file(name))
            return None
        if storage.get(groups.copy_file(name)) != (new := groups.encode(result)):
            storage.put(groups.copy_file(name), new)
        return new

    storage.update(groups.group_file(name), swapped)
    return result


def commit(storage: Storage, key: str, change: Callable[[ScanRecord | None], ScanRecord]) -> ScanRecord:
    """Swap a scan's record, after making the groups above it."""
    session = checked_key(key, storage.url).rpartition("/")[0]
    if not groups.exists(storage, session):
        update_subject(storage, key.partition("/")[0], lambda record: record)
        storage.put(groups.group_file(session), groups.encode(None))
    record = swap(storage, key, ScanRecord, change)
    assert record is not None
    return record


def amend(storage: Storage, scan_key: str, digest: str, change: Callable[[ScanRecord], ScanRecord]) -> None:
    """Commit something that was worked out from the voxels with that digest, if they are still the scan's."""

    def checked(old: ScanRecord | None) -> ScanRecord:
        if old is None or old.origin.digest != digest:
            raise InputError(f"{scan_key} was replaced or removed by another writer in the meantime. Run this again.")
        return change(old)

    commit(storage, scan_key, checked)


def update_subject(storage: Storage, subject: str, change: Callable[[SubjectRecord], SubjectRecord]) -> SubjectRecord:
    def changed(old: SubjectRecord | None) -> SubjectRecord:
        if old is None and groups.exists(storage, subject):
            groups.read(storage, subject, SubjectRecord)  # raises, unless another writer has just made it
        return change(old or SubjectRecord())

    record = swap(storage, subject, SubjectRecord, changed)
    assert record is not None
    return record
