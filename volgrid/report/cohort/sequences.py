"""What is known of a cohort's scans, as arrays, a sequence at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.grid import axis_codes
from volgrid.report.cohort.rarity import commonest
from volgrid.store import Scan
from volgrid.store.keys import sequence_of
from volgrid.store.listing import label_counts, plain_grid


class Label(NamedTuple):
    """Its usual name, the rows of the masks that have it, and its volume in each. `ml` is NaN without a spacing."""

    name: str | None
    rows: list[int]
    voxels: NDArray[np.float64]
    ml: NDArray[np.float64]


class Intensities(NamedTuple):
    """Each has a value for each scan. `low` and `high` are the percentiles 0.5 and 99.5."""

    least: NDArray[np.float64]
    low: NDArray[np.float64]
    median: NDArray[np.float64]
    high: NDArray[np.float64]
    greatest: NDArray[np.float64]


class SequenceScans:
    """The images, or the masks, that have one sequence name. Arrays have a row for each, in the order of `scans`."""

    def __init__(self, name: str, scans: Sequence[Scan]) -> None:
        self.name = name
        self.scans = scans
        self.kind = scans[0].kind
        self.keys = [scan.key for scan in scans]
        self._grids = [plain_grid(scan) for scan in scans]  # a `Grid` for each scan would be slow in a large cohort

    @classmethod
    def all_of(cls, scans: Iterable[Scan]) -> list["SequenceScans"]:
        """The commonest first."""
        members = defaultdict[tuple[str, str], list[Scan]](list)
        for scan in scans:
            members[scan.kind, sequence_of(scan.key)].append(scan)
        ordered = sorted(members, key=lambda group: (-len(members[group]), group))
        return [cls(name, members[kind, name]) for kind, name in ordered]

    @cached_property
    def shapes(self) -> NDArray[np.int64]:
        return np.array([grid.shape for grid in self._grids])

    @cached_property
    def has_spacing(self) -> NDArray[np.bool_]:
        return np.array([grid.has_spacing for grid in self._grids])

    @cached_property
    def spacings_mm(self) -> NDArray[np.float64]:
        """NaN for a scan without a spacing."""
        return np.where(self.has_spacing[:, None], np.linalg.norm(self._axes, axis=1), np.nan)

    @cached_property
    def voxels_ml(self) -> NDArray[np.float64]:
        """NaN for a scan without a spacing."""
        # Only a single slice can lack a thickness, so no other scan's grid is built.
        has_volume = np.array([grid.shape[0] > 1 or grid.build().has_volume for grid in self._grids])
        volumes_ml = np.abs(np.linalg.det(self._axes)) / 1000
        return np.where(has_volume & self.has_spacing, volumes_ml, np.nan)

    @cached_property
    def orientations(self) -> list[str]:
        """With "none" for a scan without one."""
        directions = self._axes / np.linalg.norm(self._axes, axis=1, keepdims=True)
        pairs = zip(directions, self._grids, strict=True)
        return [axis_codes(axes) if grid.oriented else "none" for axes, grid in pairs]

    @cached_property
    def intensities(self) -> Intensities:
        rows = []
        for scan in self.scans:
            stats = scan.stats
            rows.append(
                (stats.min, stats.percentiles[0.5], stats.percentiles[50.0], stats.percentiles[99.5], stats.max)
            )
        return Intensities(*np.array(rows, np.float64).T)

    @cached_property
    def labels(self) -> dict[int, Label]:
        """Those of masks, by value."""
        rows = defaultdict[int, list[int]](list)
        counts = defaultdict[int, list[int]](list)
        names = defaultdict[int, list[str]](list)
        for row, scan in enumerate(self.scans):
            own_names = scan.names
            for value, count in label_counts(scan).items():
                rows[value].append(row)
                counts[value].append(count)
                if own_names.get(value):
                    names[value].append(own_names[value])
        labels = {}
        for value in sorted(rows):
            voxels = np.array(counts[value], np.float64)
            labels[value] = Label(commonest(names[value]), rows[value], voxels, voxels * self.voxels_ml[rows[value]])
        return labels

    @cached_property
    def _axes(self) -> NDArray[np.float64]:
        """(scans, 3, 3): each column is the step in mm along one array axis."""
        return np.array([grid.affine for grid in self._grids])[:, :3, :3]
