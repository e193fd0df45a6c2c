"""Adds annotations or a registration to a scan that has been looked up, unless it has been replaced since."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from volgrid.geometry.boxes import Boxes
from volgrid.store import commits
from volgrid.store.records import Annotations, GridRecord, Registration, ScanRecord, Voxels
from volgrid.store.scan import Scan


def set_annotations(scan: Scan, boxes: Boxes, labels: Sequence[str], *, keep_existing: bool = False) -> None:
    """`boxes` are in the native voxels, and `labels` are findings of the whole scan."""
    annotations = Annotations(
        GridRecord.of(scan.grid),
        boxes.corners.tolist(),
        [] if boxes.label is None else boxes.label.tolist(),
        None if boxes.score is None else boxes.score.tolist(),
        list(dict.fromkeys(labels)),
    )

    def change(record: ScanRecord) -> ScanRecord:
        return record if keep_existing and record.annotations else replace(record, annotations=annotations)

    commits.amend(scan._storage, scan.key, scan._record.origin.digest, change)


def set_registration(scan: Scan, registration: Registration, aligned: Voxels | None) -> Scan:
    change = partial(replace, registration=registration, aligned=aligned)
    commits.amend(scan._storage, scan.key, scan._record.origin.digest, change)
    return Scan(scan._storage, scan.key, change(scan._record))
