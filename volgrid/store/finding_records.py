"""Findings from the boxes and the labels that a record keeps."""

from collections import defaultdict

from volgrid.geometry.boxes import Boxes
from volgrid.store.findings import BoxKind, Finding, MaskLabel, SliceBoxes, VolumeBox
from volgrid.store.records import Annotations, ScanRecord


def box_kinds(drawn: Annotations) -> list[BoxKind]:
    return [_box_kind(source, corners) for source, corners in zip(drawn.box_sources, drawn.corners, strict=True)]


def _box_kind(source: str, corners: list[float]) -> BoxKind:
    """A box of unknown source counts as drawn on a slice if it is one slice thick."""
    if "/" in source:
        return "mask"
    if source == "slice" or (not source and corners[5] - corners[2] == 1):
        return "slice"
    return "volume"


def label_name(mask: ScanRecord, value: int) -> str:
    """A label without a name is called by its number, unless it is the 1 of a binary mask."""
    if not mask.names and mask.native.stats.max == 1:
        return ""
    return mask.names.get(value, str(value))


def mask_findings(key: str, mask: ScanRecord, values: list[int] | None = None) -> list[Finding]:
    """Of the labels that the mask has, or of those among `values`. An ignored label is no finding."""
    return [
        Finding(label_name(mask, value), mask.sentences.get(value), MaskLabel(key, value))
        for value in mask.native.label_counts
        if (values is None or value in values) and not (mask.regions and value == mask.regions.ignore)
    ]


def drawn_findings(drawn: Annotations, boxes: Boxes, kinds: tuple[BoxKind, ...]) -> list[Finding]:
    """Each of `boxes` has its row in `drawn` as its item. Those on slices join if they agree in label and sentence."""
    on_slices = defaultdict(list)
    findings = []
    rows = () if boxes.item is None else boxes.item
    for corners, row, kind in zip(boxes.corners, rows, kinds, strict=True):
        about = drawn.box_labels[row], drawn.box_sentences[row] or None
        if kind == "slice":
            on_slices[about].append(corners)
        elif kind == "volume":
            findings.append(Finding(*about, VolumeBox(corners)))
    whole = [Finding(label, text or None) for label, text in zip(drawn.labels, drawn.label_sentences, strict=True)]
    joined = [Finding(*about, SliceBoxes(corners)) for about, corners in on_slices.items()]
    return [*joined, *findings, *whole]
