"""Reads and writes a scan's findings and box sets, in more detail than `Scan` and `Store.annotate` offer."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.store import layout
from volgrid.store.box_sets import BoxSet, Thresholds
from volgrid.store.edits import annotations, box_sets
from volgrid.store.fields import Axis, Maker, Value
from volgrid.store.finding_records import mask_findings
from volgrid.store.findings import FindingBox, MaskLabel
from volgrid.store.mapping import Store
from volgrid.store.records import BoxSetRecord, ScanRecord
from volgrid.store.scan import Scan


def finding_labels(mask: Scan, among: list[int] | None = None) -> dict[int, str]:
    """The name of each label of a mask that is a finding, by value."""
    findings = mask_findings(mask.key, mask._record, among)
    return {one.place.value: one.label for one in findings if isinstance(one.place, MaskLabel)}


def has_linked_masks(scan: Scan) -> bool:
    drawn = scan._record.annotations
    return drawn is not None and bool(drawn.masks)


def linked_masks(scan: Scan) -> list[tuple[Scan, dict[int, str]]]:
    """The masks whose labels are findings of the scan, each with the names of those labels."""
    if scan._record.annotations is None:
        return []
    masks = []
    for key, values in scan._record.annotations.masks.items():
        if record := layout.read(scan._storage, key, ScanRecord):
            mask = Scan(scan._storage, key, record)
            masks.append((mask, finding_labels(mask, values)))
    return masks


def link_masks(scan: Scan, mask_keys: Iterable[str]) -> None:
    """Makes all labels of those masks findings of the scan, beside what it has."""
    annotations.link_masks(scan, dict.fromkeys(mask_keys))


def refresh_mask_boxes(store: Store, changed_keys: Iterable[str]) -> list[str]:
    """Makes the boxes from linked masks again, after those scans have changed. Returns a note on each failure."""
    return annotations.refresh_links(store._storage, changed_keys)


def set_drawn(
    scan: Scan, boxes: Sequence[FindingBox], labels: Sequence[tuple[str, str]], *, keep_existing: bool
) -> None:
    """Replaces the boxes drawn on a scan, and the labels of the whole of it, each with its sentence."""
    annotations.set_drawn(scan, boxes, labels, keep_existing=keep_existing)


def box_set_of(scan: Scan, name: str) -> BoxSet:
    return BoxSet(scan._record.box_sets[name])


def file_box_set(scan: Scan, boxes: Boxes, meta: Mapping[str, Value]) -> BoxSet:
    """A new set, of boxes from a file. Their thickness tells whether they were drawn on slices."""
    return BoxSet(box_sets.record_of(scan.key, scan.grid, boxes, "file", box_sets.slice_axis_of(boxes), meta=meta))


def predicted_box_set(
    key: str,
    grid: Grid,
    boxes: Boxes,
    slice_axis: Axis | None,
    thresholds: Thresholds | None,
    meta: Mapping[str, Value],
) -> BoxSet:
    """A new set, of a detector's boxes that lie within `grid`. Errors name the `key`."""
    return BoxSet(box_sets.record_of(key, grid, boxes, "prediction", slice_axis, thresholds, meta))


def check_box_set_name(name: object, place: str) -> None:
    box_sets.checked_name(name, place)


def require_free_name(store: Store, session: str, name: str) -> None:
    """Refuses a name that no box set of that session can have."""
    check_box_set_name(name, store.url)
    box_sets.require_free_name(store._storage, session, name)


def require_room(scan: Scan, name: str, maker: Maker, *, force: bool = False) -> None:
    """Refuses what `put_box_set` would refuse, and writes nothing."""
    box_sets.require_room(scan, name, maker, force=force)


def put_box_set(scan: Scan, name: str, box_set: BoxSet, *, force: bool = False) -> None:
    box_sets.put(scan, name, box_set._record, force=force)


def remove_box_set(scan: Scan, name: str) -> None:
    box_sets.remove(scan._storage, scan.key, name)


def set_thresholds(scan: Scan, name: str, thresholds: Thresholds, meta: Mapping[str, Value]) -> None:
    """Gives a stored set those thresholds and further `meta`. Lesions that the set's maker gave stay as they are."""
    from volgrid.geometry.tracking import slice_lesions  # reading a store needs no numba

    def with_thresholds(record: BoxSetRecord) -> BoxSetRecord:
        record = replace(record, threshold=thresholds.confidence, meta={**record.meta, **meta})
        if record.link is None or record.slice_axis is None:
            return record
        lesions = slice_lesions(BoxSet(record).boxes, record.slice_axis, thresholds.link, thresholds.confidence)
        return replace(record, lesions=lesions.tolist(), link=thresholds.link)

    box_sets.change(scan._storage, scan.key, name, with_thresholds)
