"""Keys for DICOM scans that carry no name, patient id or date from their headers."""

import hmac
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from volgrid.formats.scans.dicom_series import Series, group_series
from volgrid.ingest.plan import Found, Report, make_key
from volgrid.store import groups, writing
from volgrid.store.records import SubjectRecord
from volgrid.store.storage import Storage


def name_series(paths: Sequence[Path], storage: Storage, report: Report, *, dry_run: bool) -> list[Found]:
    """`<hash of the patient>/day<offset>-<hash of the study>/<description>_<series number>`."""
    if not (all_series := group_series(paths, report.failed, report.notes)):
        return []
    if not dry_run:
        writing.create_store(storage)
    elif not groups.is_store(storage):
        report.notes.append("Unless VOLGRID_SALT is set, the hashes in DICOM keys will differ once the store is made.")
    salt, by_subject = writing.salt(storage, create=not dry_run), defaultdict[str, list[Series]](list)
    for series in all_series:
        by_subject[_hash(salt, _patient(series))[:12]].append(series)
    found = []
    for subject, members in by_subject.items():
        days = [series.date.toordinal() for series in members if series.date]
        first_day = _first_day(storage, subject, salt, min(days), dry_run) if days else 0
        for series in members:
            day = series.date.toordinal() - first_day if series.date else None
            study = _hash(salt, str(series.header.get("StudyInstanceUID")))[:6]
            key = make_key(subject, f"undated-{study}" if day is None else f"day{day}-{study}", _sequence(series, salt))
            found.append(Found(key, "dicom", series.paths, "DICOM", date=day))
    return found


def _hash(salt: bytes, text: str) -> str:
    return hmac.new(salt, text.encode(errors="replace"), "sha256").hexdigest()


def _patient(series: Series) -> str:
    """The birth date and the name tell apart patients whom an export gave one placeholder id, or none."""
    header = series.header
    names = ("PatientID", "IssuerOfPatientID", "PatientBirthDate") + (
        () if header.get("PatientID") else ("PatientName",)
    )
    known = [str(header.get(name) or "") for name in names]
    return "\n".join(known) if any(known) else str(header.get("StudyInstanceUID"))


def _first_day(storage: Storage, subject: str, salt: bytes, earliest: int, dry_run: bool) -> int:
    """Day 0 is fixed when a subject is first seen. It is kept under a mask that only the salt removes."""
    mask = int(_hash(salt, f"first day of {subject}")[:12], 16)

    def fixed(record: SubjectRecord) -> SubjectRecord:
        return record if record.masked_first_day is not None else replace(record, masked_first_day=earliest ^ mask)

    if dry_run:
        record = fixed(groups.read(storage, subject, SubjectRecord) or SubjectRecord())
    else:
        record = writing.update_subject(storage, subject, fixed)
    return (record.masked_first_day or 0) ^ mask


def _sequence(series: Series, salt: bytes) -> str:
    """The description is free text, so the patient's name, id and dates are taken out of it."""
    header = series.header
    description = str(header.get("SeriesDescription") or header.get("ProtocolName") or "")
    private = [str(header.get(name) or "") for name in ("PatientID", "PatientBirthDate", "StudyDate")]
    for word in (*private, *re.split(r"[\W_]+", str(header.get("PatientName") or ""))):
        if len(word) > 1:
            pattern = re.escape(word) if len(word) > 4 else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
            description = re.sub(pattern, "", description, flags=re.IGNORECASE)
    number = header.get("SeriesNumber")
    words = (
        description.strip(" ._-^") or header.get("Modality") or "series",
        _hash(salt, header.SeriesInstanceUID)[:6] if number is None else str(int(number)),
        series.variant,
    )
    return "_".join(filter(None, words))
