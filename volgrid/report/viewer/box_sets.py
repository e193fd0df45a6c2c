"""The box sets of a visit, in the voxels of the scan that is shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.box_mapping import moved_boxes, on_slices, parallel_axis
from volgrid.render.placing import placement
from volgrid.store import Scan
from volgrid.store.annotations import box_set_of

_MOST_BOXES = 5000


def describe_box_sets(shown: Scan, visit: Sequence[Scan]) -> tuple[list[dict[str, Any]], list[str]]:
    """The sets, with the shown scan's own first, and notes on what is left out."""
    described: dict[str, dict[str, Any]] = {}
    notes = []
    for owner in sorted(visit, key=lambda one: one.key != shown.key):
        for name in owner.box_sets:
            if name in described:
                continue
            try:
                boxes = _on_shown(owner, name, shown)
            except InputError as error:
                notes.append(str(error))
                continue
            if len(boxes) > _MOST_BOXES:
                notes.append(f"Of the {len(boxes):,} boxes of {name}, the {_MOST_BOXES:,} most confident are shown.")
            described[name] = {
                "name": name,
                "threshold": owner.box_sets.summary(name).threshold,
                "boxes": _rows(boxes[:_MOST_BOXES]),
            }
    return list(described.values()), notes


def _on_shown(owner: Scan, name: str, shown: Scan) -> Boxes:
    """The most confident come first."""
    boxes = owner.box_sets[name]
    if owner.key != shown.key:
        to_shown = placement(owner, shown)
        boxes = moved_boxes(boxes, to_shown, shown.grid.shape)
        own_axis = box_set_of(owner, name).slice_axis
        axis = None if own_axis is None else parallel_axis(to_shown, own_axis)
        if axis is not None:
            boxes = on_slices(boxes, axis)
    return boxes if boxes.score is None else boxes[np.argsort(-boxes.score, kind="stable")]


def _rows(boxes: Boxes) -> list[tuple[list[float], str, float | None]]:
    scores = [None] * len(boxes) if boxes.score is None else boxes.score.tolist()
    return list(zip(boxes.corners.round(3).tolist(), np.asarray(boxes.label).tolist(), scores, strict=True))
