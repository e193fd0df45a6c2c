"""Stores an array as a scan: `Store.write`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.errors import DamageError, InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import Labels
from volgrid.geometry.scaling import real_values
from volgrid.store import catalog, commits, layout
from volgrid.store.edits import annotations, transforms
from volgrid.store.edits.copies import write_aligned
from volgrid.store.keys import checked_key, subject_of
from volgrid.store.metadata import checked_meta, merged
from volgrid.store.records import FourthAxis, Kind, Maker, Origin, Registration, ScanRecord, checked_kind, regions_of
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid.store.values import checked_names, is_label_map, storable, whole_labels
from volgrid_kernels.arrays import to_numpy

_UNSCALED = (1.0, 0.0)


@dataclass(frozen=True, slots=True)
class Told:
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


def write_scan(storage: Storage, key: str, voxels: Any, told: Told) -> Scan:
    checked_key(key, storage.url)
    if told.maker not in ("person", "prediction"):
        raise InputError(f'{key}: maker is "person" or "prediction", not {told.maker!r}.')
    if told.fourth_axis not in (None, "time", "channel"):
        raise InputError(f'{key}: fourth_axis is "time" or "channel", not {told.fourth_axis!r}.')
    return commits.retried(partial(_write, storage, key, to_numpy(voxels), told))


def _write(storage: Storage, key: str, voxels: NDArray[Any], told: Told) -> Scan:
    try:
        present = layout.read(storage, key, ScanRecord)
    except DamageError:
        present = layout.read_copy(storage, key, ScanRecord)
    old, like = _kept(key, present, told), told.place if isinstance(told.place, Scan) else None
    grid, given, meta = _grid(key, old, told), _given_fields(key, told), checked_meta(told.meta, key)
    stored = _shaped(key, voxels, grid)
    kind = _kind(key, old, told, voxels.dtype == bool, stored)
    if (whole := whole_labels(stored) if kind == "mask" else stored) is None:
        raise InputError(f'{key}: a mask holds whole numbers, and this has others. Threshold it, or give kind="image".')
    stored = whole
    if like and (subject_of(like.key) != subject_of(key) or (like.key == key and not old)):
        like = None
    commits.create_store(storage)
    commits.sweep_scan(storage, key)

    origin = _origin(old, stored, grid, told)
    native = commits.write_voxels(storage, key, stored, grid, kind, _UNSCALED, origin)
    made: dict[str, Any] = {
        "native": native,
        "origin": origin,
        "kind": kind,
        "slope": 1.0,
        "intercept": 0.0,
        "maker": told.maker,
    }
    first = old or _first(storage, key, ScanRecord(**made), like)
    draft = _consistent(replace(first, **made, **given), first)
    if old and like and (old.kind, kind) == ("image", "mask"):
        made["mask_of"] = _drawn_on(storage, key, like)
    made |= _copies(Scan(storage, key, draft), old, like)

    def succeed(latest: ScanRecord | None) -> ScanRecord:
        if _basis(latest := _kept(key, latest, told)) != _basis(old):
            raise commits.OvertakenError(f"{key} is being changed by another writer. Run this again.")
        record = _consistent(replace(latest or first, **made, **given), first)
        if like and like._storage.url == storage.url and (not old or "mask_of" in made):
            commits.require_link(storage, key, like.key)
            commits.require_link(storage, key, record.mask_of)
        return replace(record, meta=merged(record.meta, meta))

    with catalog.changing(storage, [key]), commits.tentative(storage, key, (native, made["aligned"], made["coarse"])):
        scan = Scan(storage, key, commits.commit(storage, key, succeed))
    if told.sentences and scan.mask_of and told.maker == "person":
        _link(scan, scan.mask_of)
    if present:
        annotations.refresh_links(storage, [key])
    return scan


def _kept(key: str, present: ScanRecord | None, told: Told) -> ScanRecord | None:
    """The record whose other fields outlast this write. A prediction keeps nothing of the one that it replaces."""
    if present and told.maker == "prediction" and present.maker != "prediction":
        made = "comes from a file" if present.maker == "file" else "was written or corrected by a person"
        raise InputError(f"{key} {made}, so no prediction replaces it. Choose another name, or remove it first.")
    return None if told.maker == "prediction" else present


def _basis(record: ScanRecord | None) -> Any:
    """What a write decides by before it commits."""
    return record and (record.kind, record.registration, record.coarse and record.coarse.grid, record.origin.source)


def _grid(key: str, old: ScanRecord | None, told: Told) -> Grid:
    if told.place is not None:
        return told.place.grid if isinstance(told.place, Scan) else told.place
    if old is None:
        raise InputError(f"{key}: say where the voxels lie, with either like= and a scan or grid= and a Grid.")
    return old.native.grid.build()


def _given_fields(key: str, told: Told) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if isinstance(told.names, Labels):
        given |= {"names": checked_names(told.names.names, key), "regions": regions_of(told.names)}
    elif told.names is not None:
        given["names"] = checked_names(told.names, key)
    if told.sentences is not None:
        given["sentences"] = checked_names(told.sentences, key)
    if told.modality:
        given["modality"] = told.modality.upper()
    if told.units is not None:
        given |= {"units": str(told.units) or None, "uptake": None}
    return given


def _shaped(key: str, array: NDArray[Any], grid: Grid) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.shape[-3:] != grid.shape or not array.size:
        reversed_ = array.shape[:3] == grid.shape[::-1]
        remedy = "An array from nibabel or LoadImaged needs transposing" if reversed_ else "Resample it onto the grid"
        raise InputError(
            f"{key}: the voxels have the shape {array.shape}, but the grid has {grid.shape} as (slice, row, column), "
            f"with any fourth axis in front. {remedy}."
        )
    return storable(array[0] if array.ndim == 4 and len(array) == 1 else array, key)


def _kind(key: str, old: ScanRecord | None, told: Told, boolean: bool, stored: NDArray[Any]) -> Kind:
    named = bool(told.names or told.sentences)
    if told.kind:
        if (kind := checked_kind(told.kind, key)) != "mask" and named:
            raise InputError(f'{key}: only a mask has label names and sentences. Give kind="mask".')
        return kind
    if old and not named:
        return old.kind
    measured = told.modality or told.units
    return "mask" if named or boolean or (not measured and is_label_map(stored)) else "image"


def _origin(old: ScanRecord | None, stored: NDArray[Any], grid: Grid, told: Told) -> Origin:
    """The source stays, so that ingesting it again is known for what it is."""
    origin = old.origin if old else Origin("array", stored.shape[::-1], "", "")
    if old and old.native.layout.shape != stored.shape:
        origin = replace(origin, shape=stored.shape[::-1], rgb=False)
    if origin.rgb and stored.dtype != np.uint8:
        origin = replace(origin, shape=stored.shape[::-1], rgb=False)
    if isinstance(told.place, Scan) and not (old and old.native.grid.build().matches(grid)):
        origin = _placed_like(origin, stored, told.place)
    if old and origin.padding:
        low, high = sorted(real_values(np.array(origin.padding), old.slope, old.intercept).tolist())
        origin = replace(origin, padding=(low, high))
    return replace(
        origin,
        digest=commits.digest(stored, grid, _UNSCALED),
        copy_of=None,
        source_digest=origin.digest if old and old.maker == "file" else origin.source_digest,
        fourth_axis=(told.fourth_axis or origin.fourth_axis or "channel") if stored.ndim == 4 else None,
    )


def _placed_like(origin: Origin, stored: NDArray[Any], like: Scan) -> Origin:
    """With what the file of `like` says of its place and its axes, so that exports of the two lie on each other."""
    if like._resampled:
        return replace(origin, space=None, forms=None, acquired=())
    source = like._record.origin
    one_volume_each = stored.ndim == 3 and math.prod(source.shape) == stored.size
    shape = source.shape if one_volume_each else origin.shape
    return replace(origin, shape=shape, unit_mm=source.unit_mm, space=source.space, forms=source.forms, acquired=())


def _first(storage: Storage, key: str, record: ScanRecord, like: Scan | None) -> ScanRecord:
    """A new scan, with what its subject passes on, and a scan of that subject: its date, metadata and modality."""
    record = replace(record, meta=commits.inherited_meta(storage, key))
    if like is None:
        return record
    record = replace(record, date=like.date, meta=merged(record.meta, like.meta))
    if record.kind == "image":
        return record if record.maker == "prediction" else replace(record, modality=like.modality)
    return replace(record, mask_of=_drawn_on(storage, key, like))


def _drawn_on(storage: Storage, key: str, like: Scan) -> str | None:
    drawn_on = like.mask_of if like.kind == "mask" else like.key
    here = like._storage.url == storage.url or (drawn_on and layout.exists(storage, drawn_on))
    return drawn_on if here and drawn_on != key else None


def _consistent(record: ScanRecord, before: ScanRecord) -> ScanRecord:
    """Without what another kind or another shape has made untrue."""
    if record.kind == "image":
        record = replace(record, mask_of=None, names={}, sentences={}, regions=None)
    if record.uptake and len(record.uptake.factors) > 1 and record.native.layout.shape != before.native.layout.shape:
        record = replace(record, uptake=None)
    return record


def _copies(scan: Scan, old: ScanRecord | None, like: Scan | None) -> dict[str, Any]:
    """The registration, and the aligned and coarse copies of the new voxels."""
    stays = old is not None and old.native.grid.build().matches(scan.grid)
    registration, coarse = old.registration if old else None, None
    if like and like._storage.url == scan._storage.url and like.registration and (not stays or like._resampled):
        if like._resampled:  # the voxels are on the reference grid already, whatever becomes of that scan's transform
            registration = Registration("shared-grid", scan.key, transforms.STILL)
        elif like.key != scan.key:
            registration = transforms.after(like, Registration("follows", like.key, transforms.STILL))
    if old and old.coarse and stays:
        coarse = write_aligned(scan, np.eye(4), old.coarse.grid.build())
    grid = transforms.reference_grid(scan._storage, subject_of(scan.key)) if registration else None
    if registration is None or grid is None or not scan.grid.oriented:
        return {"registration": None, "aligned": None, "coarse": coarse}
    return {
        "registration": registration,
        "aligned": transforms.aligned_copy(scan, registration, grid),
        "coarse": coarse,
    }


def _link(mask: Scan, image_key: str) -> None:
    """A mask whose labels have sentences holds findings of its scan."""
    image = layout.read(mask._storage, image_key, ScanRecord)
    if image and not (image.annotations and mask.key in image.annotations.masks):
        annotations.link_masks(Scan(mask._storage, image_key, image), {mask.key: None})
