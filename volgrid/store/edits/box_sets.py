"""Makes, replaces, renames and removes box sets.

A person's set replaces any other. A prediction replaces only a prediction, and a file's set only a file's, unless it is
forced.

A set cannot be given the name of a scan of its session. It stays when its scan is renamed, ingested again or written
to. If the scan is replaced by one on another grid, the set is kept but cannot be read, and `volgrid check` names it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, get_args

import numpy as np
from msgspec.structs import replace

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.ids import factorize
from volgrid.store import commits, layout
from volgrid.store.box_sets import Thresholds
from volgrid.store.fields import Axis, Maker, PlainGrid, Value
from volgrid.store.keys import SET_MARK, is_part, session_of
from volgrid.store.records import BoxSetRecord, ScanRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage

MAX_BOXES = 100_000

_DECIMALS, _SCORE_DECIMALS = 3, 6
_MADE_BY = {"file": "comes from a file", "person": "was made by a person", "prediction": "is a prediction"}


def checked_name(name: object, place: str) -> str:
    if not (isinstance(name, str) and is_part(name)):
        raise InputError(f"{place}: {name!r:.80} cannot name a box set. Use letters, digits, '.', '_' and '-'.")
    return name


def slice_axis_of(boxes: Boxes) -> Axis | None:
    """The first array axis along which each box is exactly one slice thick, as those drawn on slices are."""
    for axis in get_args(Axis):
        near, far = boxes.corners.reshape(-1, 6)[:, [2 - axis, 5 - axis]].T
        if ((near == np.rint(near)) & (far == near + 1)).all():
            return cast(Axis, axis)
    return None


def new_record(scan: Scan, boxes: Any, maker: Maker) -> BoxSetRecord:
    """Of boxes that a user gave. Those partly outside the scan are clipped."""
    if isinstance(boxes, list | tuple) and not boxes:
        boxes = Boxes([])
    if not isinstance(boxes, Boxes) or (len(boxes) and boxes.ndim != 3):
        raise InputError(
            f"{scan.key}: a box set is Boxes with six corners in voxels, x1 y1 z1 x2 y2 z2; not {boxes!r:.80}. "
            "View.to_voxels gives those for boxes on frames."
        )
    boxes, size = boxes.replace(corners=boxes.corners.reshape(-1, 6)), scan.grid.shape[::-1]
    if (outside := boxes.outside(size)).any():
        raise InputError(
            f"{scan.key}: the box {boxes.corners[outside][0].tolist()} is wholly outside its {size[0]} columns, "
            f"{size[1]} rows and {size[2]} slices. Corners are x1 y1 z1 x2 y2 z2. No box was stored."
        )
    boxes = boxes.clip(size)
    return record_of(scan.key, scan.grid, boxes, maker, slice_axis_of(boxes))


def record_of(
    key: str,
    grid: Grid,
    boxes: Boxes,
    maker: Maker,
    slice_axis: Axis | None,
    thresholds: Thresholds | None = None,
    meta: Mapping[str, Value] | None = None,
) -> BoxSetRecord:
    """Of boxes that lie within the scan. Unless their `item` gives their lesions, those on slices are linked."""
    if len(boxes) > MAX_BOXES:
        raise InputError(
            f"{key}: a box set of {len(boxes):,} boxes is past the limit of {MAX_BOXES:,}. Leave out the faintest."
        )
    if boxes.score is not None and ((boxes.score < 0) | (boxes.score > 1)).any():
        stray = boxes.score[(boxes.score < 0) | (boxes.score > 1)][0]
        raise InputError(f"{key}: a box has the confidence {stray:g}. Give confidences from 0 to 1.")
    labels = [""] * len(boxes) if boxes.label is None else [str(label).strip() for label in boxes.label.tolist()]
    scores = None if boxes.score is None else boxes.score.round(_SCORE_DECIMALS)
    boxes = boxes.replace(corners=boxes.corners.round(_DECIMALS), label=np.array(labels, object), score=scores)

    link = None
    if boxes.item is not None:
        lesions = factorize(boxes.item)[1][0]
    elif slice_axis is None:
        lesions = np.arange(len(boxes))
    else:
        from volgrid.geometry.tracking import slice_lesions  # reading a store needs no numba

        confidence, link, _ = thresholds or Thresholds()
        lesions = slice_lesions(boxes, slice_axis, link, confidence)
    return BoxSetRecord(
        grid=PlainGrid.of(grid),
        maker=maker,
        corners=boxes.corners.tolist(),
        labels=labels,
        scores=None if scores is None else scores.tolist(),
        lesions=lesions.tolist(),
        slice_axis=slice_axis,
        link=link,
        threshold=thresholds.confidence if thresholds else None,
        meta=dict(meta or {}),
    )


def require_room(scan: Scan, name: str, maker: Maker, *, force: bool = False) -> None:
    """A person may replace any set. A file or a prediction replaces only one of its own kind."""
    require_free_name(scan._storage, session_of(scan.key), checked_name(name, scan.key))
    _require_replaceable(scan.key, name, scan._record, maker, force)


def put(scan: Scan, name: str, record: BoxSetRecord, *, force: bool = False) -> None:
    def with_set(latest: ScanRecord) -> ScanRecord:
        _require_replaceable(scan.key, name, latest, record.maker, force)
        return replace(latest, box_sets=dict(sorted({**latest.box_sets, name: record}.items())))

    require_room(scan, name, record.maker, force=force)
    commits.create_store(scan._storage)
    commits.amend(scan._storage, scan.key, scan.checksum, with_set)


def change(storage: Storage, key: str, name: str, changed: Callable[[BoxSetRecord], BoxSetRecord]) -> None:
    """Of a set that is still there."""
    _swap(storage, key, lambda sets: {own: changed(one) if own == name else one for own, one in sets.items()})


def remove(storage: Storage, key: str, name: str) -> None:
    _swap(storage, key, lambda sets: {own: one for own, one in sets.items() if own != name})


def rename(storage: Storage, sets: Sequence[tuple[str, str]], new_name: str) -> None:
    """`sets` are each a scan's key and a name. None is renamed unless the new name is free on all those scans."""

    def require_free(key: str, present: Mapping[str, BoxSetRecord]) -> None:
        if new_name in present:
            raise InputError(f"{key}{SET_MARK}{new_name} exists already. Remove it first, or choose another name.")

    def renamed(key: str, name: str) -> None:
        def with_new_name(present: Mapping[str, BoxSetRecord]) -> dict[str, BoxSetRecord]:
            require_free(key, present)
            return dict(sorted((new_name if own == name else own, one) for own, one in present.items()))

        _swap(storage, key, with_new_name)

    checked_name(new_name, storage.url)
    for key, _ in sets:
        require_free_name(storage, session_of(key), new_name)
        if record := layout.read(storage, key, ScanRecord):
            require_free(key, record.box_sets)
    for key, name in sets:
        renamed(key, name)


def _swap(storage: Storage, key: str, changed: Callable[[dict[str, BoxSetRecord]], dict[str, BoxSetRecord]]) -> None:
    commits.create_store(storage)
    if layout.exists(storage, key):
        commits.swap(
            storage, key, ScanRecord, lambda latest: latest and replace(latest, box_sets=changed(latest.box_sets))
        )


def require_free_name(storage: Storage, session: str, name: str) -> None:
    """Commands take a mask or a box set by its name alone, so one name must not stand for both."""
    if layout.exists(storage, sequence := f"{session}/{name}"):
        raise InputError(
            f"{sequence} is a scan, so no box set of its session can be called {name}. Choose another name."
        )


def _require_replaceable(key: str, name: str, record: ScanRecord, maker: Maker, force: bool) -> None:
    present = record.box_sets.get(name)
    if present and maker not in ("person", present.maker) and not force:
        remedy = "use --force" if maker == "file" else "remove it first"
        raise InputError(
            f"{key}{SET_MARK}{name} {_MADE_BY[present.maker]}, so it is kept. Choose another name, or {remedy}."
        )
