"""Where a mask's labels lie."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from volgrid.store import Scan

Voxel = tuple[int, int, int]
"""Slice, row and column."""


def parts_of(mask: Scan) -> list[tuple[int, list[int]]]:
    """The label and the corners of each, from the largest down."""
    parts = mask.components
    values = {name: value for value, name in mask.names.items()}
    labels = [values.get(label) or int(label) for label in np.asarray(parts.label).tolist()]
    return list(zip(labels, parts.corners.astype(int).tolist(), strict=True))


def largest_parts(mask: Scan) -> dict[int, list[int]]:
    """The corners of each label's, by its value, from the largest part down."""
    found: dict[int, list[int]] = {}
    for value, corners in parts_of(mask):
        found.setdefault(value, corners)
    return found


def middle_voxel(mask: Scan, values: Sequence[int] | None, part: int = 0) -> Voxel | None:
    """In a part of those labels, counted from the largest: on its middle slice, halfway along its widest row."""
    parts = [(value, corners) for value, corners in parts_of(mask) if values is None or value in values]
    if part >= len(parts):
        return None
    value, (x1, y1, z1, x2, y2, z2) = parts[part]
    middle = (z1 + z2) // 2
    labelled = np.rint(mask[..., middle, y1:y2, x1:x2]) == value
    inside = labelled.reshape(-1, y2 - y1, x2 - x1).any(axis=0)  # in any volume of a 4D mask
    widths = inside.sum(axis=1)
    row = _middle(widths == widths.max())
    return middle, y1 + row, x1 + _middle(inside[row])


def _middle(chosen: NDArray[np.bool_]) -> int:
    """The index of the middle one of those that are true."""
    return int(np.flatnonzero(chosen)[chosen.sum() // 2])
