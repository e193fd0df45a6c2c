"""One stored scan, read on demand."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.moving import moved_boxes
from volgrid.store import catalog, layout
from volgrid.store.arrays.indexing import split_index
from volgrid.store.arrays.shards import read_block
from volgrid.store.records import Kind, Layout, Registration, ScanRecord, Stats, SubjectRecord, Value, When
from volgrid.store.storage import Storage
from volgrid.store.values import named, real_dtype, real_values


class StoredVoxels:
    """A scan's numbers as its file held them, with NumPy indexing."""

    def __init__(self, storage: Storage, key: str, layout: Layout) -> None:
        self._storage, self._key, self._layout = storage, key, layout
        self.shape, self.dtype, self.chunks = layout.shape, np.dtype(layout.dtype), layout.chunks

    def __getitem__(self, index: Any) -> NDArray[Any]:
        positions, picks = split_index(index, self.shape)
        picked = read_block(self._storage, self._key, self._layout, positions)[picks]
        return picked.copy() if picked.ndim and min(picked.strides) < 0 else picked  # torch refuses reversed views

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


class Scan:
    """Voxels as (slice, row, column), with any fourth axis in front. Indexing follows NumPy and gives real values.

    A scan is a snapshot: it goes on reading the voxels that its key named when it was looked up.
    """

    def __init__(self, storage: Storage, key: str, record: ScanRecord, *, resampled: bool = False) -> None:
        self._storage, self._record, self._resampled = storage, record, resampled
        self._voxels = record.aligned if resampled and record.aligned else record.native
        self.key = key
        self.stored = StoredVoxels(storage, key, self._voxels.layout)

    @cached_property
    def grid(self) -> Grid:
        return self._voxels.grid.build()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of reads: the stored dtype if the scan is unscaled, else float32."""
        return real_dtype(self.stored.dtype, self.slope, self.intercept)

    @property
    def slope(self) -> float:
        """A real value is `stored * slope + intercept`."""
        return self._record.slope

    @property
    def intercept(self) -> float:
        return self._record.intercept

    @property
    def kind(self) -> Kind:
        return self._record.kind

    @property
    def modality(self) -> str | None:
        """A DICOM code such as "MR" or "CT", where the file or its layout gave one."""
        return self._record.modality

    @property
    def format(self) -> str:
        """What it was read from, such as "NIfTI-1", "DICOM" or "fastMRI"; "array" if it came from `Store.write`."""
        return self._record.origin.format

    @property
    def date(self) -> When:
        """A date, or for DICOM the days from the subject's first stored visit; None if unknown."""
        return self._record.date

    @property
    def mask_of(self) -> str | None:
        """The key of the scan that this mask was drawn on, where known."""
        return self._record.mask_of

    @property
    def meta(self) -> Mapping[str, Value]:
        """What a manifest, a participants table, the header or `Store.write` said of it, such as its `site`."""
        return dict(self._record.meta)

    @property
    def names(self) -> Mapping[int, str]:
        """A mask's label names by value, such as {1: "liver"}; empty if it has none."""
        return dict(self._record.names)

    @property
    def url(self) -> str:
        """The plain, unscaled Zarr array."""
        return f"{self._storage.url}/{self.key}/{self._voxels.layout.path}"

    @property
    def stats(self) -> Stats:
        return self._voxels.stats

    @property
    def components(self) -> Boxes:
        """A box around each connected part of a mask, largest first, with its voxel count as `score`.

        `label` is its value, or its name if the mask has `names`.
        """
        rows = np.array(self._voxels.components, dtype=np.int64).reshape(-1, 8)
        return Boxes(rows[:, :6], label=named(rows[:, 6], self.names), score=rows[:, 7])

    @property
    def reviewed(self) -> bool:
        """Whether annotations speak of this scan, if only to say that it has no finding."""
        return self._record.annotations is not None

    @property
    def labels(self) -> tuple[str, ...]:
        """Findings of the whole scan, which have no box."""
        return tuple(self._record.annotations.labels) if self._record.annotations else ()

    @property
    def boxes(self) -> Boxes:
        """Annotations as (x1, y1, z1, x2, y2, z2) in this scan's voxels.

        On an aligned copy each is the least box around the moved one, cut to the grid or dropped if outside it.
        """
        drawn = self._record.annotations
        if drawn is None or not drawn.corners:
            return Boxes(np.empty((0, 6)), label=np.empty(0, object))
        native = self._record.native.grid.build()
        if not drawn.grid.build().matches(native):
            raise InputError(
                f"{self.key}: its boxes were drawn on {drawn.grid.build()}, but the scan has been replaced by one on "
                f"another grid, {native}. Ingest annotations for the new scan, or ingest the old scan again."
            )
        boxes = Boxes(drawn.corners, label=drawn.box_labels, score=drawn.scores)
        if not self._resampled or self.registration is None:
            return boxes
        to_aligned = np.linalg.inv(np.array(self.registration.transform) @ self.grid.affine) @ native.affine
        return moved_boxes(boxes, to_aligned, self.grid.shape)

    @property
    def registration(self) -> Registration | None:
        """The transform to the subject's reference, its quality and any doubt; None if never registered."""
        return self._record.registration

    @cached_property
    def aligned(self) -> "Scan":
        """This scan on the grid that the subject's scans share."""
        if self.registration is not None:
            stays = self._resampled or self._record.aligned is None
            return self if stays else Scan(self._storage, self.key, self._record, resampled=True)
        subject = self.key.partition("/")[0]
        if reference := (layout.read(self._storage, subject, SubjectRecord) or SubjectRecord()).reference:
            self._require_grid(reference.grid.build(), f"the reference {reference.key}")
            return self
        for key in catalog.scan_folders(self._storage, [subject]):
            if other := layout.read(self._storage, key, ScanRecord):
                self._require_grid(other.native.grid.build(), key)
        return self

    def _require_grid(self, grid: Grid, owner: str) -> None:
        if not self.grid.matches(grid):
            raise InputError(
                f"{self.key} is not aligned with {owner}: {self.grid} against {grid}, up to "
                f"{self.grid.offset_mm(grid):.3g} mm apart. Run `volgrid ingest --register` on the store."
            )

    def __getitem__(self, index: Any) -> NDArray[Any]:
        values = real_values(stored := self.stored[index], self.slope, self.intercept)
        return values[()] if isinstance(stored, np.generic) else values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _repr_html_(self) -> str:
        from volgrid.report.previews import scan_html

        return scan_html(self)

    def __repr__(self) -> str:
        return f"Scan({self.key!r}, {'aligned ' * self._resampled}{self.kind}, {self.dtype}, {self.grid})"
