"""A scan's findings, with the places that the page can jump to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volgrid.report.viewer.labels import parts_of
from volgrid.store import MaskLabel, Scan, SliceBoxes, Store, VolumeBox
from volgrid.store.findings import described_masks
from volgrid.store.keys import sequence_of


def describe_findings(store: Store, scan: Scan) -> list[dict[str, Any]]:
    """A place is a part of a mask's label, or a voxel. A mask's finding without a name is called after the mask."""
    findings = scan.findings
    named = (
        replace(one, label=one.label or sequence_of(one.place.key))
        for one in findings
        if isinstance(one.place, MaskLabel)
    )
    in_masks = [
        {
            "label": one.label or sequence_of(one.key),
            "sentence": None if one.text == one.label else one.text,
            "places": _parts(store[one.key], one.values),
        }
        for one in described_masks(named)
    ]
    return in_masks + [
        {"label": one.label or "Unnamed", "sentence": one.sentence, "places": _places(one.place) if one.place else []}
        for one in findings
        if not isinstance(one.place, MaskLabel)
    ]


def _parts(mask: Scan, values: Sequence[int]) -> list[dict[str, Any]]:
    counts = Counter(value for value, _ in parts_of(mask))
    return [{"mask": mask.key, "value": value, "part": part} for value in values for part in range(counts[value] or 1)]


def _places(drawn: SliceBoxes | VolumeBox) -> list[dict[str, Any]]:
    """The centre of the largest box in each run of slices that have one."""
    boxes = np.atleast_2d(drawn.corners)
    boxes = boxes[np.argsort(boxes[:, 2], kind="stable")]
    runs = np.split(boxes, np.flatnonzero(boxes[1:, 2] > np.maximum.accumulate(boxes[:-1, 5])) + 1)
    largest = [run[(run[:, 3:] - run[:, :3]).prod(axis=1).argmax()] for run in runs]
    return [{"at": ((box[:3] + box[3:]) // 2)[::-1].tolist()} for box in largest]
