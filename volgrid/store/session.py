"""The scans of one visit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, layout
from volgrid.store.fields import When, date_order
from volgrid.store.keys import MissingKeyError, is_baseline, natural_order, subject_of
from volgrid.store.misplacement import DECIDE
from volgrid.store.placement import require_placed
from volgrid.store.records import ScanRecord, SubjectRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage


class Session(Mapping[str, Scan]):
    """Native scans by sequence name, as they were when the session was looked up."""

    def __init__(self, storage: Storage, key: str) -> None:
        self._storage, self.key = storage, key
        self._scans = {
            name: Scan(storage, f"{key}/{name}", record)
            for name in catalog.children(storage, key)
            if (record := layout.read(storage, f"{key}/{name}", ScanRecord))
        }

    @property
    def sequences(self) -> list[str]:
        return list(self._scans)

    @property
    def date(self) -> When:
        """The earliest of its scans' dates."""
        return min((scan.date for scan in self._scans.values()), key=date_order, default=None)

    @property
    def grid(self) -> Grid:
        """The grid that all its scans share, natively or after registration."""
        return self.aligned(self.sequences)[0].grid

    def aligned(self, sequences: Sequence[str]) -> list[Scan]:
        """Those scans on one grid: the subject's reference if the session is registered, else the one they share."""
        scans = self._named(sequences)
        if any(scan.registration for scan in self._scans.values()):
            for scan in scans:
                if scan.registration and scan.registration.withheld and scan.aligned is not scan:
                    raise InputError(f"{scan.key}: its registration is doubtful: {scan.registration.doubt}. {DECIDE}")
            return [scan.aligned for scan in scans]
        for scan in scans[1:]:
            if scan._voxels.grid != scans[0]._voxels.grid:
                scan._require_grid(scans[0].grid, scans[0].key)
        return scans

    def placed(self, sequences: Sequence[str]) -> Grid:
        """The grid to cut those scans on, in the millimetres of `Scan.placed`; refused if they cannot be related.

        It is the subject's reference grid where the first is registered beyond doubt, and otherwise that scan's own.
        """
        first, *others = self._named(sequences)
        for scan in others:
            require_placed(first, scan)
        if (registration := first._placing[1]) and registration.sure:
            subject = layout.read(self._storage, subject_of(self.key), SubjectRecord)
            if subject and subject.reference:
                return subject.reference.grid.build()
        return first.placed

    def read(self, sequences: Sequence[str], region: Sequence[slice] = ()) -> NDArray[Any]:
        """Aligned values as (channel, slice, row, column). A scan with a fourth axis gives that many channels."""
        if len(region) not in (0, 3) or not all(isinstance(along, slice) for along in region):
            raise InputError(f"A region is three slices, such as np.s_[40:56, :, :], not {region!r}.")
        blocks = [scan[(..., *region)] for scan in self.aligned(sequences)]
        return np.concatenate([block[None] if block.ndim == 3 else block for block in blocks])

    def _named(self, sequences: Sequence[str]) -> list[Scan]:
        if isinstance(sequences, str) or not len(sequences):
            raise InputError(f"Give a list of one or more sequences, such as {self.sequences[:2]}, not {sequences!r}.")
        return [self[name] for name in sequences]

    def __getitem__(self, sequence: str) -> Scan:
        if sequence not in self._scans:
            raise MissingKeyError(f"{self.key} has no sequence {sequence!r}. It has {', '.join(self._scans)}.")
        return self._scans[sequence]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scans)

    def __len__(self) -> int:
        return len(self._scans)

    def __repr__(self) -> str:
        return f"Session({self.key!r}, {', '.join(self._scans)})"


def session_order(session: Session) -> tuple[Any, ...]:
    return date_order(session.date), not is_baseline(session.key), natural_order(session.key)
