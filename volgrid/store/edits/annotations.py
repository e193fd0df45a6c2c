"""Sets a scan's findings, and keeps the boxes of its linked masks in step with those."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from volgrid.errors import InputError
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.boxes import Boxes
from volgrid.store import catalog, commits, layout
from volgrid.store.fields import PlainGrid
from volgrid.store.finding_records import label_name, mask_findings
from volgrid.store.findings import Finding, FindingBox, MaskLabel, SliceBoxes, VolumeBox
from volgrid.store.keys import is_key, subject_of
from volgrid.store.placement import require_placed
from volgrid.store.records import Annotations, ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid.store.summaries import MAX_COMPONENTS, as_labels

Links = Mapping[str, list[int] | None]
Labelled = tuple[str, str]  # a label and its sentence


def set_drawn(
    scan: Scan, boxes: Sequence[FindingBox], labels: Sequence[Labelled], *, keep_existing: bool = False
) -> None:
    """Replaces what was drawn on a scan and said of the whole of it. Its linked masks stay."""
    old = scan._record.annotations
    links = old.masks if old else {}
    drawn = _annotations(scan, [*boxes, *_mask_boxes(scan, links)], labels, links)
    _amend(scan, lambda latest: latest if keep_existing and latest else drawn)


def link_masks(scan: Scan, links: Links) -> None:
    """Makes those masks' labels findings of the scan, beside what it has, and gives it a box round each part."""
    old = scan._record.annotations
    linked = _present(scan._storage, {**(old.masks if old else {}), **links})
    derived = _mask_boxes(scan, linked)
    parts = {tuple(box.corners) for box in derived}

    def change(latest: Annotations | None) -> Annotations:
        if latest is None:
            return _annotations(scan, derived, [], linked)
        # A box of unknown source that is exactly a part's was made from the mask, before links were kept.
        kept = [
            box for box in _boxes(latest) if "/" not in box.source and (box.source or tuple(box.corners) not in parts)
        ]
        if kept and not latest.grid.build().matches(scan.grid):
            raise InputError(
                f"{scan.key}: its boxes were drawn on another grid. Ingest annotations for it as it is now."
            )
        return _annotations(scan, kept + derived, zip(latest.labels, latest.label_sentences, strict=True), linked)

    _amend(scan, change)


def refresh_links(storage: Storage, changed: Iterable[str]) -> list[str]:
    """Makes the boxes from masks again, after those scans have changed. Returns a note on each failure."""
    keys, notes = set(changed), []
    for key, record in catalog.subject_records(storage, map(subject_of, keys)).items():
        if record.annotations and record.annotations.masks and keys & {key, *record.annotations.masks}:
            try:
                link_masks(Scan(storage, key, record), {})
            except InputError as error:
                notes.append(f"{key}: the boxes from its masks were not made again. {error}")
    return notes


def set_findings(scan: Scan, findings: Iterable[Finding]) -> None:
    """Replaces them all. A label and a sentence whose place is in a mask are kept by that mask."""
    boxes, labels, by_mask = list[FindingBox](), list[Labelled](), defaultdict[str, dict[int, Finding]](dict)
    for finding in findings:
        if not (
            isinstance(finding, Finding) and isinstance(finding.label, str) and isinstance(finding.sentence, str | None)
        ):
            raise InputError(
                f'{scan.key}: give findings as Finding("cyst", "A small cyst.", place), not {finding!r:.80}.'
            )
        label, sentence, place = finding.label.strip(), (finding.sentence or "").strip(), finding.place
        if isinstance(place, MaskLabel):
            by_mask[place.key][int(place.value)] = Finding(label, sentence)
        elif isinstance(place, SliceBoxes | VolumeBox):
            source = "slice" if isinstance(place, SliceBoxes) else "volume"
            boxes += [FindingBox(corners, label, source, sentence) for corners in _inside(scan, place)]
        elif place is None:
            labels.append((label, sentence))
        else:
            raise InputError(f"{scan.key}: a place is a MaskLabel, SliceBoxes, a VolumeBox or None, not {place!r:.80}.")
    masks = {key: _mask_with(scan, key, described) for key, described in by_mask.items()}
    for key, mask in masks.items():
        commits.amend(scan._storage, key, mask.origin.digest, partial(_described, by_mask[key]))
    links = {
        key: None if by_mask[key].keys() >= masks[key].native.label_counts.keys() else sorted(by_mask[key])
        for key in masks
    }
    drawn = _annotations(scan, boxes + _mask_boxes(scan, links), labels, links)
    _amend(scan, lambda _: drawn)
    refresh_links(scan._storage, masks)


def _inside(scan: Scan, place: SliceBoxes | VolumeBox) -> list[list[float]]:
    boxes, size = Boxes(np.atleast_2d(place.corners)), scan.grid.shape[::-1]
    if boxes.outside(size).any():
        raise InputError(
            f"{scan.key}: the box {boxes.corners[boxes.outside(size)][0].tolist()} is wholly outside its {size[0]} "
            f"columns, {size[1]} rows and {size[2]} slices. Corners are x1 y1 z1 x2 y2 z2. No finding was stored."
        )
    return boxes.clip(size).corners.tolist()


def _mask_with(scan: Scan, key: str, values: Iterable[int]) -> ScanRecord:
    own = is_key(key) and subject_of(key) == subject_of(scan.key)
    if not (own and (mask := layout.read(scan._storage, key, ScanRecord)) and mask.kind == "mask"):
        raise InputError(f"{scan.key}: {key!r} is not a mask of its subject. Give a mask's whole key.")
    if absent := sorted(set(values) - mask.native.label_counts.keys()):
        raise InputError(f"{scan.key}: {key} has no voxel of the label {absent[0]}. No finding was stored.")
    require_placed(scan, Scan(scan._storage, key, mask))
    return mask


def _described(findings: Mapping[int, Finding], mask: ScanRecord) -> ScanRecord:
    names = {value: one.label for value, one in findings.items() if one.label not in ("", label_name(mask, value))}
    sentences = {**mask.sentences, **{value: one.sentence for value, one in findings.items()}}
    sentences = {value: text for value, text in sorted(sentences.items()) if text}
    return replace(mask, names=dict(sorted({**mask.names, **names}.items())), sentences=sentences)


def _present(storage: Storage, links: Links) -> Links:
    records = {key: layout.read(storage, key, ScanRecord) for key in links}
    return {key: links[key] for key, record in records.items() if record and record.kind == "mask"}


def _mask_boxes(image: Scan, links: Links) -> list[FindingBox]:
    boxes = []
    for key, values in links.items():
        if (record := layout.read(image._storage, key, ScanRecord)) is None:
            continue
        require_placed(image, mask := Scan(image._storage, key, record))
        rows = np.array(record.native.components, np.int64).reshape(-1, 8)
        if len(rows) == MAX_COMPONENTS:
            rows = np.vstack([_all_parts(mask, at) for at in np.ndindex(mask.shape[:-3])])
        found = {one.place.value: one for one in mask_findings(key, record, values) if isinstance(one.place, MaskLabel)}
        rows = rows[np.isin(rows[:, 6], list(found))]
        parts = Boxes(rows[:, :6], label=rows[:, 6])
        if not mask.placed.matches(image.placed):
            parts = moved_boxes(parts, np.linalg.solve(image.placed.affine, mask.placed.affine), image.grid.shape)
        for corners, value in zip(parts.corners.tolist(), np.asarray(parts.label).tolist(), strict=True):
            boxes.append(FindingBox(corners, found[value].label, key))
    return boxes


def _all_parts(mask: Scan, at: tuple[int, ...]) -> Any:
    from volgrid.geometry.parts import Runs

    return Runs.read(lambda slices: as_labels(mask[(*at, slices)]), mask.grid.shape).connected().table()


def _boxes(drawn: Annotations) -> list[FindingBox]:
    scores: Any = drawn.scores or [None] * len(drawn.corners)
    return list(map(FindingBox, drawn.corners, drawn.box_labels, drawn.box_sources, drawn.box_sentences, scores))


def _annotations(scan: Scan, boxes: Sequence[FindingBox], labels: Iterable[Labelled], links: Links) -> Annotations:
    """Beside boxes that have a score, one without counts as certain."""
    scored, labels = any(box.score is not None for box in boxes), list(dict.fromkeys(labels))
    return Annotations(
        PlainGrid.of(scan.grid),
        [box.corners for box in boxes],
        [box.label for box in boxes],
        [1.0 if box.score is None else box.score for box in boxes] if scored else None,
        [label for label, _ in labels],
        [box.source for box in boxes],
        [box.sentence for box in boxes],
        [sentence for _, sentence in labels],
        dict(links),
    )


def _amend(scan: Scan, change: Any) -> None:
    def amended(record: ScanRecord) -> ScanRecord:
        for key in (drawn := change(record.annotations)).masks:
            commits.require_link(scan._storage, scan.key, key)
        return replace(record, annotations=drawn)

    commits.amend(scan._storage, scan.key, scan._record.origin.digest, amended)
