"""A scan in memory, which answers as it would if it were stored."""

from functools import cached_property
from typing import Any, cast

from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.geometry.grid import Grid
from volgrid.store import commits
from volgrid.store.fields import FourthAxis, PlainGrid, Stats
from volgrid.store.records import Layout, ScanRecord, Voxels
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid.store.summaries import intensity_stats


def unstored(voxels: NDArray[Any], grid: Grid) -> Voxels:
    """What the record of a `HeldScan` has in place of a stored array."""
    layout = Layout("", voxels.shape, voxels.dtype.name, voxels.shape, voxels.shape, 0)
    return Voxels(layout, PlainGrid.of(grid), Stats(0, 0.0, 0.0, 0.0, 0.0, {}), [])


class HeldScan(Scan):
    """It has no registration and no links, so it never asks a storage. What a stored scan's record says of the voxels
    is worked out when it is first wanted."""

    def __init__(self, key: str, record: ScanRecord, voxels: NDArray[Any]) -> None:
        super().__init__(cast(Storage, None), key, record)
        self._held = voxels
        self.stored = cast(Any, voxels)

    @classmethod
    def with_fourth_axis(cls, scan: Scan, fourth_axis: FourthAxis) -> "HeldScan":
        """The scan's native voxels, with their fourth axis taken as that."""
        record = scan._record
        origin = replace(record.origin, fourth_axis=fourth_axis)
        native = replace(record.native, channel_stats=[])
        record = replace(record, origin=origin, native=native, registration=None, mask_of=None)
        return cls(scan.key, record, scan.stored[...])

    @cached_property
    def stats(self) -> Stats:
        return intensity_stats(self._held, (self.slope, self.intercept), self._record.origin.padding)

    @property
    def _native_stats(self) -> Stats:
        return self.stats

    @cached_property
    def checksum(self) -> str:
        origin = self._record.origin
        return commits.digest(self._held, self.grid, (self.slope, self.intercept), origin.time_step_s, origin.rgb)
