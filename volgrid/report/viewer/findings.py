"""A scan's findings, with the places that the page can jump to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from volgrid.report.viewer.labels import parts_of
from volgrid.report.viewer.served_scans import ServedScans
from volgrid.store import Finding, MaskLabel, Scan, SliceBoxes, VolumeBox
from volgrid.store.findings import described_masks
from volgrid.store.keys import sequence_of


def describe_findings(scans: ServedScans, scan: Scan) -> list[dict[str, Any]]:
    """Those in masks come first. A place is a part of a mask's label, or a voxel."""
    findings = scan.findings
    described = _in_masks(scans, findings)
    for finding in findings:
        if not isinstance(finding.place, MaskLabel):
            places = _places(finding.place) if finding.place else []
            described.append({"label": finding.label or "Unnamed", "sentence": finding.sentence, "places": places})
    return described


def _in_masks(scans: ServedScans, findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """One without a name is called after its mask. One in a mask that is not served has no place to go to."""
    named = [
        replace(one, label=one.label or sequence_of(one.place.key))
        for one in findings
        if isinstance(one.place, MaskLabel)
    ]
    return [
        {
            "label": one.label or sequence_of(one.key),
            "sentence": None if one.text == one.label else one.text,
            "places": _parts(scans[one.key], one.values) if scans.is_chosen(one.key) else [],
        }
        for one in described_masks(named)
    ]


def _parts(mask: Scan, values: Sequence[int]) -> list[dict[str, Any]]:
    counts = Counter(value for value, _ in parts_of(mask))
    return [{"mask": mask.key, "value": value, "part": part} for value in values for part in range(counts[value] or 1)]


def _places(drawn: SliceBoxes | VolumeBox) -> list[dict[str, Any]]:
    """The centre of the largest box in each run of slices that have one."""
    boxes = np.atleast_2d(drawn.corners)
    boxes = boxes[np.argsort(boxes[:, 2], kind="stable")]
    reached = np.maximum.accumulate(boxes[:-1, 5])  # the furthest z2 of the boxes so far
    starts = np.flatnonzero(boxes[1:, 2] > reached) + 1
    places = []
    for adjoining in np.split(boxes, starts):
        volumes = (adjoining[:, 3:] - adjoining[:, :3]).prod(axis=1)
        largest = adjoining[volumes.argmax()]
        x, y, z = ((largest[:3] + largest[3:]) // 2).tolist()
        places.append({"at": [z, y, x]})
    return places
