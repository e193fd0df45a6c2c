"""Changes a store. Each change is one swap of one zarr.json, so it is seen whole or not at all."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from volgrid.errors import DamageError, InputError
from volgrid.geometry.grid import Grid
from volgrid.store import groups
from volgrid.store.keys import checked_key
from volgrid.store.mapping import is_store
from volgrid.store.records import GridRecord, Kind, ScanRecord, StoreRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage
from volgrid.store.summaries import intensity_stats, mask_components
from volgrid.store.values import real_values

_SALT_FILE = "_volgrid/salt"


def create_store(storage: Storage) -> None:
    """Make the store unless it is there. A folder that holds anything else is refused."""
    if is_store(storage):
        return
    foreign = storage.get("zarr.json") is not None or set(storage.folders("")) - {"_volgrid", "lost+found"}
    if foreign and not is_store(storage):  # unless another writer has just made it
        raise InputError(f"{storage.url} holds other things and is not a volgrid store. Choose a new or empty folder.")
    storage.put("_volgrid/zarr.json", groups.encode(None))
    storage.put("zarr.json", groups.encode(StoreRecord()))


def salt(storage: Storage, *, create: bool) -> bytes:
    """The secret behind hashed names: `VOLGRID_SALT`, or else one that is made for the store and kept in it."""
    if given := os.environ.get("VOLGRID_SALT"):
        return given.encode()
    fresh = os.urandom(32).hex().encode()
    return storage.update(_SALT_FILE, lambda old: old or fresh) if create else storage.get(_SALT_FILE) or fresh


def write_voxels(
    storage: Storage, key: str, stored: NDArray[Any], grid: Grid, kind: Kind, scale: tuple[float, float], rgb: bool
) -> Voxels:
    """Write an array into a scan's folder. `scale` is (slope, intercept)."""
    from volgrid.store.arrays import write_array

    real = real_values(stored, *scale)
    stats, components = intensity_stats(real), mask_components(real) if kind == "mask" else []
    layout = write_array(storage, checked_key(key, storage.url), stored, groups.axis_names(stored.shape, rgb))
    return Voxels(layout, GridRecord.of(grid), stats, components)


def commit(storage: Storage, key: str, change: Callable[[ScanRecord | None], ScanRecord]) -> None:
    """Swap a scan's record for `change(the latest one)`, which is None if the scan is absent or its record damaged."""
    session = checked_key(key, storage.url).rpartition("/")[0]
    if storage.get(groups.group_file(session)) is None:
        update_subject(storage, key.partition("/")[0], lambda record: record)
        storage.put(groups.group_file(session), groups.encode(None))

    def swap(content: bytes | None) -> bytes:
        old = None
        with suppress(DamageError):
            old = None if content is None else groups.decode(content, ScanRecord, f"{storage.url}/{key}")
        return groups.encode(change(old))

    storage.update(groups.group_file(key), swap)


def amend(storage: Storage, scan_key: str, digest: str, change: Callable[[ScanRecord], ScanRecord]) -> None:
    """Commit something that was worked out from the voxels with that digest, if they are still the scan's."""

    def checked(old: ScanRecord | None) -> ScanRecord:
        if old is None or old.origin.digest != digest:
            raise InputError(f"{scan_key} was replaced by another ingest in the meantime. Run this one again.")
        return change(old)

    commit(storage, scan_key, checked)


def update_subject(storage: Storage, subject: str, change: Callable[[SubjectRecord], SubjectRecord]) -> SubjectRecord:
    def decoded(content: bytes | None) -> SubjectRecord:
        place = f"{storage.url}/{groups.group_file(subject)}"
        return SubjectRecord() if content is None else groups.decode(content, SubjectRecord, place)

    return decoded(storage.update(groups.group_file(subject), lambda content: groups.encode(change(decoded(content)))))
