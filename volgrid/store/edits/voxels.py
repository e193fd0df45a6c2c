"""Stores an array as a scan: `Store.write`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, commits
from volgrid.store.commits import sweep_scan
from volgrid.store.keys import checked_key, subject_of
from volgrid.store.metadata import checked_meta, merged
from volgrid.store.records import Kind, Origin, Registration, ScanRecord, checked_kind
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid.store.values import checked_names, storable, whole_labels
from volgrid_kernels.arrays import to_numpy

_UNSCALED = (1.0, 0.0)


def write_scan(
    storage: Storage,
    key: str,
    voxels: Any,
    place: Scan | Grid,
    kind: str | None,
    names: Mapping[int, str],
    meta: Mapping[str, Any],
    modality: str | None,
) -> Scan:
    checked_key(key, storage.url)
    voxels = to_numpy(voxels)
    kind = kind or ("mask" if names or voxels.dtype == bool else "image")
    kind, names, meta = checked_kind(kind, key), checked_names(names, key), checked_meta(meta, key)
    if names and kind != "mask":
        raise InputError(f'{key}: only a mask has label names. Give kind="mask".')
    like, grid = (place, place.grid) if isinstance(place, Scan) else (None, place)
    stored = _checked_voxels(key, voxels, grid, kind)
    origin = Origin("array", stored.shape[::-1], "", commits.digest(stored, grid, _UNSCALED))
    commits.create_store(storage)
    sweep_scan(storage, key)
    native = commits.write_voxels(storage, key, stored, grid, kind, _UNSCALED, origin)
    record = ScanRecord(native, origin, kind, *_UNSCALED, modality=modality and modality.upper(), names=names)
    if like is not None:
        record = _following(storage, key, record, like)

    def succeed(old: ScanRecord | None) -> ScanRecord:
        before = old or record
        date = before.date if record.date is None else record.date
        return replace(record, date=date, annotations=before.annotations, meta=merged(before.meta, record.meta, meta))

    with catalog.changing(storage, [key]):
        return Scan(storage, key, commits.commit(storage, key, succeed))


def _checked_voxels(key: str, array: NDArray[Any], grid: Grid, kind: Kind) -> NDArray[Any]:
    if array.ndim not in (3, 4) or array.shape[-3:] != grid.shape or not array.size:
        reversed_ = array.shape[:3] == grid.shape[::-1]
        remedy = "An array from nibabel or LoadImaged needs transposing" if reversed_ else "Resample it onto the grid"
        raise InputError(
            f"{key}: the voxels have the shape {array.shape}, but the grid has {grid.shape} as (slice, row, column), "
            f"with any fourth axis in front. {remedy}."
        )
    stored = storable(array[0] if array.ndim == 4 and len(array) == 1 else array, key)
    if (labels := whole_labels(stored) if kind == "mask" else stored) is None:
        raise InputError(f'{key}: a mask holds whole numbers, and this has others. Threshold it, or give kind="image".')
    return labels


def _following(storage: Storage, key: str, record: ScanRecord, like: Scan) -> ScanRecord:
    """With what a scan of the same subject passes on: its date, its metadata and its place on the reference grid."""
    if subject_of(like.key) != subject_of(key):
        return record
    drawn_on = like.mask_of if like.kind == "mask" else like.key
    record = replace(record, date=like.date, meta=dict(like.meta))
    if record.kind == "mask":
        record = replace(record, mask_of=None if drawn_on == key else drawn_on)
    else:
        record = replace(record, modality=record.modality or like.modality)
    if like.registration is None or like._storage.url != storage.url:
        return record
    if like._resampled:  # the voxels are on the reference grid already, whatever becomes of that scan's transform
        return replace(record, registration=Registration("shared-grid", key, np.eye(4).tolist()))
    registration = like.registration
    if like.key != key:
        registration = replace(registration, method="follows", fixed=like.key, quality=None)
    if like._record.aligned is None:
        return replace(record, registration=registration)
    from volgrid.store.edits.copies import write_aligned

    aligned = write_aligned(Scan(storage, key, record), np.array(registration.transform), like.aligned.grid)
    return replace(record, registration=registration, aligned=aligned)
