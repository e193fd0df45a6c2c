"""What a store holds, and what is known of each scan, without reading a voxel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from volgrid.errors import DamageError
from volgrid.store import catalog, layout, metadata
from volgrid.store.box_sets import BoxSetSummary
from volgrid.store.fields import Kind, Maker, Matrix, PlainGrid, Registration, Value, When, date_order
from volgrid.store.keys import MissingKeyError, natural_order, session_of, subject_of
from volgrid.store.mapping import Store
from volgrid.store.preloading import PreloadedStorage
from volgrid.store.records import ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.subset import is_pattern


class ScanListing(Struct, frozen=True):
    """A line of `volgrid ls`."""

    key: str
    kind: Kind
    maker: Maker
    modality: str | None
    units: str | None
    date: When
    shape: tuple[int, ...]
    dtype: str
    spacing_mm: list[float] | None
    axis_codes: str | None
    affine: Matrix
    mask_of: str | None
    reviewed: bool
    boxes: int
    labels: tuple[str, ...]
    registration: str | None
    quality: float | None
    doubt: str | None
    meta: Mapping[str, Value]
    names: Mapping[int, str]
    box_sets: Mapping[str, BoxSetSummary]


def preloaded(store: Store, subjects: Iterable[str] | None = None) -> Store:
    """For a job that looks up many scans and changes none. `subjects` are names or patterns, and None is all.

    On slow storage this reads their records in a few rounds of requests, and gives a store that answers from those.
    """
    if not store._storage.costs.is_slow or isinstance(store._storage, PreloadedStorage):
        return store
    names = {"*"} if subjects is None else set(map(str, subjects))
    patterns = list(filter(is_pattern, names))
    storage = PreloadedStorage(store._storage)
    try:
        storage.load(lambda subject: subject in names or any(fnmatchcase(subject, one) for one in patterns))
    except DamageError:  # in the catalog, which a look-up by key does not need
        return store
    return Store(storage)


def requests_at_once(store: Store) -> int:
    """How many reads pay to overlap. It is 1 on a local disk."""
    return store._storage.costs.at_once


def describe_scans(store: Store, keys: Iterable[str], damaged: list[str]) -> list[ScanListing]:
    """With each subject's sessions in date order. A record that cannot be read adds its message to `damaged`."""
    sessions = defaultdict[str, list[ScanListing]](list)
    for key in keys:
        try:
            sessions[session_of(key)].append(_describe(store[key]))
        except DamageError as error:
            damaged.append(str(error))
        except MissingKeyError:  # it has been removed since the keys were listed
            continue

    def order(session: str) -> tuple[Any, ...]:
        return subject_of(session), min(date_order(scan.date) for scan in sessions[session]), natural_order(session)

    return [scan for session in sorted(filter(sessions.get, sessions), key=order) for scan in sessions[session]]


def refresh_keys(store: Store) -> None:
    """The object reads its list of keys again when that is next needed."""
    store._forget_keys()


def find_scan(store: Store, key: str) -> Scan | None:
    """In one read, where `Store.get` takes two."""
    record = layout.read(store._storage, key, ScanRecord)
    return None if record is None else Scan(store._storage, key, record)


def subject_scans(store: Store, subject: str, *, skip_damaged: bool = True) -> dict[str, Scan]:
    """By key, from the subject's folder. There are none if the store has no such subject."""
    scans = {}
    for key in catalog.scan_folders(store._storage, [subject]):
        try:
            scan = find_scan(store, key)
        except DamageError:
            if skip_damaged:
                continue
            raise
        if scan is not None:
            scans[key] = scan
    return scans


def read_scans(store: Store, keys: Iterable[str]) -> tuple[dict[str, Scan], dict[str, str]]:
    """The scans by key, and the message of each that is damaged. One that has been removed is in neither."""
    keys = list(keys)
    known = preloaded(store, map(subject_of, keys)) if keys else store
    scans = {}
    damaged = {}
    for key in keys:
        try:
            record = layout.read(known._storage, key, ScanRecord)
        except DamageError as error:
            damaged[key] = str(error)
            continue
        if record is not None:
            scans[key] = Scan(store._storage, key, record)
    return scans, damaged


def plain_grid(scan: Scan) -> PlainGrid:
    """`scan.grid`, without the cost of building and checking it."""
    return scan._voxels.grid


def label_counts(mask: Scan) -> dict[int, int]:
    """The voxels of each label."""
    return mask._voxels.label_counts


def component_rows(mask: Scan) -> NDArray[np.float64]:
    """`mask.components` as (n, 8): the corners, the label's value even if it has a name, and the voxel count."""
    return np.array(mask._voxels.components, np.float64).reshape(-1, 8)


def placing_of(scan: Scan) -> tuple[str, Registration | None]:
    """The key of the scan that decides where this one lies, and its registration. For a mask that is its image."""
    return scan._placing


def scans_beside(scan: Scan) -> list[Scan]:
    """All of its session, on their native voxels."""
    return list(Store(scan._storage)[session_of(scan.key)].values())


def has_padding(scan: Scan) -> bool:
    """Whether its file marks some numbers as outside the field of view, which `scan.stats` then leaves out."""
    return scan._record.origin.padding is not None


def listed_fields(store: Store) -> Mapping[str, Mapping[str, Value]]:
    """Each key's kind, modality and metadata, from the catalog."""
    return catalog.listed_fields(store._storage)


def subject_values(store: Store, names: Sequence[str]) -> dict[str, list[set[Value]]]:
    """For each subject and each of those fields, the values that its scans have."""
    scans = listed_fields(store)
    values: dict[str, list[set[Value]]] = {}
    names = [metadata.field_named(scans, name, store.url) for name in names]
    for key, fields in scans.items():
        for name, seen in zip(names, values.setdefault(subject_of(key), [set[Value]() for _ in names]), strict=True):
            if (value := metadata.value_of(key, fields, name)) is not None:
                seen.add(value)
    return values


def _describe(scan: Scan) -> ScanListing:
    annotations, registration = scan._record.annotations, scan.registration
    return ScanListing(
        key=scan.key,
        kind=scan.kind,
        maker=scan.maker,
        modality=scan.modality,
        units=scan.units,
        date=scan.date,
        shape=scan.shape,
        dtype=scan.dtype.name,
        spacing_mm=scan.grid.spacing_mm.tolist() if scan.grid.has_spacing else None,
        axis_codes=scan.grid.axis_codes,
        affine=scan.grid.affine.tolist(),
        mask_of=scan.mask_of,
        reviewed=scan.reviewed,
        boxes=len(annotations.corners) if annotations else 0,
        labels=scan.labels,
        registration=registration.method if registration else None,
        quality=registration.quality if registration else None,
        doubt=registration.doubt if registration else None,
        meta=scan.meta,
        names=scan.names,
        box_sets={name: scan.box_sets.summary(name) for name in scan.box_sets},
    )
