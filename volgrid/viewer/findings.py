"""A scan's findings, with the places that the page can jump to."""

from dataclasses import replace
from typing import Any

import numpy as np

from volgrid.store import MaskLabel, Scan, SliceBoxes, VolumeBox
from volgrid.store.findings import described_masks
from volgrid.store.keys import sequence_of


def describe_findings(scan: Scan) -> list[dict[str, Any]]:
    """A place is a mask's label, or a voxel. A mask's finding without a name is called after the mask."""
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
            "places": [{"mask": one.key, "value": value} for value in one.values],
        }
        for one in described_masks(named)
    ]
    return in_masks + [
        {"label": one.label or "Unnamed", "sentence": one.sentence, "places": _places(one.place) if one.place else []}
        for one in findings
        if not isinstance(one.place, MaskLabel)
    ]


def _places(drawn: SliceBoxes | VolumeBox) -> list[dict[str, Any]]:
    """The centre of the largest box in each run of slices that have one."""
    boxes = np.atleast_2d(drawn.corners)
    boxes = boxes[np.argsort(boxes[:, 2], kind="stable")]
    runs = np.split(boxes, np.flatnonzero(boxes[1:, 2] > np.maximum.accumulate(boxes[:-1, 5])) + 1)
    largest = [run[(run[:, 3:] - run[:, :3]).prod(axis=1).argmax()] for run in runs]
    return [{"at": ((box[:3] + box[3:]) // 2)[::-1].tolist()} for box in largest]
