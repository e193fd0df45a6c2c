"""Brings files into a store, and says which files it has already.

A caller looks a key up with `scan_to_replace`. If that scan `has_stamp`, `describe` is all that it needs. Otherwise
the caller reads the file and gives it to `write_file`. Both may be called from any thread or process.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from volgrid.errors import DamageError
from volgrid.store import catalog, changes, commits, layout
from volgrid.store.edits import from_file
from volgrid.store.file_scans import FileDescription as FileDescription
from volgrid.store.file_scans import FileScan as FileScan
from volgrid.store.file_scans import KeyChange as KeyChange
from volgrid.store.file_scans import ScanSource
from volgrid.store.held import HeldScan, unstored
from volgrid.store.mapping import Store, StoreLike
from volgrid.store.records import ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import storage_at


def destination(store: StoreLike) -> Store:
    """The store at a place where there may be none yet. Nothing is read or written."""
    return store if isinstance(store, Store) else Store(storage_at(store))


def exists(store: Store) -> bool:
    return layout.is_store(store._storage)


def prepare(store: Store) -> None:
    """Makes the store, or brings it to this format. A folder of other things is refused."""
    commits.create_store(store._storage)


@contextmanager
def announcing(store: Store, keys: Iterable[str]) -> Iterator[None]:
    """Surrounds the writing of many keys, which then share one announcement in the catalog."""
    try:
        with changes.changing(store._storage, keys):
            yield
    finally:
        store._forget_keys()


def source_of(scan: Scan) -> ScanSource:
    origin = scan._record.origin
    return ScanSource(origin.source, origin.path, origin.series, origin.spacing_given, origin.acquired)


def is_from(scan: Scan, source: str | None, path: str | None) -> bool:
    """Whether it came from the file with those hashes, which are as in `ScanSource`."""
    return scan._record.origin.is_from(source, path)


def renamed_sources(store: Store) -> dict[str, str]:
    """The key that a user has given to the scan of each of those sources."""
    return catalog.renamed_sources(store._storage)


def last_known_scan(store: Store, key: str) -> Scan | None:
    """The scan, from the copy of its record if that is damaged. Nothing is written."""
    return _scan(store, key, layout.read_or_copy(store._storage, key, ScanRecord))


def scan_to_replace(store: Store, key: str) -> tuple[Scan | None, list[str]]:
    """The scan, after mending a damaged record from its copy. Returns a note too, if that was lost as well."""
    try:
        return _scan(store, key, layout.read(store._storage, key, ScanRecord)), []
    except DamageError:
        record = commits.swap(store._storage, key, ScanRecord, lambda copy: copy)
    if record is None:
        return None, ["its record was damaged and had no copy, so any annotations must be ingested again"]
    return _scan(store, key, record), []


def has_stamp(scan: Scan, found: FileDescription) -> bool:
    """Whether the scan was made of the file as that is now, so that the file need not be read."""
    return from_file.has_stamp(scan._record, found)


def is_described(scan: Scan, found: FileDescription) -> bool:
    """Whether `describe` would change nothing."""
    return from_file.is_described(scan._storage, scan._record, found)


def describe(scan: Scan, found: FileDescription) -> None:
    """Gives a scan what is now known of it, and leaves its voxels alone."""
    from_file.describe(scan._storage, scan._record, found)


def write_file(
    store: Store, present: Scan | None, found: FileDescription, file: FileScan, *, force: bool
) -> tuple[KeyChange, list[str]]:
    """Stores the voxels, unless the `present` scan has them. Returns a note on each thing that it has lost."""
    old = None if present is None else present._record
    return from_file.write_file(store._storage, old, found, file, force=force)


def hold_file(found: FileDescription, file: FileScan) -> Scan:
    """A scan in memory and in no store, which answers as it would if it were stored."""
    origin = from_file.origin_of(found, file, digest="")  # a held scan works its digest out on request
    record = from_file.record_of(unstored(file.voxels, file.grid), origin, found, file)
    record = replace(record, units=found.units or file.units, modality=file.modality or found.modality)
    return HeldScan(found.key, record, file.voxels)


def _scan(store: Store, key: str, record: ScanRecord | None) -> Scan | None:
    return None if record is None else Scan(store._storage, key, record)
