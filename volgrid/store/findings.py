"""What has been seen in a scan: findings, and the boxes and labels that a record keeps of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.store.records import Annotations, ScanRecord

BoxKind = Literal["slice", "volume", "mask"]


class MaskLabel(NamedTuple):
    """The voxels of the mask `key` that have the label `value`."""

    key: str
    value: int


class _Corners:
    corners: NDArray[np.float64]

    def __init__(self, corners: ArrayLike) -> None:
        self.corners = Boxes(np.atleast_2d(corners)).corners
        if self.corners.shape[1] != 6 or not len(self.corners):
            raise InputError(f"A finding's box has six corners in voxels, x1 y1 z1 x2 y2 z2; not {corners!r:.80}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and np.array_equal(self.corners, other.corners)

    def __hash__(self) -> int:
        return hash(self.corners.tobytes())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.corners.tolist()})"


class SliceBoxes(_Corners):
    """Boxes drawn on slices, as (n, 6) `corners` in voxels. One on slice 4 has z1 = 4 and z2 = 5."""


class VolumeBox(_Corners):
    """One 3D box, as six `corners` in voxels. It says nothing of the outline on any slice."""

    def __init__(self, corners: ArrayLike) -> None:
        super().__init__(np.ravel(corners))
        self.corners = self.corners[0]


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing seen in a scan. Without a `place` it is of the whole scan."""

    label: str
    sentence: str | None = None
    place: MaskLabel | SliceBoxes | VolumeBox | None = None


class Described(NamedTuple):
    """The labels `values` of the mask `key`, which one `text` describes: a sentence, or else their `label`."""

    key: str
    values: list[int]
    text: str
    label: str


def described_masks(findings: Iterable[Finding]) -> list[Described]:
    """Of those that have a mask and words. The instances of one finding have one sentence, and so come together."""
    found: dict[tuple[str, str], Described] = {}
    for one in findings:
        if isinstance(place := one.place, MaskLabel) and (text := one.sentence or one.label):
            label = "" if one.label.isdecimal() and one.sentence else one.label
            values = found.setdefault((place.key, text), Described(place.key, [], text, label)).values
            values += [] if place.value in values else [place.value]
    return list(found.values())


def box_kinds(drawn: Annotations) -> list[BoxKind]:
    """A box of unknown source counts as drawn on a slice if it is one slice thick."""
    return [
        "mask" if "/" in source else "slice" if source == "slice" or (not source and z2 - z1 == 1) else "volume"
        for source, (_, _, z1, _, _, z2) in zip(drawn.box_sources, drawn.corners, strict=True)
    ]


def label_name(mask: ScanRecord, value: int) -> str:
    """A label without a name is called by its number, unless it is the 1 of a binary mask."""
    return mask.names.get(value, "" if not mask.names and mask.native.stats.max == 1 else str(value))


def mask_findings(key: str, mask: ScanRecord, values: list[int] | None = None) -> list[Finding]:
    """Of the labels that the mask has, or of those among `values`. An ignored label is no finding."""
    return [
        Finding(label_name(mask, value), mask.sentences.get(value), MaskLabel(key, value))
        for value in mask.native.label_counts
        if (values is None or value in values) and not (mask.regions and value == mask.regions.ignore)
    ]


def drawn_findings(drawn: Annotations, boxes: Boxes, kinds: tuple[BoxKind, ...]) -> list[Finding]:
    """Each of `boxes` has its row in `drawn` as its item. Those on slices join if they agree in label and sentence."""
    on_slices, findings = defaultdict(list), []
    for corners, row, kind in zip(boxes.corners, () if boxes.item is None else boxes.item, kinds, strict=True):
        about = drawn.box_labels[row], drawn.box_sentences[row] or None
        if kind == "slice":
            on_slices[about].append(corners)
        elif kind == "volume":
            findings.append(Finding(*about, VolumeBox(corners)))
    whole = [Finding(label, text or None) for label, text in zip(drawn.labels, drawn.label_sentences, strict=True)]
    return [*(Finding(*about, SliceBoxes(rows)) for about, rows in on_slices.items()), *findings, *whole]
