"""A line about each scan of a store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from volgrid.errors import DamageError
from volgrid.store import catalog, metadata
from volgrid.store.box_sets import BoxSetSummary
from volgrid.store.keys import MissingKeyError, natural_order, subject_of
from volgrid.store.mapping import Store
from volgrid.store.records import Kind, Maker, Matrix, Value, When
from volgrid.store.scan import Scan
from volgrid.store.session import date_order


class ScanListing(Struct, frozen=True):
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


def describe_scans(store: Store, keys: Iterable[str], damaged: list[str]) -> list[ScanListing]:
    """With each subject's sessions in date order. A record that cannot be read adds its message to `damaged`."""
    sessions = defaultdict[str, list[ScanListing]](list)
    for key in keys:
        try:
            sessions[key.rpartition("/")[0]].append(_describe(store[key]))
        except DamageError as error:
            damaged.append(str(error))
        except MissingKeyError:  # it has been removed since the keys were listed
            continue

    def order(session: str) -> tuple[Any, ...]:
        return subject_of(session), min(date_order(scan.date) for scan in sessions[session]), natural_order(session)

    return [scan for session in sorted(filter(sessions.get, sessions), key=order) for scan in sessions[session]]


def listed_fields(store: Store) -> Mapping[str, Mapping[str, Value]]:
    """Each key's kind, modality and metadata, from the catalog."""
    return catalog.listed_fields(store._storage)


def subject_values(store: Store, names: Sequence[str]) -> dict[str, list[set[Value]]]:
    """For each subject and each of those fields, the values that its scans have."""
    scans, values = listed_fields(store), dict[str, list[set[Value]]]()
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
