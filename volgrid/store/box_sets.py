"""A scan's box sets: a detector's boxes or a second reader's, which are kept beside its findings."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from volgrid.errors import InputError
from volgrid.geometry.boxes import LINK, Boxes
from volgrid.geometry.grid import Grid
from volgrid.store.fields import Axis, Maker, Value
from volgrid.store.keys import MissingKeyError
from volgrid.store.records import BoxSetRecord, ScanRecord

CONFIDENCE = 0.5  # a set's threshold, until one is picked


class Thresholds(NamedTuple):
    """A box counts if it has this `confidence`. `link` is how strictly slices join into lesions, as in `track`.

    `checksums` are of the scans that they were picked on, whose patients are then left out of scores.
    """

    confidence: float = CONFIDENCE
    link: float = LINK
    checksums: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Thresholds(confidence={self.confidence:g}, link={self.link:g})"


def checked_thresholds(given: object) -> Thresholds:
    if not (isinstance(given, Thresholds) and 0 <= given.confidence <= 1 and 0 <= given.link < np.inf):
        raise InputError(
            f"thresholds are what pick_thresholds gives, or Thresholds(0.4) with a confidence; not {given!r:.80}."
        )
    return given


class BoxSetSummary(Struct, frozen=True):
    """`boxes` and `lesions` are counts. `threshold` is None for a set without confidences."""

    maker: Maker
    boxes: int
    lesions: int
    on_slices: bool
    threshold: float | None


def counted(boxes: Boxes, threshold: float | None) -> Boxes:
    """Those whose confidence reaches the threshold; all, without either."""
    return boxes if threshold is None or boxes.score is None else boxes[boxes.score >= threshold]


class BoxSet:
    """One set with all that is kept about it. The module `annotations` makes, reads and stores these."""

    __slots__ = ("_record",)

    def __init__(self, record: BoxSetRecord) -> None:
        self._record = record

    @property
    def grid(self) -> Grid:
        """The grid that the set was made on, which its scan may have lost since."""
        return self._record.grid.build()

    @property
    def boxes(self) -> Boxes:
        """All of them, in the voxels of `grid`. A box's `item` is its lesion."""
        record = self._record
        corners = np.reshape(record.corners, (-1, 6))
        return Boxes(corners, np.array(record.lesions, np.int64), None, np.array(record.labels, object), record.scores)

    @property
    def maker(self) -> Maker:
        return self._record.maker

    @property
    def slice_axis(self) -> Axis | None:
        """The array axis along which each box lies on one slice, or None for 3D boxes."""
        return self._record.slice_axis

    @property
    def link(self) -> float | None:
        """The strictness that joined its slices into lesions, or None if the maker gave the lesions."""
        return self._record.link

    @property
    def picked_threshold(self) -> float | None:
        return self._record.threshold

    @property
    def threshold(self) -> float | None:
        """The confidence from which a box counts, or None for a set without confidences."""
        if self._record.scores is None:
            return None
        return CONFIDENCE if self.picked_threshold is None else self.picked_threshold

    @property
    def meta(self) -> Mapping[str, Value]:
        return self._record.meta

    def has_same_boxes(self, other: "BoxSet") -> bool:
        """From the same kind of maker, whatever their thresholds and their lesions."""
        compared = ("grid", "maker", "corners", "labels", "scores")
        return all(getattr(self._record, name) == getattr(other._record, name) for name in compared)


class BoxSets(Mapping[str, Boxes]):
    """Each set's boxes by its name. A box's `item` is the lesion that it belongs to, and its `score` its confidence."""

    def __init__(self, key: str, record: ScanRecord, from_native: Callable[[Boxes], Boxes]) -> None:
        self._key, self._scan_record, self._from_native = key, record, from_native

    def __getitem__(self, name: str) -> Boxes:
        record = self._record(name)
        native = self._scan_record.native.grid.build()
        if not record.grid.build().matches(native):
            raise InputError(
                f"{self._key}: its box set {name} was made on {record.grid.build()}, but the scan has been replaced "
                f"by one on another grid, {native}. Make the set again, or ingest the old scan again."
            )
        return self._from_native(BoxSet(record).boxes)

    def counted(self, name: str) -> Boxes:
        """The set's boxes whose confidence reaches its threshold; all of them if they have no confidences."""
        return counted(self[name], BoxSet(self._record(name)).threshold)

    def summary(self, name: str) -> BoxSetSummary:
        """Who made the set, what it holds, and its threshold."""
        record = self._record(name)
        return BoxSetSummary(
            maker=record.maker,
            boxes=len(record.corners),
            lesions=len(set(record.lesions)),
            on_slices=record.slice_axis is not None,
            threshold=BoxSet(record).threshold,
        )

    def _record(self, name: str) -> BoxSetRecord:
        if name not in self:
            has = ", ".join(self) or "none"
            raise MissingKeyError(f"{self._key} has no box set {name!r}. It has {has}.")
        return self._scan_record.box_sets[name]

    def __contains__(self, name: object) -> bool:
        return name in self._scan_record.box_sets

    def __iter__(self) -> Iterator[str]:
        return iter(self._scan_record.box_sets)

    def __len__(self) -> int:
        return len(self._scan_record.box_sets)

    def __repr__(self) -> str:
        return f"BoxSets({', '.join(self)})"
