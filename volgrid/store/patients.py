"""What a store knows of its patients: the salts that hide who they are, their day 0, and their metadata."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from volgrid.errors import DamageError
from volgrid.store import commits, layout, salts
from volgrid.store.edits.meta import set_meta
from volgrid.store.fields import Value
from volgrid.store.mapping import Store
from volgrid.store.records import SubjectRecord


def patient_salt(store: Store, *, create: bool) -> bytes:
    """The secret behind the store's hashed names. A store that has none yet gets one, if `create` allows it."""
    return salts.store_salt(store._storage, create=create)


def patient_salt_file(store: Store) -> Path | None:
    """Where this user keeps that secret, if in a file."""
    return salts.salt_file(store._storage)


def path_salt(store: Store, *, create: bool) -> bytes:
    """The secret behind the hashes of files' paths."""
    return salts.source_salt(store._storage, create=create)


def patient_of(store: Store, subject: str) -> str | None:
    """The hash of a DICOM subject's PatientID. It is None for any other subject, and for a damaged one."""
    with suppress(DamageError):
        if record := layout.read(store._storage, subject, SubjectRecord):
            return record.patient
    return None


def present_name(store: Store, subject: str, patient: str | None) -> str:
    """What the user has renamed a subject to, while that is still this `patient`. Otherwise its own name."""
    name = subject
    seen = set()
    with suppress(DamageError):
        while patient and name not in seen:
            record = layout.read(store._storage, name, SubjectRecord)
            if record is None:
                break
            if record.moved_to is None:
                return name if record.patient == patient else subject
            seen.add(name)
            name = record.moved_to
    return subject


def enrol(
    store: Store, subject: str, patient: str | None, masked_first_day: int | None, *, dry_run: bool
) -> int | None:
    """Records who a subject is, and its day 0 unless it has one. Returns the masked day 0 that it then has."""

    def enrolled(record: SubjectRecord) -> SubjectRecord:
        if record.masked_first_day is None:
            record = replace(record, masked_first_day=masked_first_day)
        return replace(record, patient=patient)

    if dry_run:
        record = enrolled(layout.read(store._storage, subject, SubjectRecord) or SubjectRecord())
    else:
        record = commits.update_subject(store._storage, subject, enrolled)
    return record.masked_first_day


def set_fields(
    store: Store, fields: Mapping[str, Mapping[str, Value | None]], keys: Mapping[str, Sequence[str]]
) -> list[str]:
    """As `Store.set_meta`, for a caller that has checked the `fields` of each name and knows the `keys` under it."""
    return set_meta(store._storage, fields, keys)
