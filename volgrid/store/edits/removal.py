"""Removes and renames scans. A scan's record goes before its arrays, and a renamed one is copied before it goes."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from volgrid.errors import DamageError, InputError
from volgrid.store import catalog, commits, layout
from volgrid.store.arrays.writer import delete_array
from volgrid.store.commits import sweep_scan
from volgrid.store.keys import checked_key, subject_of
from volgrid.store.records import ScanRecord, SubjectRecord, Voxels
from volgrid.store.storage import Storage


def remove(storage: Storage, keys: Iterable[str], *, force: bool) -> list[str]:
    """Returns a note on each scan that depended on them. Without `force`, there may be none."""
    gone = dict.fromkeys(keys)
    links = [
        f"{key} is {relation} {target}"
        for key, record in _records(storage, gone).items()
        for relation, target in _links(record).items()
        if target in gone and key not in gone
    ]
    if links and not force:
        raise InputError(
            f"Nothing was removed: {'; '.join(links)}. Remove those too, or use --force (force=True) to keep them "
            "without it."
        )
    commits.create_store(storage)
    with catalog.changing(storage, gone):
        _relink(storage, gone)
        for key in gone:
            _drop(storage, key, None)
    _release_references(storage, gone)
    return [f"{link}, which was removed." for link in links]


def rename(storage: Storage, name: str, new_name: str, keys: Iterable[str]) -> list[str]:
    """Moves the scans `keys` under `name`. Returns a note on each link that could not follow."""
    if name.count("/") != new_name.count("/") or name == new_name:
        raise InputError(f"{name} cannot become {new_name!r}. Give another name with as many parts.")
    moves = {key: checked_key(new_name + key[len(name) :], storage.url) for key in keys}
    records = {key: record for key in moves if (record := layout.read(storage, key, ScanRecord))}
    waiting = [
        key for key in records if not _is_copy(moves[key], layout.read(storage, moves[key], ScanRecord), records[key])
    ]
    commits.create_store(storage)
    subject, new_subject = subject_of(name), subject_of(new_name)
    together = subject == new_subject or (name == subject and _only_copies(storage, new_subject, moves))
    notes = [] if together or not waiting else _lost_links(storage, moves)
    with catalog.changing(storage, [*moves, *moves.values()]):
        reference = (layout.read(storage, subject, SubjectRecord) or SubjectRecord()).reference
        for key in waiting:
            _copy(storage, key, records[key], moves, together)
        if reference and together:
            moved = replace(reference, key=moves.get(reference.key, reference.key))
            commits.update_subject(storage, new_subject, lambda old: replace(old, reference=moved))
        _relink(storage, moves if subject == new_subject else dict.fromkeys(moves))
        if changed := [key for key, record in records.items() if not _drop(storage, key, record)]:
            raise InputError(
                f"{changed[0]} was changed by another writer while it was copied to {moves[changed[0]]}, so both are "
                "kept. Remove the one that you do not want."
            )
    _release_references(storage, moves)
    return notes


def _records(storage: Storage, keys: Iterable[str]) -> dict[str, ScanRecord]:
    """The readable records of all the scans of those keys' subjects."""
    records = {}
    for key in catalog.scan_folders(storage, set(map(subject_of, keys))):
        with suppress(DamageError):
            if record := layout.read(storage, key, ScanRecord):
                records[key] = record
    return records


def _links(record: ScanRecord) -> dict[str, str]:
    links = {"drawn on": record.mask_of, "registered to": record.registration and record.registration.fixed}
    return {relation: key for relation, key in links.items() if isinstance(key, str)}


def _relinked(record: ScanRecord, moves: Mapping[str, str | None]) -> ScanRecord:
    """A transform starts from the reference grid, so it outlasts the scan that it was found with."""
    registration = record.registration
    if registration and (fixed := moves.get(registration.fixed)):
        registration = replace(registration, fixed=fixed)
    elif registration and registration.fixed in moves and registration.method == "follows":
        registration = replace(registration, method="given")
    return replace(record, mask_of=moves.get(record.mask_of or "", record.mask_of), registration=registration)


def _relink(storage: Storage, moves: Mapping[str, str | None]) -> None:
    for key, record in _records(storage, moves).items():
        if key not in moves and _relinked(record, moves) != record:
            commits.swap(storage, key, ScanRecord, lambda latest: latest and _relinked(latest, moves))


def _drop(storage: Storage, key: str, expected: ScanRecord | None) -> bool:
    """Whether the scan is gone. With `expected`, one that has another record stays."""
    dropped: list[ScanRecord | None] = []

    def change(latest: ScanRecord | None) -> ScanRecord | None:
        dropped[:] = [latest]
        return latest if expected and latest != expected else None

    if commits.swap(storage, key, ScanRecord, change):
        return False
    for voxels in dropped[0].arrays if dropped[0] else ():
        delete_array(storage, key, voxels.layout.path)
    sweep_scan(storage, key)
    return True


def _release_references(storage: Storage, keys: Iterable[str]) -> None:
    """A subject with no registered scan left may choose a new reference."""

    def released(subject: str, old: SubjectRecord) -> SubjectRecord:
        used = any(record.registration for record in _records(storage, [subject]).values())
        return old if used else replace(old, reference=None)

    for subject in set(map(subject_of, keys)):
        commits.update_subject(storage, subject, partial(released, subject))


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
    for key, record in _records(storage, moves).items():
        if record.mask_of and (key in moves) != (record.mask_of in moves):
            notes.append(f"{moves.get(key, key)} is no longer linked to its scan, which is of another subject now.")
        if key in moves and record.registration:
            notes.append(f"{moves[key]} is of another subject now, so it is not aligned until registered again.")
    return notes


def _copy(storage: Storage, key: str, source: ScanRecord, moves: Mapping[str, str], together: bool) -> None:
    """Unless the scan stays `together` with the rest of its subject, what relates it to them is dropped."""
    new_key, record = moves[key], _relinked(source, moves)
    if not together:
        mask_of = record.mask_of if source.mask_of in moves else None
        date = None if isinstance(record.date, int) else record.date
        record = replace(record, mask_of=mask_of, date=date, registration=None, aligned=None)

    def copied(voxels: Voxels) -> Voxels:
        folder, path = f"{key}/{voxels.layout.path}", os.urandom(8).hex()
        for name in voxels.layout.files():
            if (content := storage.get(f"{folder}/{name}")) is None:
                raise DamageError(
                    f"{storage.url}/{folder}/{name} is missing, so {key} was not renamed. Unless another writer has "
                    "just removed it, run `volgrid check` on the store."
                )
            storage.put(f"{new_key}/{path}/{name}", content)
        return replace(voxels, layout=replace(voxels.layout, path=path))

    origin = replace(record.origin, copy_of=_fingerprint(source))
    aligned, coarse = (voxels and copied(voxels) for voxels in (record.aligned, record.coarse))
    record = replace(record, native=copied(record.native), aligned=aligned, coarse=coarse, origin=origin)
    commits.commit(storage, new_key, lambda old: old if old and _is_copy(new_key, old, source) else record)
