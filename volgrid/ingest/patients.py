"""A table about patients or their visits, which lists no files.

The subjects' column may be headed `subject`, `patient`, `patient_id`, `participant_id`, `case` or `id`. A row is about
one session if it has a `session` or a `visit`, or if its `study_id` is the name of one. A subject is found by its name,
also without `sub-`, in upper or lower case, or without leading zeros, and a DICOM subject by its PatientID.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from volgrid.errors import InputError
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.plan import Report, key_part
from volgrid.store import Store, patients
from volgrid.store.fields import Value
from volgrid.store.keys import salted, session_of, subject_of

_SUBJECT_HEADINGS = ("subject_id", "patient", "patient_id", "patientid", "participant_id", "case", "case_id", "id")
_ALIASES = {**dict.fromkeys(_SUBJECT_HEADINGS, "subject"), **dict.fromkeys(("session_id", "visit"), "session")}
_OF_MANIFESTS = ("sequence", "path", "file", "filename", "file_path", "filepath")


class PatientRow(NamedTuple):
    """`study` is taken for the `session` where the subject has one of that name, and is otherwise only a field."""

    place: str
    subject: str
    session: str | None
    fields: Mapping[str, Value | None]
    study: str | None


def read_patients(path: Path, columns: MetadataColumns) -> list[PatientRow] | None:
    """None if the table is a manifest, or is meant as one."""
    from volgrid.formats.tables import read_table

    if not path.is_file():
        return None
    table = read_table(path, ["subject"], _ALIASES)
    if any(map(table.has, _OF_MANIFESTS)):
        return None
    if not len(table):
        raise InputError(f"{path}: the table has no rows. Add one for each subject.")
    places = map(table.place, range(len(table)))
    fields = columns.read(table, ())
    sessions, studies = (table.text(name, optional=True) for name in ("session", "study_id"))
    return list(map(PatientRow, places, table.text("subject"), sessions, fields, studies))


def describe_from_table_beside(
    store: Store, path: Path, columns: MetadataColumns, report: Report, *, dry_run: bool
) -> None:
    """Nobody named this table, so it may be about something else. Then it is passed over, with a note."""
    try:
        rows = read_patients(path, columns)
        if rows is None:
            raise InputError(f"{path}: it lists files, and not patients.")
        describe_patients(store, path, rows, report, dry_run=dry_run)
    except InputError as error:
        report.notes.append(f"{error} This table was passed over.")


def describe_patients(store: Store, path: Path, rows: list[PatientRow], report: Report, *, dry_run: bool) -> None:
    """Gives each row's fields to the scans of its subject, or of its session. Nothing is stored if rows conflict."""
    keys = defaultdict[str, list[str]](list)
    for key in sorted({*store, *(found.key for found in report.found if dry_run)}):
        keys[subject_of(key)].append(key)
        keys[session_of(key)].append(key)
    subjects = _Subjects(store, [name for name in keys if "/" not in name])
    by_name: dict[str, PatientRow] = {}
    absent = []
    for row in rows:
        name = subjects.find(row)
        if name and row.session:
            sessions = [f"{name}/{spelling}" for spelling in _spellings(row.session, "ses-")]
            name = next((session for session in sessions if session in keys), None)
        elif row.study and f"{name}/{row.study}" in keys:
            name = f"{name}/{row.study}"
        if name is None:
            absent.append("/".join(filter(None, (row.subject, row.session))))
            continue
        first = by_name.setdefault(name, row)
        if first.fields != row.fields:
            raise InputError(
                f"{row.place}: {name} has other values at {first.place}. Keep one row, or add a session column."
            )
    if not by_name:
        raise InputError(
            f"{path}: none of its subjects, such as {rows[0].subject!r}, is in the store. Ingest the scans with it or "
            f"before it, and name the subjects as `volgrid ls` does.{subjects.salt_fault}"
        )
    if absent:
        report.notes.append(
            f"{path}: {len(absent):,} rows, such as {absent[0]}, have no scan in the store, and were passed over."
        )
    if without := sorted(subjects.names - set(map(subject_of, by_name))):
        report.notes.append(f"{path}: {len(without):,} subjects, such as {without[0]}, have no row.")
    if not dry_run:
        report.described += patients.set_fields(store, {name: row.fields for name, row in by_name.items()}, keys)


def patient_hash(salt: bytes, patient_id: str) -> str | None:
    """By which a table that has DICOM's PatientID finds the subject."""
    return salted(salt, f"patient {patient_id.strip()}")[:32] if patient_id.strip() else None


def _spellings(name: str, prefix: str) -> list[str]:
    return [name, key_part(name), prefix + name]


class _Subjects:
    """Finds a subject by its name, by its PatientID, or by its name in another case or without zeros."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        self.names = set(names)
        self.salt_fault = ""
        self._salt = b""
        try:
            self._salt = patients.patient_salt(store, create=False)
        except InputError as error:
            self.salt_fault = f" No PatientID can be looked up: {error}"
        self._alike = defaultdict[str | None, list[str]](list)
        for name in sorted(self.names):
            self._alike[_loose(name)].append(name)
            if patient := patients.patient_of(store, name):
                self._alike[patient].append(name)

    def find(self, row: PatientRow) -> str | None:
        if exact := [name for name in _spellings(row.subject, "sub-") if name in self.names]:
            return exact[0]
        found = self._alike.get(patient_hash(self._salt, row.subject)) or self._alike.get(_loose(row.subject), [])
        if len(found) > 1:
            raise InputError(
                f"{row.place}: {row.subject!r} could be {' or '.join(found[:3])}. Name it as `volgrid ls` does."
            )
        return found[0] if found else None


def _loose(name: str) -> str:
    return name.casefold().removeprefix("sub-").lstrip("0")
