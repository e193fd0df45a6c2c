"""Where a predicted mask disagrees with its reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.render.masks import ComparedLabels, covered
from volgrid.render.placing import placed, placement
from volgrid.render.volumes import Renderable
from volgrid.report.viewer.labels import Voxel, largest_parts
from volgrid.store import Scan
from volgrid.store.findings import described_masks
from volgrid.store.summaries import as_labels

_SLICES_AT_ONCE = 16


def pairing(reference: Scan, predicted: Scan) -> ComparedLabels:
    """A prediction that one sentence describes whole is of the reference's finding that has that sentence."""
    ignored = reference.label_set.ignore
    sentences = set(predicted.sentences.values())
    described_whole = predicted.maker == "prediction" or largest_parts(predicted).keys() <= predicted.sentences.keys()
    if len(sentences) == 1 and described_whole:
        for finding in described_masks(reference.findings):
            if finding.key == reference.key and finding.text in sentences:
                return ComparedLabels(ignored, finding.values)
    return ComparedLabels(ignored, None)


class MaskComparison:
    """Two masks on the reference's grid, as they are scored. It keeps a count for each slice and pair of labels."""

    def __init__(self, reference: Scan, predicted: Scan, volume: int) -> None:
        self._pairing = pairing(reference, predicted)
        self._volume = volume
        self._reference = Renderable.of(reference)
        self._predicted = placed(Renderable.of(predicted), placement(reference, predicted), reference.grid, labels=True)
        tallies = []
        for first in range(0, reference.grid.shape[0], _SLICES_AT_ONCE):
            wanted, given = self._read(slice(first, first + _SLICES_AT_ONCE))
            tallies += [_tally(first + at, wanted[at], given[at]) for at in range(len(wanted))]
        self._slice, self._wanted, self._given, self._count = np.vstack(tallies).T

    def labels(self) -> list[dict[str, int]]:
        """Each label's voxels in the reference, in the prediction and in both."""
        agreed = np.where(self._wanted == self._given, self._wanted, 0)
        return [
            {
                "value": value,
                "reference": int(self._count[self._wanted == value].sum()),
                "predicted": int(self._count[self._given == value].sum()),
                "both": int(self._count[agreed == value].sum()),
            }
            for value in np.union1d(self._wanted, self._given).tolist()
            if value != 0
        ]

    def worst_voxel(self, values: Sequence[int] | None, *, merged: bool = False) -> Voxel | None:
        """The deepest in the error, on the slice with the most error in those labels. None if there is no error.

        `merged` labels are one region, within which it is no error to give one of them for another.
        """
        from scipy.ndimage import distance_transform_edt

        wrong = _errors(self._wanted, self._given, values, merged)
        if not wrong.any():
            return None
        at = int(np.bincount(self._slice[wrong], self._count[wrong]).argmax())
        wanted, given = self._read(slice(at, at + 1))
        padded = np.pad(_errors(wanted[0], given[0], values, merged), 1)  # so that the slice's edge ends an error
        depth = distance_transform_edt(padded)[1:-1, 1:-1]
        row, column = divmod(int(depth.argmax()), depth.shape[1])
        return at, row, column

    def _read(self, slices: slice) -> tuple[NDArray[Any], NDArray[Any]]:
        wanted = _labels(self._reference, self._volume, slices)
        given = _labels(self._predicted, self._volume, slices)
        return self._pairing.labels(wanted, given)


def _errors(wanted: NDArray[Any], given: NDArray[Any], values: Sequence[int] | None, merged: bool) -> NDArray[np.bool_]:
    in_wanted, in_given = covered(wanted, values), covered(given, values)
    if merged:
        return in_wanted ^ in_given
    return (in_wanted | in_given) & (wanted != given)


def _labels(mask: Renderable, volume: int, slices: slice) -> NDArray[Any]:
    """A mask with fewer volumes stays on its last."""
    if len(mask.stored.shape) == 3:
        block = mask.stored[slices, :, :]
    else:
        at = min(volume, mask.stored.shape[0] - 1)
        block = mask.stored[at : at + 1, slices, :, :][0]
    return as_labels(mask.real(block))


def _tally(at: int, wanted: NDArray[Any], given: NDArray[Any]) -> NDArray[np.int64]:
    """(slice, reference's label, predicted label, voxels) for each pair of labels on one slice, other than 0 and 0."""
    marked = (wanted != 0) | (given != 0)
    # Both labels go in one integer, as `unique` is much slower on rows.
    high = wanted[marked].astype(np.int64) << 32
    low = given[marked].astype(np.int64) & 0xFFFFFFFF
    pairs, counts = np.unique(high | low, return_counts=True)
    return np.column_stack([np.full(len(pairs), at), pairs >> 32, pairs.astype(np.int32), counts])
