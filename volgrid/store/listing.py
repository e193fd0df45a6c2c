"""A line about each scan of a store."""

from msgspec import Struct

from volgrid.store.mapping import Store
from volgrid.store.records import Kind, Matrix, When
from volgrid.store.scan import Scan


class Description(Struct, frozen=True):
    key: str
    kind: Kind
    modality: str | None
    date: When
    shape: tuple[int, ...]
    dtype: str
    spacing_mm: list[float]
    axis_codes: str | None
    affine: Matrix
    mask_of: str | None
    reviewed: bool
    boxes: int
    labels: tuple[str, ...]
    registration: str | None
    quality: float | None
    doubt: str | None


def describe_scans(store: Store) -> list[Description]:
    sessions = (session for subject in store.subjects for session in store.sessions(subject))
    return [_describe(scan) for session in sessions for scan in session.values()]


def _describe(scan: Scan) -> Description:
    annotations, registration = scan._record.annotations, scan.registration
    return Description(
        key=scan.key,
        kind=scan.kind,
        modality=scan.modality,
        date=scan.date,
        shape=scan.shape,
        dtype=scan.dtype.name,
        spacing_mm=scan.grid.spacing_mm.tolist(),
        axis_codes=scan.grid.axis_codes,
        affine=scan.grid.affine.tolist(),
        mask_of=scan.mask_of,
        reviewed=scan.reviewed,
        boxes=len(annotations.corners) if annotations else 0,
        labels=scan.labels,
        registration=registration.method if registration else None,
        quality=registration.quality if registration else None,
        doubt=registration.doubt if registration else None,
    )
