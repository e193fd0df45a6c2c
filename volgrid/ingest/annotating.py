"""Puts boxes and labels on stored scans. Every file is checked against the store before anything is written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.annotations import read_findings
from volgrid.formats.findings import AnnotationFile, Mark
from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.geometry import Boxes
from volgrid.ingest.annotated_scans import annotated_scans
from volgrid.ingest.options import Location
from volgrid.ingest.plan import Report, key_part
from volgrid.store import Scan, Store, annotations, training_scans
from volgrid.store.box_sets import BoxSet
from volgrid.store.fields import Value
from volgrid.store.findings import FindingBox
from volgrid.store.importing import announcing

_HIGHEST_GRADE = 10


@dataclass(slots=True)
class _Gathered:
    """`stated` is false where only a file list names the scan, which says nothing against boxes that it has."""

    scan: Scan
    stated: bool = False
    boxes: list[FindingBox] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)
    # The rest are for a box set.
    scored: bool = False
    lesions: list[str] = field(default_factory=list)
    is_training_subject: bool = False
    training_list: str | None = None


def read_files(
    paths: Sequence[Path], *, coordinates: str | None, box_set: str | None, coco: Location | None
) -> list[AnnotationFile]:
    if box_set is not None:
        annotations.check_box_set_name(box_set, "--box-set")
    data_set = None if coco is None else Path(coco).expanduser()
    read = (findings for path in paths for findings in read_findings(path, coordinates, data_set))
    return list({findings.path: findings for findings in read}.values())


def annotate(
    store: Store, files: Sequence[AnnotationFile], key: str | None, report: Report, box_set: str | None, *, force: bool
) -> None:
    """The files replace what was drawn on the scans that they name, or else their `box_set`.

    `key` is the scan of a file that names none.
    """
    by_set = defaultdict[str | None, list[AnnotationFile]](list)
    for findings in files:
        by_set[box_set or _own_set(findings, report)].append(findings)
    gathered = {name: _gather(store, own, key, report) for name, own in by_set.items()}
    sets = [
        (entry.scan, name, _box_set(entry, name, force))
        for name, entries in gathered.items()
        if name is not None
        for entry in entries
    ]
    keys = dict.fromkeys(entry.scan.key for entries in gathered.values() for entry in entries)
    with announcing(store, keys):
        for entry in gathered.get(None, []):
            annotations.set_drawn(entry.scan, entry.boxes, entry.labels, keep_existing=not entry.stated)
        for scan, name, new_set in sets:
            annotations.put_box_set(scan, name, new_set, force=force)
    report.annotated += keys


def _own_set(findings: AnnotationFile, report: Report) -> str | None:
    """A model's boxes go beside the reference, under their file's name. Low whole scores are a reader's grades."""
    scores = [mark.score for mark in findings.marks if mark.score is not None]
    scores += [] if findings.boxes.score is None else findings.boxes.score.tolist()
    if not findings.is_box_set and set(scores) <= set(range(_HIGHEST_GRADE + 1)):
        return None
    if scores and not 0 <= min(scores) <= max(scores) <= 1:
        raise InputError(
            f"{findings.path}: its scores run from {min(scores):g} to {max(scores):g}. If the boxes are a model's, "
            "give confidences from 0 to 1. If they are the reference, leave the scores out of the file."
        )
    name = key_part(findings.path.name.partition(".")[0])
    report.notes.append(
        f"{findings.path}: its boxes are stored as the box set {name}, and not as findings. --box-set gives another "
        "name. If they are the reference, leave the columns score and box_set out of the file."
    )
    return name


def _box_set(entry: _Gathered, name: str, force: bool) -> BoxSet:
    scan, drawn = entry.scan, entry.boxes
    annotations.require_room(scan, name, "file", force=force)
    scored = entry.scored or any(box.score is not None for box in drawn)
    boxes = Boxes(
        np.reshape([box.corners for box in drawn], (-1, 6)),
        item=np.array(entry.lesions, object) if drawn and all(entry.lesions) else None,
        label=np.array([box.label for box in drawn], object),
        score=[1.0 if box.score is None else box.score for box in drawn] if scored else None,
    )
    meta: dict[str, Value] = {TRAINING_SUBJECT: True} if entry.is_training_subject else {}
    if entry.training_list:
        meta[training_scans.FIELD] = entry.training_list
    new_set = annotations.file_box_set(scan, boxes, meta)
    if name in scan.box_sets:
        present = annotations.box_set_of(scan, name)
        if present.picked_threshold is not None and present.has_same_boxes(new_set):
            return present  # with the thresholds that were picked for it
    return new_set


def _gather(store: Store, files: Sequence[AnnotationFile], key: str | None, report: Report) -> list[_Gathered]:
    gathered: dict[str, _Gathered] = {}
    for findings in files:
        rows = defaultdict(list)
        marks = defaultdict(list)
        odd = Counter[str]()
        for row, name in enumerate(() if findings.boxes.item is None else findings.boxes.item):
            rows[name].append(row)
        for mark in findings.marks:
            marks[mark.name].append(mark)
        used = [store[one] for one in findings.other_scans if one in store]
        training_list = (
            training_scans.keep_checksums(store, set(training_scans.telling_checksums(used))) if used else None
        )
        for name, scan in annotated_scans(store, findings, key, report).items():
            entry = gathered.setdefault(scan.key, _Gathered(scan))
            entry.stated |= bool(findings.places or findings.labels) or findings.public != "fastMRI+"
            entry.labels += findings.labels.get(name, [])
            entry.scored |= findings.boxes.score is not None
            entry.is_training_subject |= name in findings.training_scans
            entry.training_list = training_list
            entry.lesions += [findings.lesions[row] if findings.lesions else "" for row in rows.get(name, ())]
            entry.lesions += [""] * len(marks.get(name, ()))
            if name in rows:
                sentences = [findings.sentences[row] if findings.sentences else "" for row in rows[name]]
                boxes = _clipped(_from_voxels(findings, rows[name], scan), scan, odd)
                entry.boxes += _listed(boxes, findings.on_frames | (boxes.extents[:, 2] == 1), sentences)
            if name in marks:
                boxes = _clipped(_from_millimetres(marks[name], scan), scan, odd)
                entry.boxes += _listed(boxes, [False] * len(boxes), [mark.sentence for mark in marks[name]])
        report.notes += [f"{findings.path}: boxes {fault}: {count:,}." for fault, count in odd.items() if count]
    return list(gathered.values())


def _listed(boxes: Boxes, on_slices: Iterable[bool], sentences: Sequence[str]) -> list[FindingBox]:
    scores = [None] * len(boxes) if boxes.score is None else boxes.score.tolist()
    sources = ["slice" if flat else "volume" for flat in on_slices]
    return list(map(FindingBox, boxes.corners.tolist(), np.asarray(boxes.label).tolist(), sources, sentences, scores))


def _from_voxels(findings: AnnotationFile, rows: list[int], scan: Scan) -> Boxes:
    boxes = findings.boxes[rows]
    size = scan.grid.shape[::-1]
    outside = np.flatnonzero(boxes.outside(size))
    if len(outside):
        x1, y1, z1, x2, y2, z2 = boxes.corners[outside[0]]
        raise InputError(
            f"{findings.places[rows[outside[0]]]}: the box x {x1:g} to {x2:g}, y {y1:g} to {y2:g}, slice {z1:g} to "
            f"{z2 - 1:g} is wholly outside {scan.key}, which has {size[0]} columns, {size[1]} rows and slices 0 to "
            f"{size[2] - 1}. If slices count from 1, subtract 1; otherwise check the scan. No annotation was stored."
        )
    corners = boxes.corners.copy()
    if findings.public == "fastMRI+":  # its boxes were drawn on images that are flipped top to bottom
        corners[:, [1, 4]] = size[1] - corners[:, [4, 1]]
    return boxes.replace(corners=corners, item=None)


def _from_millimetres(marks: list[Mark], scan: Scan) -> Boxes:
    if not scan.grid.oriented:
        raise InputError(f"{marks[0].place}: {scan.key} has no orientation to place millimetres by. Give voxels.")
    scores = None if marks[0].score is None else np.array([mark.score for mark in marks])
    labels = np.array([mark.label for mark in marks], object)
    boxes = Boxes(np.array([mark.corners(scan.grid) for mark in marks]), label=labels, score=scores)
    outside = np.flatnonzero(boxes.outside(scan.grid.shape[::-1]))
    if len(outside):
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
