"""What has been seen in a scan: findings and their places."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes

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
    for finding in findings:
        place = finding.place
        text = finding.sentence or finding.label
        if not isinstance(place, MaskLabel) or not text:
            continue
        label = "" if finding.label.isdecimal() and finding.sentence else finding.label
        described = found.setdefault((place.key, text), Described(place.key, [], text, label))
        if place.value not in described.values:
            described.values.append(place.value)
    return list(found.values())


class FindingBox(NamedTuple):
    """In the native voxels. `source` is "slice", "volume", the key of the mask that gave the box, or "" if unknown."""

    corners: list[float]
    label: str
    source: str
    sentence: str = ""
    score: float | None = None
