"""Changes a store. Each change is one swap of one zarr.json, so it is seen whole or not at all.

An array is written under a fresh path and never changed. Replacing the scan's `zarr.json` commits it, so a scan is
wholly old, new or absent. In a folder that is a synced rename under `flock`; on S3 it is a conditional write. A reader
that holds the old record goes on reading the old array.

Unused arrays are deleted later by a *sweep*, which two empty files in the array's folder control. A commit writes
`retired` into each array that it replaces, and an unused array is swept once its newest file is 24 hours old. A sweep
writes `doomed` before it reads the record for the last time, and a writer looks for its files and for that mark before
and after its commit. If the writer finds the mark, or its files gone, it writes the array again. So a commit that
succeeds always has its voxels.

The record's copy is written just before the record, and stands in for it if it is damaged. Removing a scan writes a
note in `_volgrid/leaving`, deletes the record, then every array in the scan's folder, and the note last. Renaming
writes such a note, which keeps a second rename out, commits hard links or copies of the arrays under the new key, and
then removes the old one.
"""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from numpy.typing import NDArray

from volgrid.disk import PARTIAL_SUFFIX
from volgrid.errors import DamageError, InputError
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, changes, layout, salts
from volgrid.store.fields import Kind, PlainGrid, Value
from volgrid.store.keys import checked_key
from volgrid.store.layout import R
from volgrid.store.likeness import likeness_of
from volgrid.store.records import Origin, ScanRecord, StoreRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage
from volgrid.store.storage.disk_cache import disk_cache
from volgrid.store.summaries import Scale, intensity_stats, label_counts, mask_components

GRACE_HOURS = 24.0
_ARRAY_FILE = re.compile(r"[0-9a-f]{16}/.*")
_RETIRED, _DOOMED = "retired", "doomed"  # empty files in an array's folder
_ATTEMPTS = 4

T = TypeVar("T")


class OvertakenError(InputError):
    """Another process changed a scan, or swept its new voxels away, between the first step of a change and the last."""


def retried(change: Callable[[], T]) -> T:
    """Makes a change again from its first step, if it is overtaken."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(OvertakenError):
            return change()
    return change()


def create_store(storage: Storage) -> None:
    """Make the store, or bring it to this format; every writer starts here. A folder of other things is refused."""
    disk_cache()  # a sweep needs it, so a wrong setting must be refused before anything changes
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
    salts.move_salt_out(storage)


def digest(stored: NDArray[Any], grid: Grid, scale: Scale, time_step_s: float | None = None, rgb: bool = False) -> str:
    """Of everything that gives contiguous voxels their meaning."""
    place = grid.to_dict()
    place.pop("has_spacing", None)  # so that a scan has one digest in every format of the store
    meaning = (stored.shape, stored.dtype.name, place, *scale, time_step_s, rgb)
    hashed = hashlib.sha256(repr(meaning).encode())
    hashed.update(stored.data)
    return hashed.hexdigest()[:32]


def write_voxels(
    storage: Storage, key: str, stored: NDArray[Any], grid: Grid, kind: Kind, scale: Scale, origin: Origin
) -> Voxels:
    """Write an array into a scan's folder. `scale` is (slope, intercept)."""
    from volgrid.store.arrays.writer import write_array

    stats = intensity_stats(stored, scale, origin.padding)
    components, counts = (mask_components(stored, scale), label_counts(stored, scale)) if kind == "mask" else ([], {})
    channels = stored if origin.fourth_axis == "channel" and kind == "image" else ()
    channel_stats = [intensity_stats(volume, scale, origin.padding) for volume in channels]
    likeness = likeness_of(stored, scale) if kind == "image" else None
    array = write_array(storage, checked_key(key, storage.url), stored, layout.axis_names(stored.shape, origin))
    return Voxels(array, PlainGrid.of(grid), stats, components, counts, channel_stats, likeness)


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

    with changes.changing(storage, [name]):
        storage.update(layout.group_file(name), swapped)
    return result


def commit(storage: Storage, key: str, change: Callable[[ScanRecord | None], ScanRecord]) -> ScanRecord:
    """Swap a scan's record, after making the groups above it. Raises OvertakenError if its new voxels are gone.

    They are looked for again after the swap, and a sweep dooms an array before it reads the record. So one of the two
    always sees the other, with no lock between them.
    """
    session, fresh = checked_key(key, storage.url).rpartition("/")[0], set[str]()
    if not layout.exists(storage, session):
        update_subject(storage, key.partition("/")[0], lambda record: record)
        storage.put(layout.group_file(session), layout.encode(None))

    def checked(old: ScanRecord | None) -> ScanRecord:
        new = change(old)
        fresh.update(_paths(new) - _paths(old))
        _require_arrays(storage, key, new, fresh)
        for path in _paths(old) - _paths(new):
            storage.put(f"{key}/{path}/{_RETIRED}", b"")  # its grace counts from now
        return new

    record = swap(storage, key, ScanRecord, checked)
    assert record is not None
    _require_arrays(storage, key, record, fresh)
    return record


def require_link(storage: Storage, key: str, target: str | None) -> None:
    """For a commit that points to another scan."""
    if target and not layout.exists(storage, target):
        raise InputError(
            f"{key} would be linked to {target}, which has been renamed or removed since it was looked up. Look it up "
            "again."
        )


def inherited_meta(storage: Storage, key: str) -> dict[str, Value]:
    """What a new scan starts with: the metadata of its subject and of its session."""
    subject, session, _ = key.split("/")
    record = layout.read_or_copy(storage, subject, SubjectRecord)
    return {**record.meta.get("", {}), **record.meta.get(session, {})} if record else {}


def renew(storage: Storage, key: str, path: str) -> None:
    """Starts the grace of a copied array, whose files may have kept the times of the original's."""
    if (metadata := storage.get(name := f"{key}/{path}/zarr.json")) is not None:
        storage.put(name, metadata)


def _paths(record: ScanRecord | None) -> set[str]:
    return {voxels.layout.path for voxels in record.arrays} if record else set()


def _require_arrays(storage: Storage, key: str, record: ScanRecord, paths: set[str]) -> None:
    for array in (voxels.layout for voxels in record.arrays if voxels.layout.path in paths):
        files = storage.files(f"{key}/{array.path}")
        if _DOOMED in files or not all(name in files for name in array.files()):
            raise OvertakenError(
                f"{key}: its new voxels were removed before they were committed, by `volgrid rm` or by `volgrid check "
                "--repair` with a short --grace-hours. Run this again once that has ended."
            )


def amend(storage: Storage, scan_key: str, digest: str, change: Callable[[ScanRecord], ScanRecord]) -> ScanRecord:
    """Commit something that was worked out from the voxels with that digest, if they are still the scan's."""

    def checked(old: ScanRecord | None) -> ScanRecord:
        if old is None or old.origin.digest != digest:
            raise InputError(f"{scan_key} was replaced or removed by another writer in the meantime. Run this again.")
        return change(old)

    return commit(storage, scan_key, checked)


def update_subject(storage: Storage, subject: str, change: Callable[[SubjectRecord], SubjectRecord]) -> SubjectRecord:
    def changed(old: SubjectRecord | None) -> SubjectRecord:
        if old is None and layout.exists(storage, subject):
            layout.read(storage, subject, SubjectRecord)  # raises, unless another writer has just made it
        return change(old or SubjectRecord())

    record = swap(storage, subject, SubjectRecord, changed)
    assert record is not None
    return record


def stored_arrays(storage: Storage, key: str) -> dict[str, dict[str, float]]:
    """The files of each array in a scan's folder, used or not, with the times that they were written."""
    arrays = defaultdict[str, dict[str, float]](dict)
    for name, when in storage.files(key).items():
        if _ARRAY_FILE.fullmatch(name):
            path, _, file = name.partition("/")
            arrays[path][file] = when
    return arrays


def sweep_scan(storage: Storage, key: str, grace_hours: float = GRACE_HOURS) -> int:
    """Removes the arrays that the scan's record does not point to, and says how many files they had.

    Each stays for `grace_hours` after it was written or replaced: a writer may be about to commit it, and a reader
    may still hold the scan that it belonged to.
    """
    arrays, limit = stored_arrays(storage, key), time.time() - grace_hours * 3600

    old = [path for path, files in arrays.items() if not grace_hours or max(files.values()) <= limit]
    return _sweep(storage, key, {path: arrays[path] for path in old})


@contextmanager
def tentative(storage: Storage, key: str, arrays: Iterable[Voxels | None]) -> Iterator[None]:
    """Surrounds the commit of new arrays, and removes them if it is refused."""
    try:
        yield
    except InputError:
        paths = {voxels.layout.path for voxels in arrays if voxels}
        _sweep(storage, key, {path: files for path, files in stored_arrays(storage, key).items() if path in paths})
        raise


def _sweep(storage: Storage, key: str, arrays: Mapping[str, Iterable[str]]) -> int:
    def unused(paths: Iterable[str]) -> set[str]:
        try:
            return (paths := set(paths)) and paths - _paths(layout.read(storage, key, ScanRecord))
        except DamageError:
            return set()

    doomed = unused(arrays)
    for path in doomed:
        storage.put(f"{key}/{path}/{_DOOMED}", b"")
    names = [f"{key}/{path}/{name}" for path in unused(doomed) for name in arrays[path] if name != _DOOMED]
    # Cached copies go first: once a file is gone, an interrupted sweep could no longer find its copy.
    if copies := disk_cache():
        for name in names:
            copies.discard(f"{storage.real_url}/{name}")
    for name in (*names, *(f"{key}/{path}/{_DOOMED}" for path in doomed)):
        storage.delete(name)
    return sum(not name.endswith(_RETIRED) for name in names)


def sweep_partials(storage: Storage, folder: str, grace_hours: float) -> int:
    """How many old files that a killed writer had begun were removed from anywhere below a folder."""
    limit = time.time() - grace_hours * 3600
    begun = [name for name, when in storage.files(folder).items() if name.endswith(PARTIAL_SUFFIX) and when <= limit]
    for name in begun:
        storage.delete(f"{folder}/{name}")
    return len(begun)
