"""Where a mask's labels lie, and where a prediction of them disagrees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.render.masks import ComparedLabels, covered
from volgrid.render.placing import placed, placement
from volgrid.render.volumes import Renderable
from volgrid.store import Scan
from volgrid.store.findings import described_masks
from volgrid.store.summaries import as_labels

Voxel = tuple[int, int, int]
_SLAB = 16


def pairing(reference: Scan, predicted: Scan) -> ComparedLabels:
    """A prediction that one sentence describes whole is of the reference's finding that has that sentence."""
    sentences, values = set(predicted.sentences.values()), None
    whole = predicted.maker == "prediction" or largest_parts(predicted).keys() <= predicted.sentences.keys()
    if len(sentences) == 1 and whole:
        own = (one for one in described_masks(reference.findings) if one.key == reference.key)
        values = next((one.values for one in own if one.text in sentences), None)
    return ComparedLabels(reference.label_set.ignore, values)


class MaskComparison:
    """Two masks on the reference's grid, as they are scored."""

    def __init__(self, reference: Scan, predicted: Scan, volume: int) -> None:
        self._pairing, self._volume = pairing(reference, predicted), volume
        self._sides = (
            Renderable.of(reference),
            placed(Renderable.of(predicted), placement(reference, predicted), reference.grid, labels=True),
        )
        tallies = [
            _tally(first + at, *pair)
            for first in range(0, reference.grid.shape[0], _SLAB)
            for at, pair in enumerate(zip(*self._read(slice(first, first + _SLAB)), strict=True))
        ]
        self._slice, self._wanted, self._given, self._count = np.vstack(tallies).T

    def labels(self) -> list[dict[str, int]]:
        """Each label's voxels in the reference, in the prediction and in both."""
        sides = {"reference": self._wanted, "predicted": self._given}
        sides["both"] = np.where(self._wanted == self._given, self._wanted, 0)
        return [
            {"value": value} | {name: int(self._count[labels == value].sum()) for name, labels in sides.items()}
            for value in np.union1d(self._wanted, self._given).tolist()
            if value
        ]

    def worst_voxel(self, values: Sequence[int] | None, *, merged: bool = False) -> Voxel | None:
        """The deepest in the error, on the slice with the most error in those labels. None if there is no error.

        `merged` labels are one region, within which it is no error to give one of them for another.
        """
        from scipy.ndimage import distance_transform_edt

        if not (wrong := _errors(self._wanted, self._given, values, merged)).any():
            return None
        at = int(np.bincount(self._slice[wrong], self._count[wrong]).argmax())
        wanted, given = (side[0] for side in self._read(slice(at, at + 1)))
        depth = distance_transform_edt(np.pad(_errors(wanted, given, values, merged), 1))[1:-1, 1:-1]
        row, column = divmod(int(depth.argmax()), depth.shape[1])
        return at, row, column

    def _read(self, slices: slice) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._pairing.labels(*(_labels(side, self._volume, slices) for side in self._sides))


def _errors(wanted: NDArray[Any], given: NDArray[Any], values: Sequence[int] | None, merged: bool) -> NDArray[np.bool_]:
    in_wanted, in_given = covered(wanted, values), covered(given, values)
    if merged:
        return in_wanted ^ in_given
    return (in_wanted | in_given) & (wanted != given)


def _labels(mask: Renderable, volume: int, slices: slice) -> NDArray[Any]:
    lead = [slice(at := min(volume, count - 1), at + 1) for count in mask.stored.shape[:-3]]
    block = mask.stored[(*lead, slices, slice(None), slice(None))]
    return as_labels(mask.real(block[0] if lead else block))


def _tally(at: int, wanted: NDArray[Any], given: NDArray[Any]) -> NDArray[np.int64]:
    """(slice, reference's label, predicted label, voxels) for each pair of labels on one slice, other than 0 and 0."""
    marked = (wanted != 0) | (given != 0)
    pairs = wanted[marked].astype(np.int64) << 32 | given[marked].astype(np.int64) & 0xFFFFFFFF
    pairs, counts = np.unique(pairs, return_counts=True)
    return np.column_stack([np.full(len(pairs), at), pairs >> 32, pairs.astype(np.int32), counts])


def parts_of(mask: Scan) -> list[tuple[int, list[int]]]:
    """The label and the corners of each, from the largest down."""
    parts, values = mask.components, {name: value for value, name in mask.names.items()}
    labels = [values.get(label) or int(label) for label in np.asarray(parts.label).tolist()]
    return list(zip(labels, parts.corners.astype(int).tolist(), strict=True))


def largest_parts(mask: Scan) -> dict[int, list[int]]:
    """The corners of each label's, by its value, from the largest part down."""
    found = dict[int, list[int]]()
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
    inside = (np.rint(mask[..., middle, y1:y2, x1:x2]) == value).reshape(-1, y2 - y1, x2 - x1).any(axis=0)
    widths = inside.sum(axis=1)
    row = _middle(widths == widths.max())
    return middle, y1 + row, x1 + _middle(inside[row])


def _middle(chosen: Any) -> int:
    return int(np.flatnonzero(chosen)[chosen.sum() // 2])
