"""Changes a store. Each change is one swap of one zarr.json, so it is seen whole or not at all."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from volgrid.errors import DamageError, InputError
from volgrid.files import PARTIAL_SUFFIX
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, layout
from volgrid.store.keys import checked_key
from volgrid.store.layout import R
from volgrid.store.records import GridRecord, Kind, Origin, ScanRecord, StoreRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage
from volgrid.store.summaries import Scale, intensity_stats, mask_components

_SALT_FILE = "_volgrid/salt"


def create_store(storage: Storage) -> None:
    """Make the store, or bring it to this format; every writer starts here. A folder of other things is refused."""
    with suppress(DamageError):  # the root says only the format, so it is simply written again
        foreign = storage.get("zarr.json") is not None or set(storage.folders("")) - {"_volgrid", "lost+found"}
        if not layout.is_store(storage):
            if foreign and storage.get(layout.MARKER) is None:
                raise InputError(
                    f"{storage.url} holds other things and is not a volgrid store. Choose a new or empty folder."
                )
            storage.put(layout.MARKER, layout.encode(None))
    if storage.get("zarr.json") != (root := layout.encode(StoreRecord())):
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
    from volgrid.store.arrays.writer import write_array

    stats = intensity_stats(stored, scale, origin.padding)
    components = mask_components(stored, scale) if kind == "mask" else []
    array = write_array(storage, checked_key(key, storage.url), stored, layout.axis_names(stored.shape, origin.rgb))
    return Voxels(array, GridRecord.of(grid), stats, components)


def swap(storage: Storage, name: str, record_type: type[R], change: Callable[[R | None], R | None]) -> R | None:
    """Replace a group's record by `change(the latest one)`, and return that. None stands for no record.

    A copy is written first, and stands in for the record if that is ever damaged. With both damaged, it is None too.
    """
    result = None

    def swapped(content: bytes | None) -> bytes | None:
        nonlocal result
        try:
            old = None if content is None else layout.decode(content, record_type, f"{storage.url}/{name}")
        except DamageError:
            old = layout.read_copy(storage, name, record_type)
        if (result := change(old)) is None:
            storage.delete(layout.copy_file(name))
            return None
        if storage.get(layout.copy_file(name)) != (new := layout.encode(result)):
            storage.put(layout.copy_file(name), new)
        return new

    storage.update(layout.group_file(name), swapped)
    return result


def commit(storage: Storage, key: str, change: Callable[[ScanRecord | None], ScanRecord]) -> ScanRecord:
    """Swap a scan's record, after making the groups above it."""
    session = checked_key(key, storage.url).rpartition("/")[0]
    if not layout.exists(storage, session):
        update_subject(storage, key.partition("/")[0], lambda record: record)
        storage.put(layout.group_file(session), layout.encode(None))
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
        if old is None and layout.exists(storage, subject):
            layout.read(storage, subject, SubjectRecord)  # raises, unless another writer has just made it
        return change(old or SubjectRecord())

    record = swap(storage, subject, SubjectRecord, changed)
    assert record is not None
    return record


GRACE_HOURS = 24.0
_LEFTOVER = re.compile(r"[0-9a-f]{16}/.*")


def sweep_scan(storage: Storage, key: str, grace_hours: float = GRACE_HOURS) -> int:
    """How many files were removed from a scan's folder.

    Nothing goes until the whole folder has been still for `grace_hours`: a writer may be about to commit an array, and
    a reader may still hold the scan that the last commit replaced.
    """
    files = storage.files(key)
    if max(files.values(), default=0) > time.time() - grace_hours * 3600:
        return 0
    try:
        record = layout.read(storage, key, ScanRecord)
    except DamageError:
        return 0
    used = {voxels.layout.path for voxels in record.arrays} if record else set()
    unused = [name for name in files if _LEFTOVER.fullmatch(name) and name.partition("/")[0] not in used]
    for name in unused:
        storage.delete(f"{key}/{name}")
    return len(unused)


def sweep_partials(storage: Storage, folder: str, grace_hours: float) -> int:
    """How many old files that a killed writer had begun were removed from anywhere below a folder."""
    limit = time.time() - grace_hours * 3600
    begun = [name for name, when in storage.files(folder).items() if name.endswith(PARTIAL_SUFFIX) and when <= limit]
    for name in begun:
        storage.delete(f"{folder}/{name}")
    return len(begun)
