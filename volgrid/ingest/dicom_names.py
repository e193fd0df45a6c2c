"""Keys for DICOM scans that carry no name, patient id or date from their headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as changed
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from volgrid.errors import DamageError
from volgrid.formats.scans.dicom_series import Series, group_series
from volgrid.ingest.archives import Scratch
from volgrid.ingest.patients import patient_hash
from volgrid.ingest.plan import FoundScan, Report, make_key
from volgrid.store import catalog, commits, layout, salts
from volgrid.store.records import ScanRecord, SubjectRecord
from volgrid.store.salts import salted
from volgrid.store.storage import Storage

Named = tuple[Series, FoundScan]


class DicomNames:
    def __init__(self, storage: Storage, report: Report, scratch: Scratch, *, dry_run: bool) -> None:
        self._storage, self._report, self._scratch, self._dry_run = storage, report, scratch, dry_run

    def name_all(self, paths: Sequence[Path]) -> list[FoundScan]:
        """`<hash of the patient>/day<offset>-<hash of the study>/<description>_<series number>`.

        Labels go in the session of their image, which may have been stored earlier.
        """
        images, labels = self._series(paths)
        by_subject, named = defaultdict[str, list[Series]](list), []
        for series in images:
            by_subject[salted(self._salt, _patient(series))[:12]].append(series)
        for subject, members in by_subject.items():
            days = [series.date.toordinal() for series in members if series.date]
            first_day = self._first_day(subject, members[0], min(days, default=None))
            subject = self._present_name(subject, members[0])
            for series in members:
                day = series.date.toordinal() - first_day if series.date else None
                study = salted(self._salt, str(series.header.get("StudyInstanceUID")))[:6]
                session = f"undated-{study}" if day is None else f"day{day}-{study}"
                key = make_key(subject, session, _sequence(series, self._salt))
                named.append((series, changed(self._found(key, series), date=day)))
        named = self._told_apart(named, ())
        masks = []
        for series in labels:
            if image := _drawn_on(series, named) or self._stored.get(self._series_hash(series) or ""):
                masks.append((series, self._mask(series, image)))
            else:
                (self._report.notes if images else self._report.failed).append(
                    f"{series.paths[0]}: not stored, since the images that its labels refer to are neither among the "
                    "files nor in the store. Ingest them with it, or give --key and --mask-of."
                )
        return [found for _, found in (*named, *self._told_apart(masks, named))]

    def name_one(self, paths: Sequence[Path], key: str) -> tuple[list[FoundScan], list[FoundScan]]:
        """The scans that could have a given key, and the labels that are drawn on them."""
        images, labels = self._series(paths)
        named = [(series, self._found(key, series)) for series in images or labels]
        masks = [(series, self._mask(series, key)) for series in labels if images and _drawn_on(series, named)]
        if images and len(masks) < len(labels):
            self._report.notes.append(f"{key}: labels beside it that refer to other images were passed over.")
        return [found for _, found in named], [found for _, found in self._told_apart(masks, named)]

    @cached_property
    def _salt(self) -> bytes:
        if not self._dry_run:
            commits.create_store(self._storage)
        is_new = salts.salt_file(self._storage) is None
        salt = salts.store_salt(self._storage, create=not self._dry_run)
        if is_new and (file := salts.salt_file(self._storage)):
            self._report.new_salt = file
        return salt

    @cached_property
    def _stored(self) -> dict[str, str]:
        """The store's keys by the hash of their series. Where a series gave several scans, the first is taken."""
        keys = dict[str, str]()
        for key in catalog.listed_keys(self._storage) if layout.is_store(self._storage) else ():
            with suppress(DamageError):
                if (
                    (record := layout.read(self._storage, key, ScanRecord))
                    and record.origin.series
                    and record.kind == "image"
                ):
                    keys.setdefault(record.origin.series, key)
        return keys

    def _series(self, paths: Sequence[Path]) -> tuple[list[Series], list[Series]]:
        """Images, and files of labels without their copies."""
        found = group_series(paths, self._report.failed, self._report.notes)
        labels = {
            (one.header.get("SOPInstanceUID"), one.paths[0].stat().st_size): one
            for one in found
            if one.format != "dicom"
        }
        return [one for one in found if one.format == "dicom"], list(labels.values())

    def _series_hash(self, series: Series) -> str | None:
        uids = [series.header.SeriesInstanceUID] if series.format == "dicom" else series.references("SeriesInstanceUID")
        return salted(self._salt, uids[0])[:32] if uids else None

    def _found(self, key: str, series: Series) -> FoundScan:
        modality = series.header.get("Modality") or None if series.format == "dicom" else None
        found = FoundScan(
            key, series.format, series.paths, "DICOM", modality=modality, series=self._series_hash(series)
        )
        path = None if series.format == "dicom" else self._scratch.path_hash(self._salt, series.paths[0])
        return changed(found, source=salted(self._salt, series.identity)[:32], path=path)

    def _mask(self, series: Series, image: str) -> FoundScan:
        key = make_key(*image.split("/")[:2], _sequence(series, self._salt))
        return changed(self._found(key, series), mask_of=image)

    def _told_apart(self, named: Sequence[Named], others: Sequence[Named]) -> list[Named]:
        """A series keeps the key that it has in the store. Where its key is another's, its UID's hash is added."""
        counts, result = Counter(found.key for _, found in (*named, *others)), []
        for series, found in named:
            uid = series.header.get("SeriesInstanceUID" if series.format == "dicom" else "SOPInstanceUID")
            longer = make_key(*f"{found.key}_{salted(self._salt, str(uid))[:6]}".split("/"))
            held = {key: self._holds(key, found) for key in (found.key, longer)}
            free = counts[found.key] == 1 and held[found.key] is None and not held[longer]
            mine = held[found.key] and not held[longer] and (counts[found.key] == 1 or held[found.key] == "surely")
            result.append((series, found if free or mine else changed(found, key=longer)))
        return result

    def _holds(self, key: str, found: FoundScan) -> str | None:
        """None if the key is free, "" if another source has it, and otherwise how sure it is that this one does."""
        try:
            record = layout.read(self._storage, key, ScanRecord)
        except DamageError:
            record = layout.read_copy(self._storage, key, ScanRecord)
        if record is None:
            return None
        if record.origin.source:
            return "surely" if record.origin.is_from(found.source, found.path) else ""
        if (record.kind == "image") != (found.format == "dicom") or record.origin.format == "array":
            return ""
        if record.origin.series is None:  # formats before 3 kept no series of labels, and format 1 none of images
            return "perhaps"
        return "surely" if record.origin.series == found.series else ""

    def _present_name(self, subject: str, series: Series) -> str:
        """A patient's new series go where the user has moved the earlier ones, while that is still this patient."""
        name, seen, patient = subject, set[str](), patient_hash(self._salt, str(series.header.get("PatientID") or ""))
        with suppress(DamageError):
            while patient and name not in seen and (record := layout.read(self._storage, name, SubjectRecord)):
                if record.moved_to is None:
                    return name if record.patient == patient else subject
                seen.add(name)
                name = record.moved_to
        return subject

    def _first_day(self, subject: str, series: Series, earliest: int | None) -> int:
        """Day 0 is fixed when a subject is first seen. It is kept under a mask that only the salt removes."""
        mask = int(salted(self._salt, f"first day of {subject}")[:12], 16)
        patient = patient_hash(self._salt, str(series.header.get("PatientID") or ""))

        def fixed(record: SubjectRecord) -> SubjectRecord:
            known = record.masked_first_day is not None or earliest is None
            first_day = record.masked_first_day if known else (earliest or 0) ^ mask
            return replace(record, masked_first_day=first_day, patient=patient)

        if self._dry_run:
            record = fixed(layout.read(self._storage, subject, SubjectRecord) or SubjectRecord())
        else:
            record = commits.update_subject(self._storage, subject, fixed)
        return (record.masked_first_day or 0) ^ mask


def _drawn_on(labels: Series, images: list[tuple[Series, FoundScan]]) -> str | None:
    """The key of the scan with most of the images that labels refer to, or of the only one in their space."""
    uids, instances = labels.references("SeriesInstanceUID"), set(labels.references("ReferencedSOPInstanceUID"))
    referred = [pair for pair in images if pair[0].header.SeriesInstanceUID in uids or pair[0].instances & instances]
    if referred:
        return max(referred, key=lambda pair: len(pair[0].instances & instances))[1].key
    spaces = {labels.header.get("FrameOfReferenceUID"), *labels.references("FrameOfReferenceUID")} - {None, ""}
    keys = [found.key for series, found in images if series.header.get("FrameOfReferenceUID") in spaces]
    return keys[0] if len(keys) == 1 and not uids else None


def _patient(series: Series) -> str:
    """The birth date and the name tell apart patients whom an export gave one placeholder id, or none."""
    header = series.header
    names = ("PatientID", "IssuerOfPatientID", "PatientBirthDate") + (
        () if header.get("PatientID") else ("PatientName",)
    )
    known = [str(header.get(name) or "") for name in names]
    return "\n".join(known) if any(known) else str(header.get("StudyInstanceUID"))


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
        salted(salt, str(header.get("SeriesInstanceUID")))[:6] if number is None else str(int(number)),
        series.variant,
    )
    return "_".join(filter(None, words))
