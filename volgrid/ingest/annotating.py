"""Puts boxes and labels on stored scans. Every file is checked against the store before anything is written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.annotations import read_findings
from volgrid.formats.findings import Findings, Mark
from volgrid.geometry import Boxes
from volgrid.ingest.annotated_scans import annotated_scans
from volgrid.ingest.plan import Report
from volgrid.store import Scan, Store
from volgrid.store.edits.annotations import Box, set_drawn


@dataclass(slots=True)
class _Gathered:
    """`stated` is false where only a file list names the scan, which says nothing against boxes that it has."""

    scan: Scan
    stated: bool = False
    boxes: list[Box] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)


def read_files(paths: Sequence[Path], coordinates: str | None) -> list[Findings]:
    return list({findings.path: findings for path in paths for findings in read_findings(path, coordinates)}.values())


def annotate(store: Store, files: Sequence[Findings], key: str | None, report: Report) -> None:
    """The files replace what was drawn on the scans that they name. `key` is the scan of a file that names none."""
    gathered: dict[str, _Gathered] = {}
    for findings in files:
        rows, marks, odd = defaultdict(list), defaultdict(list), Counter[str]()
        for row, name in enumerate(() if findings.boxes.item is None else findings.boxes.item):
            rows[name].append(row)
        for mark in findings.marks:
            marks[mark.name].append(mark)
        for name, scan in annotated_scans(store, findings, key, report).items():
            entry = gathered.setdefault(scan.key, _Gathered(scan))
            entry.stated |= bool(findings.places or findings.labels) or findings.public != "fastMRI+"
            entry.labels += findings.labels.get(name, [])
            if name in rows:
                sentences = [findings.sentences[row] if findings.sentences else "" for row in rows[name]]
                boxes = _clipped(_from_voxels(findings, rows[name], scan), scan, odd)
                entry.boxes += _listed(boxes, findings.on_frames | (boxes.extents[:, 2] == 1), sentences)
            if name in marks:
                boxes = _clipped(_from_millimetres(marks[name], scan), scan, odd)
                entry.boxes += _listed(boxes, [False] * len(boxes), [mark.sentence for mark in marks[name]])
        report.notes += [f"{findings.path}: boxes {fault}: {count:,}." for fault, count in odd.items() if count]
    for entry in gathered.values():
        set_drawn(entry.scan, entry.boxes, entry.labels, keep_existing=not entry.stated)
    report.annotated += gathered


def _listed(boxes: Boxes, on_slices: Iterable[bool], sentences: Sequence[str]) -> list[Box]:
    scores = [None] * len(boxes) if boxes.score is None else boxes.score.tolist()
    sources = ["slice" if flat else "volume" for flat in on_slices]
    return list(map(Box, boxes.corners.tolist(), np.asarray(boxes.label).tolist(), sources, sentences, scores))


def _from_voxels(findings: Findings, rows: list[int], scan: Scan) -> Boxes:
    boxes, size = findings.boxes[rows], scan.grid.shape[::-1]
    if len(outside := np.flatnonzero(boxes.outside(size))):
        x1, y1, z1, x2, y2, z2 = boxes.corners[outside[0]]
        raise InputError(
            f"{findings.places[rows[outside[0]]]}: the box x {x1:g} to {x2:g}, y {y1:g} to {y2:g}, slice {z1:g} to "
            f"{z2 - 1:g} is wholly outside {scan.key}, which has {size[0]} columns, {size[1]} rows and slices 0 to "
            f"{size[2] - 1}. If slices count from 1, subtract 1; otherwise check the scan. No annotation was stored."
        )
    corners = boxes.corners.copy()
    if findings.public == "fastMRI+":
        corners[:, [1, 4]] = size[1] - corners[:, [4, 1]]
    return boxes.replace(corners=corners, item=None)


def _from_millimetres(marks: list[Mark], scan: Scan) -> Boxes:
    if not scan.grid.oriented:
        raise InputError(f"{marks[0].place}: {scan.key} has no orientation to place millimetres by. Give voxels.")
    scores = None if marks[0].score is None else np.array([mark.score for mark in marks])
    labels = np.array([mark.label for mark in marks], object)
    boxes = Boxes(np.array([mark.corners(scan.grid) for mark in marks]), label=labels, score=scores)
    if len(outside := np.flatnonzero(boxes.outside(scan.grid.shape[::-1]))):
        raise InputError(
            f"{marks[outside[0]].place}: it lies wholly outside {scan.key}. Check the scan, and whether the "
            "millimetres are LPS or RAS. No annotation was stored."
        )
    return boxes


def _clipped(boxes: Boxes, scan: Scan, odd: Counter[str]) -> Boxes:
    clipped = boxes.clip(scan.grid.shape[::-1])
    odd["partly outside their scan, and clipped"] += int((clipped.corners != boxes.corners).any(axis=1).sum())
    odd["with no area, and kept"] += int((clipped.extents == 0).any(axis=1).sum())
    return clipped if clipped.label is not None else clipped.replace(label=[""] * len(clipped))
