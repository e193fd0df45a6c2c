"""Writes damaged groups again: a record from its copy, and the rest from what the scans say."""

from contextlib import suppress

from volgrid.errors import DamageError
from volgrid.store import catalog, groups, writing
from volgrid.store.groups import R
from volgrid.store.records import Reference, ScanRecord, SubjectRecord
from volgrid.store.storage import Storage


def restore(storage: Storage, name: str, record_type: type[R]) -> R | None:
    """The record, after mending it from its copy or its copy from it. Raises DamageError if neither is whole."""
    content = storage.get(groups.group_file(name))
    if content is None or content == storage.get(groups.copy_file(name)):
        return groups.read(storage, name, record_type)
    return writing.swap(storage, name, record_type, lambda old: old or groups.read(storage, name, record_type))


def repair_subject(storage: Storage, subject: str) -> list[str]:
    """Returns a warning if something could not be recovered. A scan beyond repair is left for `check` to name."""
    scans = {}
    for key in (keys := catalog.walk_keys(storage, [subject])):
        with suppress(DamageError):
            if record := restore(storage, key, ScanRecord):
                scans[key] = record
    for session in {key.rpartition("/")[0] for key in keys}:
        if storage.get(file := groups.group_file(session)) != groups.encode(None):
            storage.put(file, groups.encode(None))
    with suppress(DamageError):
        if restore(storage, subject, SubjectRecord) or not keys:
            return []
    copy = groups.read_copy(storage, subject, SubjectRecord)
    writing.swap(storage, subject, SubjectRecord, lambda old: old or copy or SubjectRecord(_reference(scans)))
    if copy or not any(isinstance(record.date, int) for record in scans.values()):
        return []
    return [f"{subject}: the date of its day 0 was lost. Include its first visit when you next ingest its DICOM files."]


def _reference(scans: dict[str, ScanRecord]) -> Reference | None:
    """Every registered scan has the reference grid, and the reference is registered to itself."""
    fixed = {key: record.registration.fixed for key, record in scans.items() if record.registration}
    key = min(fixed, key=lambda key: fixed[key] != key, default=None)
    return None if key is None else Reference(key, (scans[key].aligned or scans[key].native).grid)
