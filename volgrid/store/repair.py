"""Mends records, links and the catalog. It changes nothing outside its scope."""

import time
from collections.abc import Iterator
from contextlib import suppress

from volgrid.errors import DamageError
from volgrid.store import catalog, commits, layout
from volgrid.store.check_scope import CheckScope
from volgrid.store.edits import removal
from volgrid.store.edits.links import Moves, links, relink
from volgrid.store.keys import session_of, subject_of
from volgrid.store.layout import R
from volgrid.store.records import Reference, ScanRecord, SubjectRecord
from volgrid.store.storage import Storage


def mend(storage: Storage, scope: CheckScope, grace_hours: float) -> tuple[list[str], int]:
    """Returns a warning on each thing that could not be recovered, and the number of files that were removed."""
    commits.create_store(storage)
    subjects = scope.subjects_in(storage)
    leaving = removal.leaving(storage)
    warnings = [warning for subject in subjects for warning in _mend_subject(storage, subject, scope)]
    removed = _end_removals(storage, leaving, scope)
    leaving = removal.leaving(storage)
    for subject in subjects:
        absent = [target for _, _, target in loose_links(storage, subject, leaving, scope)]
        relink(storage, dict.fromkeys(absent), only=scope)
    if scope.is_whole:
        catalog.rebuild(storage, time.time() - grace_hours * 3600)
        removed += commits.sweep_partials(storage, "_volgrid", grace_hours)
    else:
        catalog.renew(storage, subjects, scope)
    return warnings, removed


def loose_links(storage: Storage, subject: str, leaving: Moves, scope: CheckScope) -> Iterator[tuple[str, str, str]]:
    """(a key, its relation, the absent key that it leads to), except to keys that a rename is about to make."""
    records = catalog.subject_records(storage, [subject])
    for key in scope.among(records):
        for relation, target in links(records[key]):
            if target not in records and target not in leaving.values() and not layout.exists(storage, target):
                yield key, relation, target


def _end_removals(storage: Storage, leaving: Moves, scope: CheckScope) -> int:
    """Removes the voxels of scans that have gone. A rename that has made a copy is left for `mv` to finish."""
    begun = {subject_of(key) for key, new_key in leaving.items() if new_key and layout.exists(storage, new_key)}
    removed = 0
    for key in scope.among(leaving):
        new_key = leaving[key]
        is_there = layout.exists(storage, key)
        if is_there and new_key and subject_of(key) in begun:
            continue
        unused = new_key if is_there else key
        if unused:
            removed += commits.sweep_scan(storage, unused, 0)
        removal.finish(storage, key)
    return removed


def _restore(storage: Storage, name: str, record_type: type[R]) -> R | None:
    """The record, after mending it from its copy or its copy from it. Raises DamageError if neither is whole."""
    content = storage.get(layout.group_file(name))
    if content is None or content == storage.get(layout.copy_file(name)):
        return layout.read(storage, name, record_type)
    return commits.swap(storage, name, record_type, lambda old: old or layout.read(storage, name, record_type))


def _mend_subject(storage: Storage, subject: str, scope: CheckScope) -> list[str]:
    """Returns a warning if something could not be recovered. A scan beyond repair is left for `check` to name."""
    keys = catalog.walk_keys(storage, [subject])
    for key in scope.among(keys):
        with suppress(DamageError):
            _restore(storage, key, ScanRecord)
    for session in set(map(session_of, scope.among(keys))):
        file = layout.group_file(session)
        if storage.get(file) != layout.encode(None):
            storage.put(file, layout.encode(None))
    with suppress(DamageError):
        if _restore(storage, subject, SubjectRecord) or not keys:
            return []
    # The subject's own record is lost. What it said follows from all its scans, in the scope or not.
    scans = catalog.subject_records(storage, [subject])
    copy = layout.read_copy(storage, subject, SubjectRecord)
    commits.swap(storage, subject, SubjectRecord, lambda old: old or copy or SubjectRecord(_reference(scans)))
    if copy or not any(isinstance(record.date, int) for record in scans.values()):
        return []
    return [f"{subject}: the date of its day 0 was lost. Include its first visit when you next ingest its DICOM files."]


def _reference(scans: dict[str, ScanRecord]) -> Reference | None:
    """Every registered scan has the reference grid, and the reference is registered to itself."""
    fixed = {key: record.registration.fixed for key, record in scans.items() if record.registration}
    key = min(fixed, key=lambda key: fixed[key] != key, default=None)
    return None if key is None else Reference(key, (scans[key].aligned or scans[key].native).grid)
