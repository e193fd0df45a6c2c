"""Sets the metadata of subjects, sessions and scans."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from volgrid.store import changes, commits, layout
from volgrid.store.fields import Value
from volgrid.store.keys import subject_of
from volgrid.store.metadata import merged
from volgrid.store.records import ScanRecord, SubjectRecord
from volgrid.store.storage import Storage

Fields = Mapping[str, Value | None]


def set_meta(storage: Storage, fields: Mapping[str, Fields], keys: Mapping[str, Sequence[str]]) -> list[str]:
    """Each name has `fields`, and the `keys` of its scans. A subject or a session keeps them for later scans too."""
    by_key: dict[str, dict[str, Value | None]] = {}
    commits.create_store(storage)
    names = sorted(fields, key=lambda name: name.count("/"))
    for name in names:
        for key in keys[name]:
            by_key.setdefault(key, {}).update(fields[name])
    with changes.changing(storage, [*by_key, *map(subject_of, names)]):
        for name in names:
            if name.count("/") < 2:
                subject, _, session = name.partition("/")
                commits.update_subject(storage, subject, partial(_for_later, session, fields[name]))
        for key, given in by_key.items():
            if (record := layout.read(storage, key, ScanRecord)) != _with_meta(given, record):
                commits.swap(storage, key, ScanRecord, partial(_with_meta, given))
    return sorted(by_key)


def _with_meta(fields: Fields, record: ScanRecord | None) -> ScanRecord | None:
    return record and replace(record, meta=merged(record.meta, fields))


def _for_later(session: str, fields: Fields, record: SubjectRecord) -> SubjectRecord:
    """What is said of the whole subject replaces what its sessions had."""
    meta = {name: known if session else merged(known, dict.fromkeys(fields)) for name, known in record.meta.items()}
    return replace(record, meta=meta | {session: merged(meta.get(session, {}), fields)})
