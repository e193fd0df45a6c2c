"""Finds the sessions that a dataset will read, and refuses at once those that it could not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec import Struct

from volgrid.data.levels import Levels, Rules, levels_of
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.store import Scan, Session, Store
from volgrid.store.records import GridRecord, Layout, Matrix, When

Missing = Literal["error", "skip", "zeros"]


class Source(Struct, frozen=True, array_like=True):
    key: str
    layout: Layout
    levels: Levels


class Visit(Struct, frozen=True, array_like=True):
    """All that reading a session takes, as it was when the dataset was built. `lesions` are boxes to sample around."""

    key: str
    date: When
    grid: GridRecord
    images: list[Source | None]
    mask: Source | None
    corners: Matrix
    labels: list[str]
    reviewed: bool
    lesions: Matrix

    @property
    def boxes(self) -> Boxes:
        return Boxes(np.array(self.corners).reshape(-1, 6), label=np.array(self.labels, object))


@dataclass(slots=True)
class Selection:
    """What is asked of each session. `visits` fills in the fields after `normalise`."""

    sequences: Sequence[str]
    mask: str | None
    boxes: str | None
    missing: Missing
    normalise: Rules
    skipped: list[str] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)
    mask_dtype: type = np.uint8

    def visits(self, store: Store, subjects: Sequence[str] | None) -> Iterator[Visit]:
        """By subject, and then by date."""
        if isinstance(self.sequences, str) or not len(self.sequences):
            raise InputError(f'sequences is a list of names, such as ["T1", "FLAIR"], not {self.sequences!r}.')
        if self.missing not in ("error", "skip", "zeros"):
            raise InputError(f'missing is "error", "skip" or "zeros", not {self.missing!r}.')
        if isinstance(subjects, str):
            raise InputError(f"subjects is a list of names, such as [{subjects!r}].")
        for subject in store.subjects if subjects is None else dict.fromkeys(subjects):
            for session in store.sessions(subject):
                if self._usable(session):
                    yield self._visit(session)
                else:
                    self.skipped.append(session.key)
        if unseen := [name for name in self.sequences if name not in self.channels]:
            raise InputError(
                f"{store.url}: no usable session of these subjects has {unseen[0]!r} ({len(self.skipped)} were "
                "skipped). Check the names of the sequences and the mask against `volgrid ls`."
            )

    def _usable(self, session: Session) -> bool:
        """Zeros never stand in for a mask or for boxes: that would teach a network that the scan is healthy."""
        targets = [name for name in (self.mask, self.boxes) if name]
        absent = [name for name in (*self.sequences, *targets) if name not in session]
        if absent and self.missing == "error":
            raise InputError(
                f"{session.key} has no sequence {absent[0]!r}; it has {', '.join(session)}. "
                'Check the name, or pass missing="skip" or missing="zeros".'
            )
        if self.missing == "zeros":
            return all(name in session for name in targets) and any(name in session for name in self.sequences)
        return not absent

    def _visit(self, session: Session) -> Visit:
        names = [name for name in (*self.sequences, self.mask, self.boxes) if name and name in session]
        scans = dict(zip(names, session.aligned(names), strict=True))
        mask = scans[self.mask] if self.mask else None
        if self.boxes and (drawn := scans[self.boxes]).kind == "mask" and not drawn.reviewed:
            found, reviewed = _rows(drawn.components), True
        else:
            annotated = [scans[self.boxes]] if self.boxes else scans.values()
            found = list(dict.fromkeys(row for scan in annotated for row in _rows(scan.boxes)))
            reviewed = any(scan.reviewed for scan in annotated)
        corners = [list(row) for row, _ in found]
        return Visit(
            session.key,
            session.date,
            scans[names[0]]._voxels.grid,
            [self._image(name, scans[name]) if name in scans else None for name in self.sequences],
            None if mask is None else self._mask(mask),
            corners,
            [label for _, label in found],
            reviewed,
            corners or ([] if mask is None else mask.components.corners.tolist()),
        )

    def _image(self, name: str, scan: Scan) -> Source:
        count = scan.shape[0] if scan.ndim == 4 else 1
        if self.channels.setdefault(name, count) != count:
            raise InputError(
                f"{scan.key} has {count} volumes along its fourth axis, and earlier scans of {name} have "
                f"{self.channels[name]}. Leave its subject out."
            )
        return Source(scan.key, scan._voxels.layout, levels_of(scan, self.normalise))

    def _mask(self, scan: Scan) -> Source:
        if scan.kind != "mask":
            raise InputError(f"{scan.key} is stored as an image. Ingest it with kind `mask` in a manifest.")
        if scan.ndim == 4 and scan.shape[0] > 1:
            raise InputError(f"{scan.key} has {scan.shape[0]} volumes. Give a mask with one label a voxel.")
        if scan.stats.min < 0 or scan.stats.max > 255:
            self.mask_dtype = np.int32
        return Source(scan.key, scan._voxels.layout, levels_of(scan, None))


def _rows(boxes: Boxes) -> list[tuple[tuple[float, ...], str]]:
    return list(zip(map(tuple, boxes.corners.tolist()), map(str, np.asarray(boxes.label)), strict=True))
