"""Boxes and tracks from masks.

A mask is a (slice, row, column) array, tensor or scan of whole numbers, with 0 for background. A lesion is a
26-connected set of voxels of one value, and that value is its label, or its name in a scan that has `names`.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid.geometry.parts import Parts, Runs
from volgrid.geometry.warp import Ints
from volgrid.store import Scan
from volgrid.store.values import named
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy


class NumberedLesions(NamedTuple):
    """`numbered` has each voxel's lesion, counted from 1. The others have a row for each lesion."""

    numbered: NDArray[Any]
    corners: Ints
    labels: Ints
    voxels: Ints

    @classmethod
    def of(cls, mask: Any) -> "NumberedLesions":
        rows = (parts := _parts(mask)).table()
        numbered = parts.painted(np.arange(1, len(rows) + 1, dtype=np.int32))
        return cls(numbered, rows[:, :6], rows[:, 6], rows[:, 7])

    def overlaps(self, other: "NumberedLesions") -> tuple[Ints, Ints, Ints]:
        """The pairs of one label that share voxels: their rows here, their rows in `other`, and how many."""
        both = np.flatnonzero((self.numbered != 0) & (other.numbered != 0))
        pairs = (self.numbered.take(both) - np.int64(1)) * len(other.labels) + other.numbered.take(both) - 1
        pairs, shared = np.unique(pairs, return_counts=True)
        here, there = np.divmod(pairs, max(1, len(other.labels)))
        alike = self.labels[here] == other.labels[there]
        return here[alike], there[alike], shared[alike]


def mask_boxes(mask: Any) -> Boxes:
    """One 3D box in voxels round each lesion, in the order that a scan of the array meets them."""
    rows = _parts(mask).table()
    return Boxes(to_device(rows[:, :6].astype(np.float64), _device(mask)), label=_named(rows[:, 6], mask))


def mask_tracks(mask: Any, view: View | None = None) -> tuple[Boxes, Any]:
    """A 2D box round each 8-connected piece on each frame, and the row of `mask_boxes` that it belongs to.

    Without a `view`, frame f is slice f - 1 and a pixel is a voxel.
    """
    parts = _parts(mask)
    view = view or View.stored(Grid.unoriented(parts.runs.shape))
    if view.grid.shape != parts.runs.shape:
        raise InputError(f"The mask has the shape {parts.runs.shape}, but the view is of a scan of {view.grid.shape}.")
    if view.resliced is not None:
        raise InputError("A mask has no pieces on oblique frames until it is resampled. Use a named plane.")
    corners, owners = parts.pieces(view.axes[0])
    labels = _named(parts.labels.astype(np.int64), mask)[owners]
    shown = view.to_frames(Boxes(to_device(corners.astype(np.float64), _device(mask)), item=owners, label=labels))
    shown = shown[np.argsort(shown.frame, kind="stable")]
    return shown.replace(item=None), to_device(np.array(shown.item), shown.device)


def _parts(mask: Any) -> Parts:
    source = mask if hasattr(mask, "grid") else to_numpy(mask)
    if source.ndim != 3:
        raise InputError(f"A mask has the axes (slice, row, column), not the shape {source.shape}.")
    return Runs.read(partial(_labels, source), source.shape).connected()


def _labels(mask: Any, slices: slice) -> NDArray[Any]:
    if (values := mask[slices]).dtype.kind != "f":
        return values
    if not (np.isfinite(values) & (values == np.rint(values))).all():
        raise InputError("A mask holds whole numbers, and this one has others. Threshold it first: mask > 0.5.")
    return values.astype(np.int64)


def _named(labels: NDArray[np.int64], mask: Any) -> NDArray[Any]:
    return named(labels, mask.names if isinstance(mask, Scan) else {})


def _device(mask: Any) -> Any:
    return mask.device if is_tensor(mask) else None
