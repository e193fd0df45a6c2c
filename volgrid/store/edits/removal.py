"""Removes and renames scans.

Each key is noted as leaving until its last voxel is gone, so that running an interrupted change again finishes it.
A renamed scan is committed under its new key before it goes from the old one.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from volgrid.errors import DamageError, InputError
from volgrid.store import catalog, changes, commits, layout
from volgrid.store.edits.links import FROM_MASK, Moves, links, relink, relinked
from volgrid.store.keys import checked_key, subject_of
from volgrid.store.records import ScanRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage

_LEAVING = "_volgrid/leaving"


def leaving(storage: Storage) -> dict[str, str | None]:
    """The keys whose removal or renaming has not ended, with the new key of each."""
    contents = (storage.get(f"{_LEAVING}/{name}") for name in storage.files(_LEAVING) if not name.startswith("."))
    return dict(filter(None, map(_entry, contents)))


def finish(storage: Storage, key: str) -> None:
    storage.delete(_note_file(key))


def traces(storage: Storage, subject: str) -> list[str]:
    """A subject's keys that have a scan, voxels without one, or an unfinished removal."""
    folders = catalog.scan_folders(storage, [subject])
    keys = {key for key in folders if layout.exists(storage, key) or commits.stored_arrays(storage, key)}
    return sorted(keys | {key for key in leaving(storage) if subject_of(key) == subject})


def remove(storage: Storage, keys: Iterable[str], *, force: bool) -> list[str]:
    """Returns a note on each scan that depended on them. Without `force`, none may be drawn on or registered to one."""
    gone = dict.fromkeys(keys)
    depending = [
        (relation, f"{key} is {relation} {target}")
        for key, record in catalog.subject_records(storage, map(subject_of, gone)).items()
        for relation, target in links(record)
        if target in gone and key not in gone
    ]
    if not force and (needed := [link for relation, link in depending if relation != FROM_MASK]):
        raise InputError(
            f"Nothing was removed: {'; '.join(needed)}. Remove those too, or use --force (force=True) to keep them "
            "without it."
        )
    commits.create_store(storage)
    for key, new_key in leaving(storage).items():
        if key in gone and new_key:  # an interrupted rename may have copied its voxels there
            commits.sweep_scan(storage, new_key, 0)
    for key in gone:
        storage.put(_note_file(key), msgspec.json.encode([key, None]))
    with changes.changing(storage, gone):
        _leave(storage, gone, dict.fromkeys(gone))
    _end(storage, gone)
    return [f"{link}, which was removed." for _, link in depending]


def rename(storage: Storage, name: str, new_name: str, keys: Iterable[str]) -> list[str]:
    """Moves the scans `keys` under `name`. Returns a note on each link that could not follow."""
    if name.count("/") != new_name.count("/") or name == new_name:
        raise InputError(f"{name} cannot become {new_name!r}. Give another name with as many parts.")
    moves = {key: checked_key(new_name + key[len(name) :], storage.url) for key in keys}
    return move(storage, moves, whole_subject="/" not in name)


def move(storage: Storage, moves: Mapping[str, str], *, whole_subject: bool = False) -> list[str]:
    """Gives scans of one subject free keys, which are all of one subject too."""
    subject, new_subject = map(subject_of, next(iter(moves.items())))
    resumed = {key for key, new_key in leaving(storage).items() if moves.get(key) == new_key}
    _waiting(storage, moves, resumed)
    commits.create_store(storage)
    claimed = list[str]()
    try:
        for key, new_key in moves.items():
            storage.update(_note_file(key), partial(_claim, storage, key, new_key))
            claimed.append(key)
        records, waiting = _waiting(storage, moves, resumed)  # they may have gone before they were claimed
        together = subject == new_subject or (whole_subject and _only_copies(storage, new_subject, moves))
        notes = [] if together or not waiting else _lost_links(storage, moves)
        with changes.changing(storage, [*moves, *moves.values()]):
            for key in waiting:
                commits.retried(partial(_copy, storage, key, records[key], moves, together))
            _move_subject(storage, subject, new_subject, moves, together, whole_subject)
            changed = _leave(storage, moves if subject == new_subject else dict.fromkeys(moves), records)
        for key in moves.keys() - records.keys():
            commits.sweep_scan(storage, key, 0)
    except InputError:
        for key in claimed if not any(layout.exists(storage, moves[key]) for key in claimed) else ():
            finish(storage, key)
        raise
    _end(storage, moves)
    if changed:
        raise InputError(
            f"{changed[0]} was changed by another writer while it was copied to {moves[changed[0]]}, so both are "
            "kept. Remove the one that you do not want."
        )
    return notes


def _note_file(key: str) -> str:
    return f"{_LEAVING}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def _entry(content: bytes | None) -> tuple[str, str | None] | None:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(content or b"", type=tuple[str, str | None])
    return None


def _claim(storage: Storage, key: str, new_key: str, content: bytes | None) -> bytes:
    """Only one rename of a scan may be under way, or each would leave a copy."""
    if (entry := _entry(content)) and entry[1] not in (None, new_key) and layout.exists(storage, key):
        raise InputError(
            f"{key} is being renamed to {entry[1]}. If that was interrupted, run it again to finish it, or run "
            "`volgrid check --repair`."
        )
    return msgspec.json.encode([key, new_key])


def _waiting(storage: Storage, moves: Mapping[str, str], resumed: set[str]) -> tuple[dict[str, ScanRecord], list[str]]:
    """The records of the scans to move, and the keys of those that have no copy yet."""
    records = {key: record for key in moves if (record := layout.read(storage, key, ScanRecord))}
    if not records and not any(layout.exists(storage, moves[key]) for key in resumed):
        raise InputError(f"{next(iter(moves))} has been renamed or removed. `volgrid ls` shows the keys.")
    present = {key: layout.read(storage, moves[key], ScanRecord) for key in records}
    return records, [key for key in records if not _is_copy(moves[key], present[key], records[key])]


def _leave(storage: Storage, moves: Moves, expected: Mapping[str, ScanRecord | None]) -> list[str]:
    """Drops the scans, except those that no longer have the record `expected`, which are returned.

    Links are mended before, so that none leads nowhere after a crash, and again for those that were made meanwhile.
    """
    relink(storage, moves)
    changed = [key for key, record in expected.items() if not _drop(storage, key, record)]
    relink(storage, {key: new_key for key, new_key in moves.items() if not layout.exists(storage, key)})
    return changed


def _drop(storage: Storage, key: str, expected: ScanRecord | None) -> bool:
    """Whether the scan is gone, with every array that it ever had."""
    if commits.swap(storage, key, ScanRecord, lambda latest: latest if expected and latest != expected else None):
        return False
    commits.sweep_scan(storage, key, 0)
    return True


def _end(storage: Storage, keys: Iterable[str]) -> None:
    """A subject with no registered scan left may choose a new reference."""

    def released(subject: str, old: SubjectRecord) -> SubjectRecord:
        records = catalog.subject_records(storage, [subject]).values()
        used = any(record.registration for record in records)
        old = old if records else replace(old, meta={}, patient=None)  # the name may go to another patient
        return old if used else replace(old, reference=None)

    for subject in set(map(subject_of, keys)):
        commits.update_subject(storage, subject, partial(released, subject))
    for key in keys:
        finish(storage, key)


def _move_subject(
    storage: Storage, subject: str, new_subject: str, moves: Mapping[str, str], together: bool, whole: bool
) -> None:
    """The reference, and what is known of the patient, go with the scans."""
    old = layout.read(storage, subject, SubjectRecord) or SubjectRecord()
    if old.reference and together:
        moved = replace(old.reference, key=moves.get(old.reference.key, old.reference.key))
        commits.update_subject(storage, new_subject, lambda new: replace(new, reference=moved))
    if whole:
        commits.update_subject(
            storage,
            new_subject,
            lambda new: replace(new, meta=old.meta | new.meta, patient=new.patient or old.patient, moved_to=None),
        )
        commits.update_subject(storage, subject, lambda latest: replace(latest, moved_to=new_subject))


def _fingerprint(record: ScanRecord) -> str:
    return hashlib.sha256(layout.encode(record)).hexdigest()[:32]


def _is_copy(key: str, present: ScanRecord | None, source: ScanRecord) -> bool:
    """Whether an interrupted rename has got this far. Any other scan under the new key is in the way."""
    if present and present.origin.copy_of != _fingerprint(source):
        raise InputError(f"{key} exists already. Remove it first, or choose another key.")
    return present is not None


def _only_copies(storage: Storage, subject: str, moves: Mapping[str, str]) -> bool:
    return set(catalog.walk_keys(storage, [subject])) <= set(moves.values())


def _lost_links(storage: Storage, moves: Mapping[str, str]) -> list[str]:
    notes = []
    for key, record in catalog.subject_records(storage, map(subject_of, moves)).items():
        if record.mask_of and (key in moves) != (record.mask_of in moves):
            notes.append(f"{moves.get(key, key)} is no longer linked to its scan, which is of another subject now.")
        if key in moves and record.registration:
            notes.append(f"{moves[key]} is of another subject now, so it is not aligned until registered again.")
    return notes


def _copy(storage: Storage, key: str, source: ScanRecord, moves: Mapping[str, str], together: bool) -> None:
    """Unless the scan stays `together` with the rest of its subject, what relates it to them is dropped."""
    new_key, record = moves[key], source
    if not together:
        date = None if isinstance(record.date, int) else record.date
        record = replace(record, date=date, registration=None, aligned=None)
    left = {} if together else {target: None for _, target in links(record)}
    record = relinked(new_key, record, {**left, **moves})

    def copied(voxels: Voxels) -> Voxels:
        folder, path = f"{key}/{voxels.layout.path}", os.urandom(8).hex()
        try:
            for name in voxels.layout.files():
                storage.copy(f"{folder}/{name}", f"{new_key}/{path}/{name}")
            commits.renew(storage, new_key, path)
        except FileNotFoundError:
            raise DamageError(
                f"{storage.url}/{folder}/{name} is missing, so {key} was not renamed. Unless another writer has "
                "just removed it, run `volgrid check` on the store."
            ) from None
        return replace(voxels, layout=replace(voxels.layout, path=path))

    origin = replace(record.origin, copy_of=_fingerprint(source), renamed=True)
    aligned, coarse = (voxels and copied(voxels) for voxels in (record.aligned, record.coarse))
    record = replace(record, native=copied(record.native), aligned=aligned, coarse=coarse, origin=origin)

    def unless_taken(present: ScanRecord | None) -> ScanRecord:
        _is_copy(new_key, present, source)
        return record

    commits.commit(storage, new_key, unless_taken)
