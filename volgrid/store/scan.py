"""One stored scan, read on demand."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from volgrid import page_makers
from volgrid.errors import InputError
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import Labels
from volgrid.geometry.scaling import real_dtype, real_values
from volgrid.store import catalog, layout
from volgrid.store.arrays.indexing import split_index
from volgrid.store.arrays.shards import read_block
from volgrid.store.box_sets import BoxSets
from volgrid.store.fields import FourthAxis, Kind, Maker, Registration, Stats, Value, When
from volgrid.store.finding_records import box_kinds, drawn_findings, mask_findings
from volgrid.store.findings import BoxKind, Finding
from volgrid.store.metadata import ReadOnly
from volgrid.store.misplacement import REGISTER, lost_header, lost_header_message
from volgrid.store.records import Layout, ScanRecord, SubjectRecord
from volgrid.store.storage import Storage
from volgrid.store.summaries import intensity_stats
from volgrid.store.values import is_suv, named

_AIR_HU, _NEARLY_AIR_HU, _LOWEST_AIR_HU = -1000.0, -900, -1024.0
_FAT_HU, _NORMALISED = -100, 20  # a CT whose values all lie within the second has been normalised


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
    def maker(self) -> Maker:
        """What made its voxels: "file", "person" (through `Store.write`) or "prediction"."""
        return self._record.maker

    @property
    def fourth_axis(self) -> FourthAxis | None:
        """ "time" or "channel", and None for a 3D scan."""
        return self._record.origin.fourth_axis

    @property
    def units(self) -> str | None:
        """Of the real values, such as "HU", "Bq/ml" or "SUV"; None if they have none, or none is known."""
        is_ct = self.kind == "image" and self.modality == "CT" and self._native_stats.min <= _FAT_HU
        return self._record.units or ("HU" if is_ct else None)

    @property
    def suv(self) -> float | NDArray[np.float64] | None:
        """The factor from PET's real values to body-weight SUV, or None; `suv_missing` then says why.

        Where the slices were not corrected to one time it is an array of shape (…, slices, 1, 1). Either way,
        `scan[...] * scan.suv` is SUV.
        """
        if not (factors := self._record.uptake.factors if self._record.uptake else []):
            return 1.0 if is_suv(self.units) else None
        if len(factors) == 1 or self._resampled:  # a copy's slices were brought to the largest factor
            return max(factors)
        return np.reshape(factors, (*self.shape[:-2], 1, 1))

    @property
    def suv_missing(self) -> str | None:
        """Why `suv` is None, such as the DICOM attribute that its files lacked."""
        if self.suv is not None:
            return None
        if self._record.uptake:
            return self._record.uptake.missing
        return "its file gave no dose and no weight" if self.modality == "PT" else "it is not PET"

    @property
    def background(self) -> float:
        """The real value of what lies outside the scan: air for CT in Hounsfield units, and otherwise 0."""
        stats = self._native_stats
        if self.kind != "image" or self.modality not in ("CT", None):
            return 0.0
        if stats.min <= _NEARLY_AIR_HU:
            return max(stats.min, _LOWEST_AIR_HU)
        unscaled = self.modality == "CT" and self.dtype != np.uint8 and max(stats.max, -stats.min) > _NORMALISED
        return _AIR_HU if unscaled or self.units == "HU" else 0.0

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
        return ReadOnly(self._record.meta)

    @property
    def names(self) -> Mapping[int, str]:
        """A mask's label names by value, such as {1: "liver"}; empty if it has none."""
        return ReadOnly(self._record.names)

    @property
    def sentences(self) -> Mapping[int, str]:
        """What a mask's labels show, by value, such as {1: "A cyst in the left kidney."}; empty if it has none."""
        return ReadOnly(self._record.sentences)

    @property
    def label_set(self) -> Labels:
        """A mask's names, with the regions and the ignored label that its `dataset.json` gave."""
        if (known := self._record.regions) is None:
            return Labels.of(self._record.names)
        return Labels(self._record.names, regions=known.regions, ignore=known.ignore, painted=known.painted)

    @property
    def url(self) -> str:
        """The plain, unscaled Zarr array."""
        return f"{self._storage.url}/{self.key}/{self._voxels.layout.path}"

    @property
    def stats(self) -> Stats:
        return self._voxels.stats

    @property
    def _native_stats(self) -> Stats:
        return self._record.native.stats

    @property
    def checksum(self) -> str:
        """Of its native voxels and their grid. The same file has the same one in any store, under any key."""
        return self._record.origin.digest

    @cached_property
    def channel_stats(self) -> list[Stats]:
        """Of each volume if those are channels. Otherwise each has the whole scan's `stats`."""
        if self.fourth_axis != "channel" or self.kind == "mask":
            return [self.stats] * (len(self) if self.ndim == 4 else 1)
        scale, padding = (self.slope, self.intercept), self._record.origin.padding
        return self._voxels.channel_stats or [
            intensity_stats(self.stored[at], scale, padding) for at in range(len(self))
        ]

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
        return tuple(dict.fromkeys(filter(None, self._record.annotations.labels))) if self._record.annotations else ()

    @property
    def boxes(self) -> Boxes:
        """Annotations as (x1, y1, z1, x2, y2, z2) in this scan's voxels.

        On an aligned copy each is the least box around the moved one, cut to the grid or dropped if outside it.
        """
        return self._numbered_boxes.replace(item=None)

    @property
    def box_kinds(self) -> tuple[BoxKind, ...]:
        """For each of `boxes`: "slice" if it was drawn on one, "volume" for a 3D box, "mask" if it is round a part."""
        if not (drawn := self._record.annotations) or (rows := self._numbered_boxes.item) is None:
            return ()
        kinds = box_kinds(drawn)
        return tuple("volume" if self._resampled and kinds[row] == "slice" else kinds[row] for row in rows)

    @property
    def findings(self) -> list[Finding]:
        """The labels of its linked masks as those are now, its drawn boxes, and the findings of the whole scan.

        A mask has its own labels first.
        """
        findings = mask_findings(self.key, self._record) if self.kind == "mask" else []
        if (drawn := self._record.annotations) is None:
            return findings
        for key, values in drawn.masks.items():
            if key != self.key and (mask := layout.read(self._storage, key, ScanRecord)):
                findings += mask_findings(key, mask, values)
        return findings + drawn_findings(drawn, self._numbered_boxes, self.box_kinds)

    @cached_property
    def _numbered_boxes(self) -> Boxes:
        drawn = self._record.annotations
        if drawn is None or not drawn.corners:
            return Boxes(np.empty((0, 6)), label=np.empty(0, object))
        native = self._record.native.grid.build()
        if not drawn.grid.build().matches(native):
            raise InputError(
                f"{self.key}: its boxes were drawn on {drawn.grid.build()}, but the scan has been replaced by one on "
                f"another grid, {native}. Ingest annotations for the new scan, or ingest the old scan again."
            )
        boxes = Boxes(drawn.corners, item=np.arange(len(drawn.corners)), label=drawn.box_labels, score=drawn.scores)
        return self._from_native(boxes)

    @property
    def box_sets(self) -> BoxSets:
        """The named sets of boxes that it has beside its findings, such as a detector's, each as `Boxes` in voxels."""
        return BoxSets(self.key, self._record, self._from_native)

    def _from_native(self, boxes: Boxes) -> Boxes:
        if not self._resampled or self.registration is None:
            return boxes
        native = self._record.native.grid.build()
        to_aligned = np.linalg.inv(np.array(self.registration.transform) @ self.grid.affine) @ native.affine
        return moved_boxes(boxes, to_aligned, self.grid.shape)

    @property
    def registration(self) -> Registration | None:
        """The transform to the subject's reference, its quality and any doubt; None if never registered."""
        return self._record.registration

    @cached_property
    def placed(self) -> Grid:
        """Its voxels in the millimetres that its subject's scans share.

        A registration is composed in, and a mask follows its scan. Without a transform, or with only a doubtful one,
        this is where the header puts it. `volgrid.store.require_placed` says whether two such grids can be related.
        """
        registration, own = self._placing[1], self._record.registration
        to_native = np.array(own.transform) if own and self._resampled else np.eye(4)
        to_scan = np.eye(4) if registration is None or registration.withheld else np.array(registration.transform)
        if np.array_equal(to_native, to_scan):
            return self.grid
        return self.grid.with_affine(np.linalg.solve(to_scan, to_native @ self.grid.affine))

    @cached_property
    def _placing(self) -> tuple[str, Registration | None]:
        """The scan that decides where this one lies, and its registration."""
        key = self.key
        record = self._record
        seen = {key}
        while True:
            own = record.registration
            if own and own.method != "follows":
                return key, own
            leader = own.fixed if own else record.mask_of
            if leader is None or leader in seen:
                return key, own
            led_by = layout.read(self._storage, leader, ScanRecord)
            if led_by is None:
                return key, own
            if record.kind == "mask" and lost_header(record.native.grid.build(), led_by.native.grid.build()):
                raise InputError(lost_header_message(key, leader))
            seen.add(leader)
            key = leader
            record = led_by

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
        if not self.placed.matches(grid):
            raise InputError(
                f"{self.key} is not aligned with {owner}: {self.grid} against {grid}, up to "
                f"{self.placed.offset_mm(grid):.3g} mm apart. {REGISTER}"
            )

    def __getitem__(self, index: Any) -> NDArray[Any]:
        values = real_values(stored := self.stored[index], self.slope, self.intercept)
        return values[()] if isinstance(stored, np.generic) else values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _repr_html_(self) -> str:
        return page_makers.make("scan", self)

    def __repr__(self) -> str:
        kind = f"aligned {self.kind}" if self._resampled else self.kind
        return f"Scan({self.key!r}, {kind}, {self.dtype}, {self.grid})"
