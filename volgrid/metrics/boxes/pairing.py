"""Lines up reference and predicted boxes by item, for the matching kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.ids import factorize, id_array, run_edges, same_label
from volgrid_kernels.arrays import Ragged
from volgrid_kernels.threads import run_blocks

MAX_PAIRS = 10_000**2
_BLOCK_ITEMS = 2_000


@dataclass(frozen=True, slots=True)
class PairedSide:
    """Boxes with each item's together. A key is frame × `Pairing.labels` + the label's number."""

    boxes: Boxes
    ragged: Ragged

    @property
    def counts(self) -> NDArray[np.int64]:
        return self.ragged.stops - self.ragged.starts

    def part(self, start: int, stop: int) -> Ragged:
        return self.ragged._replace(starts=self.ragged.starts[start:stop], stops=self.ragged.stops[start:stop])

    def rows(self) -> NDArray[np.int64]:
        """The rows of the items' boxes, item after item."""
        counts = self.counts
        return np.repeat(self.ragged.starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


@dataclass(frozen=True, slots=True)
class Pairing:
    items: NDArray[Any]
    truth: PairedSide
    predicted: PairedSide
    labels: int
    device: Any

    def in_blocks(self, work: Callable[[Ragged, Ragged, slice], None]) -> None:
        """Call `work(truth, predicted, items)` on blocks of items, on all cores."""
        run_blocks(
            lambda start, stop: work(
                self.truth.part(start, stop), self.predicted.part(start, stop), slice(start, stop)
            ),
            len(self.items),
            min_block=_BLOCK_ITEMS,
        )

    def summed_iou(self) -> NDArray[np.float64]:
        """Each item's largest summed IoU."""
        from volgrid_kernels.matching import match

        totals = np.empty(len(self.items))
        self.in_blocks(lambda truth, predicted, part: match(truth, predicted, totals[part]))
        return totals


def pair_up(truth: Boxes, predicted: Boxes, items: ArrayLike | None, by_label: bool = False) -> Pairing:
    """Group both sides by `items` (all ids, sorted, if None). Boxes without items are all one item, 0."""
    sides = truth, predicted
    _check(sides, by_label)
    columns = [np.zeros(len(boxes), np.int64) if boxes.item is None else boxes.item for boxes in sides]
    edges = [run_edges(column) for column in columns]
    unnamed = items is None and truth.item is None and predicted.item is None
    asked = np.zeros(int(unnamed), np.int64) if items is None else id_array(items)
    if asked.ndim != 1:
        raise InputError(f"items must be a list or a flat array of ids, not {items!r:.60}.")
    ids, (*runs, wanted) = factorize(*(column[edge[:-1]] for column, edge in zip(columns, edges, strict=True)), asked)
    grouped = [_grouped(*side, len(ids)) for side in zip(sides, runs, edges, strict=True)]
    keys, labels = _keys([boxes for boxes, _, _ in grouped], by_label)
    chosen = slice(None) if items is None else wanted
    width = 2 * max((boxes.ndim for boxes in sides if len(boxes)), default=2)
    first, second = (
        PairedSide(boxes, Ragged(boxes.corners.reshape(-1, width), key, starts[chosen], stops[chosen]))
        for (boxes, starts, stops), key in zip(grouped, keys, strict=True)
    )
    pairing = Pairing(ids[chosen], first, second, labels, truth.device or predicted.device)
    if len(truth) * len(predicted) > MAX_PAIRS:
        refuse_crowded(pairing.items, first.counts, second.counts)
    return pairing


def refuse_crowded(items: NDArray[Any], wanted: NDArray[Any], given: NDArray[Any]) -> None:
    """From each item's counts of reference and predicted boxes."""
    if (pairs := wanted * given).max(initial=0) > MAX_PAIRS:
        raise InputError(
            f"Item {items.tolist()[pairs.argmax()]!r} has {pairs.max():,} pairs of a reference and a predicted "
            f"box, past the limit of {MAX_PAIRS:,}. Give each scan its own item id, or thin the boxes with volgrid.nms."
        )


def _check(sides: tuple[Boxes, Boxes], by_label: bool) -> None:
    for boxes in sides:
        if not isinstance(boxes, Boxes):
            raise InputError(f"Scores take Boxes, not {type(boxes).__name__}. Wrap the corners in volgrid.Boxes.")
    truth, predicted = sides
    if truth.device is not None and predicted.device is not None and truth.device != predicted.device:
        raise InputError(f"The boxes are on {truth.device} and {predicted.device}. Move them to one device.")
    if by_label and any(len(boxes) and boxes.label is None for boxes in sides):
        raise InputError("Scoring by label needs a label on both the reference and the predicted boxes.")
    if len(truth) and len(predicted):
        if truth.ndim != predicted.ndim:
            raise InputError(
                f"The reference boxes are {truth.ndim}D and the predicted ones {predicted.ndim}D. "
                "Convert one side with volgrid.metrics.track_boxes or frame_boxes."
            )
        if (truth.item is None) != (predicted.item is None):
            raise InputError("Only one side's boxes have item ids. Give them to both, or to neither for one item.")


def _grouped(
    boxes: Boxes, runs: NDArray[np.int64], edges: NDArray[np.int64], count: int
) -> tuple[Boxes, NDArray[np.int64], NDArray[np.int64]]:
    """The boxes with each item's together, and where each of the `count` items starts and stops."""
    starts, stops = np.zeros((2, count), np.int64)
    starts[runs], stops[runs] = edges[:-1], edges[1:]
    if (stops - starts).sum() == len(boxes):  # no item has two runs, so nothing need move
        return boxes, starts, stops
    codes = np.repeat(runs, np.diff(edges))
    stops = np.bincount(codes, minlength=count).cumsum()
    return boxes[np.argsort(codes, kind="stable")], np.r_[0, stops[:-1]], stops


def label_numbers(*sides: Boxes) -> tuple[NDArray[Any], list[NDArray[np.int64]]]:
    """The distinct labels, as `same_label` spells them, and each box's place among them."""
    distinct, codes = factorize(*(np.full(len(boxes), "") if boxes.label is None else boxes.label for boxes in sides))
    if distinct.dtype.kind not in "OU":
        return distinct, codes
    names, (merged,) = factorize(id_array([same_label(str(label)) for label in distinct]))
    return names, [merged[column] for column in codes]


def _keys(sides: list[Boxes], by_label: bool) -> tuple[list[NDArray[np.int64]], int]:
    if not by_label:
        return [boxes.frame for boxes in sides], 1
    names, codes = label_numbers(*sides)
    keys = [boxes.frame * len(names) + column for boxes, column in zip(sides, codes, strict=True)]
    for key in keys:
        key.flags.writeable = False  # like a frame column, so that one compiled kernel serves both
    return keys, max(len(names), 1)
