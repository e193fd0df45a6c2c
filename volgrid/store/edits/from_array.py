"""Makes a scan of an array: `Store.write`. What it keeps of a scan that it replaces is decided in `overwrite`.

An array looks like labels if it has a few low whole numbers from 0, or many whole numbers that each fill large areas.
One with `modality=` or `units=` is not judged by its values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import Labels
from volgrid.store import changes, commits, layout
from volgrid.store.edits import annotations, overwrite, transforms
from volgrid.store.edits.copies import write_aligned
from volgrid.store.fields import STILL, FourthAxis, Kind, Maker, Registration, checked_kind, regions_of
from volgrid.store.keys import checked_key, subject_of
from volgrid.store.metadata import checked_meta, merged
from volgrid.store.records import Origin, ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid.store.values import checked_names, is_label_map, storable, whole_labels
from volgrid_kernels.arrays import to_numpy

_UNSCALED = (1.0, 0.0)


@dataclass(frozen=True, slots=True)
class ArrayDescription:
    """The arguments of `Store.write`. None leaves a field as it is."""

    place: Scan | Grid | None
    kind: str | None
    names: Labels | Mapping[int, str] | None
    sentences: Mapping[int, str] | None
    meta: Mapping[str, Any]
    modality: str | None
    units: str | None
    fourth_axis: FourthAxis | None
    maker: Maker


def write_array(storage: Storage, key: str, voxels: ArrayLike, given: ArrayDescription) -> Scan:
    checked_key(key, storage.url)
    if given.maker not in ("person", "prediction"):
        raise InputError(f'{key}: maker is "person" or "prediction", not {given.maker!r}.')
    if given.fourth_axis not in (None, "time", "channel"):
        raise InputError(f'{key}: fourth_axis is "time" or "channel", not {given.fourth_axis!r}.')
    return commits.retried(partial(_write, storage, key, to_numpy(voxels), given))


def _write(storage: Storage, key: str, voxels: NDArray[Any], given: ArrayDescription) -> Scan:
    present = layout.read_or_copy(storage, key, ScanRecord)
    overwrite.require_replaceable(key, present, given.maker)
    old = overwrite.predecessor(present, given.maker)
    grid = _grid(key, old, given)
    fields = _given_fields(key, given)
    meta = checked_meta(given.meta, key)
    stored = _shaped(key, voxels, grid)
    kind = _kind(key, old, given, voxels.dtype == bool, stored)
    if kind == "mask":
        stored = _as_labels(key, stored)
    like = _related_scan(key, old, given)

    commits.create_store(storage)
    commits.sweep_scan(storage, key)
    origin = _origin(old, stored, grid, given)
    native = commits.write_voxels(storage, key, stored, grid, kind, _UNSCALED, origin)
    new = ScanRecord(native, origin, kind, *_UNSCALED, maker=given.maker)
    if old is None:
        new = _with_inherited(storage, key, new, like)
    elif like is not None and old.kind == "image" and kind == "mask":
        fields["mask_of"] = _drawn_on(storage, key, like)
    links_are_new = old is None or "mask_of" in fields

    def described(record: ScanRecord) -> ScanRecord:
        return overwrite.fitted_to_kind(replace(record, **fields, meta=merged(record.meta, meta)))

    def described_and_linked(record: ScanRecord) -> ScanRecord:
        record = described(record)
        if links_are_new and like is not None and like._storage.url == storage.url:
            commits.require_link(storage, key, like.key)
            commits.require_link(storage, key, record.mask_of)
        return record

    def require_as_planned(latest: ScanRecord | None) -> None:
        overwrite.require_replaceable(key, latest, given.maker)
        if _basis(overwrite.predecessor(latest, given.maker)) != _basis(old):
            raise commits.OvertakenError(f"{key} is being changed by another writer. Run this again.")

    # Resampling needs the scan as it will be, since its modality and its SUV decide the values of a copy.
    draft = Scan(storage, key, described(overwrite.successor(old, new)))
    new = _with_copies(new, draft, old, like)
    with changes.changing(storage, [key]):
        record = overwrite.commit_voxels(storage, key, new, check=require_as_planned, describe=described_and_linked)

    scan = Scan(storage, key, record)
    if given.sentences and scan.mask_of and given.maker == "person":
        _link(scan, scan.mask_of)
    if present:
        annotations.refresh_links(storage, [key])
    return scan


def _basis(record: ScanRecord | None) -> tuple[object, ...] | None:
    """What a write decides by before it commits."""
    if record is None:
        return None
    coarse_grid = record.coarse.grid if record.coarse else None
    return record.kind, record.registration, coarse_grid, record.origin.source


def _grid(key: str, old: ScanRecord | None, given: ArrayDescription) -> Grid:
    if isinstance(given.place, Scan):
        return given.place.grid
    if given.place is not None:
        return given.place
    if old is None:
        raise InputError(f"{key}: say where the voxels lie, with either like= and a scan or grid= and a Grid.")
    return old.native.grid.build()


def _related_scan(key: str, old: ScanRecord | None, given: ArrayDescription) -> Scan | None:
    """The scan `like`, if it lends more than its grid: it is of the same subject, and is not about to be dropped."""
    like = given.place
    if not isinstance(like, Scan) or subject_of(like.key) != subject_of(key):
        return None
    if like.key == key and old is None:
        return None
    return like


def _given_fields(key: str, given: ArrayDescription) -> dict[str, Any]:
    """The fields of the record that the caller sets."""
    fields: dict[str, Any] = {}
    if isinstance(given.names, Labels):
        fields["names"] = checked_names(given.names.names, key)
        fields["regions"] = regions_of(given.names)
    elif given.names is not None:
        fields["names"] = checked_names(given.names, key)
    if given.sentences is not None:
        fields["sentences"] = checked_names(given.sentences, key)
    if given.modality:
        fields["modality"] = given.modality.upper()
    if given.units is not None:
        fields["units"] = str(given.units) or None
        fields["uptake"] = None  # the factor to SUV was for the old units
    return fields


def _shaped(key: str, array: NDArray[Any], grid: Grid) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.shape[-3:] != grid.shape or not array.size:
        is_reversed = array.shape[:3] == grid.shape[::-1]
        remedy = "An array from nibabel or LoadImaged needs transposing" if is_reversed else "Resample it onto the grid"
        raise InputError(
            f"{key}: the voxels have the shape {array.shape}, but the grid has {grid.shape} as (slice, row, column), "
            f"with any fourth axis in front. {remedy}."
        )
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    return storable(array, key)


def _kind(key: str, old: ScanRecord | None, given: ArrayDescription, boolean: bool, stored: NDArray[Any]) -> Kind:
    named = bool(given.names or given.sentences)
    if given.kind:
        kind = checked_kind(given.kind, key)
        if named and kind != "mask":
            raise InputError(f'{key}: only a mask has label names and sentences. Give kind="mask".')
        return kind
    if named:
        return "mask"
    if old:
        return old.kind
    measured = given.modality or given.units
    return "mask" if boolean or (not measured and is_label_map(stored)) else "image"


def _as_labels(key: str, stored: NDArray[Any]) -> NDArray[Any]:
    labels = whole_labels(stored)
    if labels is None:
        raise InputError(f'{key}: a mask holds whole numbers, and this has others. Threshold it, or give kind="image".')
    return labels


def _origin(old: ScanRecord | None, stored: NDArray[Any], grid: Grid, given: ArrayDescription) -> Origin:
    origin = overwrite.corrected_origin(old, stored) if old else Origin("array", stored.shape[::-1], "", "")
    if isinstance(given.place, Scan) and not _stays(old, grid):
        origin = _placed_like(origin, stored, given.place)
    fourth_axis = None
    if stored.ndim == 4:
        fourth_axis = given.fourth_axis or origin.fourth_axis or "channel"
    return replace(origin, digest=commits.digest(stored, grid, _UNSCALED), fourth_axis=fourth_axis)


def _stays(old: ScanRecord | None, grid: Grid) -> bool:
    return old is not None and old.native.grid.build().matches(grid)


def _placed_like(origin: Origin, stored: NDArray[Any], like: Scan) -> Origin:
    """With what the file of `like` says of its place and its axes, so that exports of the two lie on each other."""
    if like._resampled:
        return replace(origin, space=None, forms=None, acquired=())
    source = like._record.origin
    one_volume_each = stored.ndim == 3 and math.prod(source.shape) == stored.size
    shape = source.shape if one_volume_each else origin.shape
    return replace(origin, shape=shape, unit_mm=source.unit_mm, space=source.space, forms=source.forms, acquired=())


def _with_inherited(storage: Storage, key: str, record: ScanRecord, like: Scan | None) -> ScanRecord:
    """A new scan, with what its subject passes on, and a scan of that subject: its date, metadata and modality."""
    record = replace(record, meta=commits.inherited_meta(storage, key))
    if like is None:
        return record
    record = replace(record, date=like.date, meta=merged(record.meta, like.meta))
    if record.kind == "mask":
        return replace(record, mask_of=_drawn_on(storage, key, like))
    return record if record.maker == "prediction" else replace(record, modality=like.modality)


def _drawn_on(storage: Storage, key: str, like: Scan) -> str | None:
    drawn_on = like.mask_of if like.kind == "mask" else like.key
    here = like._storage.url == storage.url or (drawn_on and layout.exists(storage, drawn_on))
    return drawn_on if here and drawn_on != key else None


def _with_copies(new: ScanRecord, draft: Scan, old: ScanRecord | None, like: Scan | None) -> ScanRecord:
    """With its registration, and the aligned and coarse copies of the new voxels."""
    registration, coarse_grid = overwrite.kept_placement(old, draft.grid)
    if like is not None and like.registration and like._storage.url == draft._storage.url:
        if like._resampled:  # the voxels are on the reference grid already, whatever becomes of that scan's transform
            registration = Registration("shared-grid", draft.key, STILL)
        elif like.key != draft.key and not _stays(old, draft.grid):
            registration = transforms.after(like, Registration("follows", like.key, STILL))
    if coarse_grid is not None:
        new = replace(new, coarse=write_aligned(draft, np.eye(4), coarse_grid))
    if registration is None or not draft.grid.oriented:
        return new
    reference_grid = transforms.reference_grid(draft._storage, subject_of(draft.key))
    if reference_grid is None:
        return new
    aligned = transforms.aligned_copy(draft, registration, reference_grid)
    return replace(new, registration=registration, aligned=aligned)


def _link(mask: Scan, image_key: str) -> None:
    """A mask whose labels have sentences holds findings of its scan."""
    image = layout.read(mask._storage, image_key, ScanRecord)
    if image and not (image.annotations and mask.key in image.annotations.masks):
        annotations.link_masks(Scan(mask._storage, image_key, image), {mask.key: None})
