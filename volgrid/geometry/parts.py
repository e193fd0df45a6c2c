"""The connected parts of a label array, held as runs along its rows."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.warp import Ints
from volgrid_kernels import runs as kernels
from volgrid_kernels.arrays import readonly

SLAB_VOXELS = 1 << 22
_IN_PLANE = np.array([(0, -1, 1), (0, 0, 1), (0, 1, 1)], np.int64)  # as in `reach`: the 8 neighbours on a slice


@cache
def reach(steps: int = 0, *, corners: bool = False) -> Ints:
    """What `steps` dilations with 18 neighbours reach, and then with `corners` one more with 26."""
    span = range(-steps - corners, steps + corners + 1)
    rows = []
    for z, y in product(span, span):
        spent = max(abs(z) - corners, 0) + max(abs(y) - corners, 0)
        rows += [(z, y, min(steps, 2 * steps - spent) + corners)] * (spent <= 2 * steps)
    return np.array(rows, np.int64)


class Runs(NamedTuple):
    """As in `volgrid_kernels.runs`, of an array of `shape`."""

    shape: tuple[int, ...]
    rows: Ints
    runs: NDArray[Any]

    @classmethod
    def of(cls, labels: NDArray[Any]) -> "Runs":
        lines = readonly(labels.view(np.uint8) if labels.dtype == bool else labels).reshape(-1, labels.shape[2])
        narrow = np.can_cast(lines.dtype, np.int32) or not lines.size or -(2**31) <= lines.min() <= lines.max() < 2**31
        lines = lines if narrow else readonly(lines.astype(np.int64))
        kernels.count_runs(lines, rows := np.empty(len(lines) + 1, np.int64))
        kernels.list_runs(lines, rows, runs := np.empty((rows[-1], 3), np.int32 if narrow else np.int64))
        return cls(labels.shape, rows, runs)

    @classmethod
    def read(cls, read: Callable[[slice], NDArray[Any]], shape: tuple[int, ...]) -> "Runs":
        """`read` gives the labels of some slices, so that the whole array is never held."""
        depth = max(4, SLAB_VOXELS // max(1, shape[1] * shape[2]))
        slabs = [cls.of(read(slice(start, start + depth))) for start in range(0, max(shape[0], 1), depth)]
        rows = np.concatenate([[0], *(np.diff(slab.rows) for slab in slabs)]).cumsum()
        return cls(shape, rows, np.concatenate([slab.runs for slab in slabs]))

    def connected(self, steps: Ints | None = None) -> "Parts":
        """Voxels of one label are connected if they are within `steps`: by default, if they share a corner."""
        steps = reach(corners=True) if steps is None else steps
        earlier = steps[(steps[:, 0] < 0) | ((steps[:, 0] == 0) & (steps[:, 1] <= 0))]
        firsts = np.arange(len(self.runs))
        kernels.near_runs(self.rows, self.runs, self.rows, self.runs, self.shape[1], earlier, firsts, True)
        is_first = firsts == np.arange(len(firsts))
        return self._parts((is_first.cumsum(dtype=np.int32) - 1)[firsts], self.runs[is_first, 2])

    def numbered(self) -> "Parts":
        """Each label is one part, connected or not, and all count as the label 1."""
        values, owners = np.unique(self.runs[:, 2], return_inverse=True)
        return self._replace(runs=np.where([True, True, False], self.runs, 1))._parts(owners, np.ones_like(values))

    def _parts(self, owners: NDArray[Any], labels: NDArray[Any]) -> "Parts":
        return Parts(self, owners, labels, np.bincount(owners, self.runs[:, 1] - self.runs[:, 0], len(labels)))


class Parts(NamedTuple):
    """`owners` has each run's part. The others have a row for each part, in the order that the array meets them."""

    runs: Runs
    owners: NDArray[Any]
    labels: NDArray[Any]
    voxels: NDArray[Any]

    def near(self, other: "Parts", steps: Ints | None = None) -> tuple[Ints, Ints, NDArray[Any]]:
        """The pairs of one label that are within `steps`, or else overlap: their rows here and in `other`, and, for
        those that overlap, by how many voxels."""
        ours, theirs, steps = self.runs, other.runs, reach() if steps is None else steps
        arguments = (ours.rows, ours.runs, theirs.rows, theirs.runs, ours.shape[1], steps)
        count = kernels.near_runs(*arguments, np.empty(0, np.int64), False)
        kernels.near_runs(*arguments, pairs := np.empty(2 * count, np.int64), False)
        one, two = ours.runs[pairs[::2]], theirs.runs[pairs[1::2]]
        shared = np.minimum(one[:, 1], two[:, 1]) - np.maximum(one[:, 0], two[:, 0])
        width = max(len(other.labels), 1)
        keys, places = np.unique(
            self.owners[pairs[::2]] * np.int64(width) + other.owners[pairs[1::2]], return_inverse=True
        )
        return *np.divmod(keys, width), np.bincount(places, shared, len(keys))

    def extents(self) -> Ints:
        """(part, 2, 3): the start and the end of each one's box, as (slice, row, column)."""
        ends = np.empty((len(self.labels), 2, 3), np.int64)
        ends[:, 0], ends[:, 1] = self.runs.shape, 0
        z, y = np.divmod(self._lines(), self.runs.shape[1])
        first, last = self.runs.runs[:, :2].T.astype(np.int64)
        for axis, (start, end) in enumerate([(z, z + 1), (y, y + 1), (first, last)]):
            np.minimum.at(ends[:, 0, axis], self.owners, start)
            np.maximum.at(ends[:, 1, axis], self.owners, end)
        return ends

    def table(self) -> Ints:
        """(x1, y1, z1, x2, y2, z2, label, voxel count) of each."""
        corners = self.extents()[..., ::-1].reshape(-1, 6)
        return np.column_stack([corners, self.labels, self.voxels.astype(np.int64)])

    def pieces(self, axis: int) -> tuple[Ints, Ints]:
        """As `pieces_along`, with the row of the part that each piece is of."""
        if axis != 0:
            corners, numbers = pieces_along(self.painted(np.arange(1, len(self.labels) + 1, dtype=np.int32)), axis)
            return corners, numbers - 1
        pieces = self.runs.connected(_IN_PLANE)
        parts = np.empty(len(pieces.labels), np.int64)
        parts[pieces.owners] = self.owners
        return pieces.table()[:, :6], parts

    def painted(self, values: NDArray[Any], box: Sequence[Any] | None = None) -> NDArray[Any]:
        """Each part filled with its entry of `values`, within the start and the end of a `box` that holds those that
        are not 0. Booleans become bytes."""
        values = values.view(np.uint8) if values.dtype == bool else values
        start, end = np.array([(0, 0, 0), self.runs.shape] if box is None else box)
        runs, out = np.flatnonzero(values[self.owners]), np.zeros(end - start, values.dtype)
        z, y = np.divmod(np.searchsorted(self.runs.rows, runs, "right") - 1, self.runs.shape[1])
        lines, moved = (z - start[0]) * out.shape[1] + y - start[1], self.runs.runs[runs] - np.int32(start[2])
        moved[:, 2] = values[self.owners[runs]]
        kernels.paint_runs(lines, moved, out.reshape(-1, out.shape[2]))
        return out

    def _lines(self) -> Ints:
        return np.repeat(np.arange(len(self.runs.rows) - 1), np.diff(self.runs.rows))


def parts_of(labels: NDArray[Any]) -> Parts:
    """26-connected."""
    return Runs.of(labels).connected()


def pieces_along(labels: NDArray[Any], axis: int) -> tuple[Ints, Ints]:
    """(x1, y1, z1, x2, y2, z2) round each 8-connected piece of each slice along an axis, and each piece's label."""
    axes = [axis, *(other for other in range(3) if other != axis)]
    pieces = Runs.of(labels.transpose(axes)).connected(_IN_PLANE)
    extents = pieces.extents()[..., np.argsort(axes)]
    return extents[..., ::-1].reshape(-1, 6), pieces.labels.astype(np.int64)
