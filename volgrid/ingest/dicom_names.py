"""Keys for DICOM scans that carry no name, patient id or date from their headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from volgrid.formats.scans.dicom_series import Series, group_series
from volgrid.ingest.archives import Scratch
from volgrid.ingest.patients import patient_hash
from volgrid.ingest.plan import FoundScan, Report, make_key
from volgrid.store import Store, importing, patients
from volgrid.store.keys import salted
from volgrid.store.listing import read_scans

Named = tuple[Series, FoundScan]


class _Holder(Enum):
    """Which source the store has under a key, compared with the one that is being named."""

    NONE = auto()
    ANOTHER = auto()
    PERHAPS_THIS = auto()
    THIS = auto()


class DicomNames:
    def __init__(self, store: Store, report: Report, scratch: Scratch, *, dry_run: bool) -> None:
        self._store, self._report, self._scratch, self._dry_run = store, report, scratch, dry_run

    def name_all(self, paths: Sequence[Path]) -> list[FoundScan]:
        """`<hash of the patient>/day<offset>-<hash of the study>/<description>_<series number>`.

        Labels go in the session of their image, which may have been stored earlier.
        """
        images, labels = self._series(paths)
        by_subject = defaultdict[str, list[Series]](list)
        named = []
        for series in images:
            by_subject[salted(self._salt, _patient(series))[:12]].append(series)
        for subject, members in by_subject.items():
            days = [series.date.toordinal() for series in members if series.date]
            patient = patient_hash(self._salt, str(members[0].header.get("PatientID") or ""))
            first_day = self._first_day(subject, patient, min(days, default=None))
            subject = patients.present_name(self._store, subject, patient)  # the user may have renamed the earlier ones
            for series in members:
                day = series.date.toordinal() - first_day if series.date else None
                study = salted(self._salt, str(series.header.get("StudyInstanceUID")))[:6]
                session = f"undated-{study}" if day is None else f"day{day}-{study}"
                key = make_key(subject, session, _sequence(series, self._salt))
                named.append((series, replace(self._found(key, series), date=day)))
        named = self._told_apart(named, ())
        masks = []
        for series in labels:
            if image := _drawn_on(series, named) or self._stored.get(self._series_hash(series) or ""):
                masks.append((series, self._mask(series, image)))
            else:
                messages = self._report.notes if images else self._report.failed
                messages.append(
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
            importing.prepare(self._store)
        had_file = patients.patient_salt_file(self._store) is not None
        salt = patients.patient_salt(self._store, create=not self._dry_run)
        if not had_file:
            self._report.new_salt = patients.patient_salt_file(self._store)
        return salt

    @cached_property
    def _stored(self) -> dict[str, str]:
        """The store's keys by the hash of their series. Where a series gave several scans, the first is taken."""
        keys: dict[str, str] = {}
        if not importing.exists(self._store):
            return keys
        scans, _ = read_scans(self._store, self._store)
        for key, scan in scans.items():
            series = importing.source_of(scan).series
            if series and scan.kind == "image":
                keys.setdefault(series, key)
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
        modality = series.header.get("Modality") if series.format == "dicom" else None
        found = FoundScan(
            key, series.format, series.paths, "DICOM", modality=modality or None, series=self._series_hash(series)
        )
        path = None if series.format == "dicom" else self._scratch.path_hash(self._salt, series.paths[0])
        return replace(found, source=salted(self._salt, series.identity)[:32], path=path)

    def _mask(self, series: Series, image: str) -> FoundScan:
        key = make_key(*image.split("/")[:2], _sequence(series, self._salt))
        return replace(self._found(key, series), mask_of=image)

    def _told_apart(self, named: Sequence[Named], others: Sequence[Named]) -> list[Named]:
        """A series keeps the key that it has in the store. Where its key is another's, its UID's hash is added."""
        counts = Counter(found.key for _, found in (*named, *others))
        result = []
        for series, found in named:
            uid = series.header.get("SeriesInstanceUID" if series.format == "dicom" else "SOPInstanceUID")
            longer = make_key(*f"{found.key}_{salted(self._salt, str(uid))[:6]}".split("/"))
            holder = self._holder(found.key, found)
            has_longer_key = self._holder(longer, found) in (_Holder.THIS, _Holder.PERHAPS_THIS)
            is_uncontested = counts[found.key] == 1 and holder is not _Holder.ANOTHER
            if has_longer_key or not (holder is _Holder.THIS or is_uncontested):
                found = replace(found, key=longer)
            result.append((series, found))
        return result

    def _holder(self, key: str, found: FoundScan) -> _Holder:
        scan = importing.last_known_scan(self._store, key)
        if scan is None:
            return _Holder.NONE
        stored = importing.source_of(scan)
        if stored.source:
            return _Holder.THIS if importing.is_from(scan, found.source, found.path) else _Holder.ANOTHER
        if (scan.kind == "image") != (found.format == "dicom") or scan.format == "array":
            return _Holder.ANOTHER
        if stored.series is None:  # formats before 3 kept no series of labels, and format 1 none of images
            return _Holder.PERHAPS_THIS
        return _Holder.THIS if stored.series == found.series else _Holder.ANOTHER

    def _first_day(self, subject: str, patient: str | None, earliest: int | None) -> int:
        """Day 0 is fixed when a subject is first seen. It is kept under a mask that only the salt removes."""
        mask = int(salted(self._salt, f"first day of {subject}")[:12], 16)
        offered = None if earliest is None else earliest ^ mask
        masked = patients.enrol(self._store, subject, patient, offered, dry_run=self._dry_run)
        return (masked or 0) ^ mask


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
    names = ["PatientID", "IssuerOfPatientID", "PatientBirthDate"]
    if not header.get("PatientID"):
        names.append("PatientName")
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
