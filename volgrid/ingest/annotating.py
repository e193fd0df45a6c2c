"""Puts boxes and labels on stored scans. Every file is checked against the store before anything is written."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from volgrid.errors import InputError
from volgrid.formats.annotations import Findings, read_findings
from volgrid.formats.scans import split_name
from volgrid.geometry import Boxes
from volgrid.ingest.layouts.plain import fastmri_key
from volgrid.ingest.plan import Report
from volgrid.store import Scan, Store, writing
from volgrid.store.keys import MissingKeyError, checked_key
from volgrid.store.records import Annotations, GridRecord, ScanRecord
from volgrid.store.storage import Storage


@dataclass(slots=True)
class _Gathered:
    """`stated` is false where only a file list names the scan, which says nothing against boxes that it has."""

    scan: Scan
    stated: bool = False
    boxes: list[Boxes] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


def read_files(paths: Sequence[Path]) -> list[Findings]:
    return list({findings.path: findings for path in paths for findings in read_findings(path)}.values())


def annotate(storage: Storage, files: Sequence[Findings], report: Report) -> None:
    """The files replace the annotations of the scans that they name, and leave other scans alone."""
    gathered: dict[str, _Gathered] = {}
    for findings in files:
        scans, rows, odd = _scans(Store(storage), findings, report), defaultdict(list), Counter[str]()
        for row, name in enumerate(() if findings.boxes.item is None else findings.boxes.item):
            rows[name].append(row)
        for name, scan in scans.items():
            entry = gathered.setdefault(scan.key, _Gathered(scan))
            entry.stated |= bool(findings.places or findings.labels) or not findings.fastmri
            entry.labels += findings.labels.get(name, [])
            if name in rows:
                entry.boxes.append(_placed(findings, rows[name], scan, odd))
        report.notes += [f"{findings.path}: boxes {fault}: {count:,}." for fault, count in odd.items() if count]
    records = {key: _record(entry) for key, entry in gathered.items()}
    for key, entry in gathered.items():
        writing.amend(storage, key, entry.scan._record.origin.digest, partial(_annotated, records[key], entry.stated))
        report.annotated.append(key)


def _scans(store: Store, findings: Findings, report: Report) -> dict[str, Scan]:
    """fastMRI+ covers more files than most people hold, so its other rows are counted. A wrong key is an error."""
    by_file = {split_name(found.paths[0])[0]: found.key for found in report.found}
    failed = {found.key for found in report.found} - set(report.stored)
    scans = {}
    for name, place in findings.reviewed.items():
        key = by_file.get(name, fastmri_key(name)) if findings.fastmri else checked_key(name, place)
        if key in failed or (findings.fastmri and key not in store):
            continue
        try:
            scans[name] = store[key]
        except MissingKeyError as error:
            raise InputError(f"{place}: {error} No annotation was stored.") from None
    if absent := len(findings.reviewed) - len(scans):
        report.notes.append(
            f"{findings.path}: {absent:,} of the {len(findings.reviewed):,} scans named are not stored."
        )
    return scans


def _placed(findings: Findings, rows: list[int], scan: Scan, odd: Counter[str]) -> Boxes:
    boxes, size = findings.boxes[rows], scan.grid.shape[::-1]
    if len(outside := np.flatnonzero(boxes.outside(size))):
        x1, y1, z1, x2, y2, z2 = boxes.corners[outside[0]]
        raise InputError(
            f"{findings.places[rows[outside[0]]]}: the box x {x1:g} to {x2:g}, y {y1:g} to {y2:g}, slice {z1:g} to "
            f"{z2 - 1:g} is wholly outside {scan.key}, which has {size[0]} columns, {size[1]} rows and slices 0 to "
            f"{size[2] - 1}. If slices count from 1, subtract 1; otherwise check the scan. No annotation was stored."
        )
    if findings.fastmri:
        corners = boxes.corners.copy()
        corners[:, [1, 4]] = size[1] - corners[:, [4, 1]]
        boxes = boxes.replace(corners=corners)
    clipped = boxes.clip(size)
    odd["partly outside their scan, and clipped"] += int((clipped.corners != boxes.corners).any(axis=1).sum())
    odd["with no area, and kept"] += int((clipped.extents == 0).any(axis=1).sum())
    return clipped if clipped.label is not None else clipped.replace(label=[""] * len(clipped))


def _record(entry: _Gathered) -> Annotations:
    boxes = Boxes.concatenate(entry.boxes)
    return Annotations(
        GridRecord.of(entry.scan.grid),
        boxes.corners.tolist(),
        [] if boxes.label is None else boxes.label.tolist(),
        None if boxes.score is None else boxes.score.tolist(),
        list(dict.fromkeys(entry.labels)),
    )


def _annotated(annotations: Annotations, stated: bool, record: ScanRecord) -> ScanRecord:
    return replace(record, annotations=annotations) if stated or record.annotations is None else record
