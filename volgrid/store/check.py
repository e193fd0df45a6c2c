"""Reads every byte of a store, says what is wrong with it, and writes damaged groups again."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import google_crc32c
import msgspec

from volgrid.errors import DamageError, InputError
from volgrid.geometry import Boxes
from volgrid.store import catalog, commits, layout
from volgrid.store.arrays.shards import read_block, shard_regions
from volgrid.store.commits import GRACE_HOURS, sweep_partials, sweep_scan
from volgrid.store.edits import removal
from volgrid.store.edits.links import Moves, links, relink
from volgrid.store.keys import session_of, subject_of
from volgrid.store.layout import R
from volgrid.store.mapping import Store
from volgrid.store.misplacement import DECIDE
from volgrid.store.placement import require_placed
from volgrid.store.records import Layout, Reference, ScanRecord, SubjectRecord
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage
from volgrid_kernels.threads import thread_count


class _ZarrGroup(msgspec.Struct):
    zarr_format: Literal[3]
    node_type: Literal["group"]
    attributes: dict[str, Any]


@dataclass(slots=True)
class StoreCheckup:
    """`problems` make data wrong or unreadable. `warnings` deserve a look."""

    scans: int = 0
    files_removed: int = 0
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check(
    store: Store,
    *,
    repair: bool = False,
    grace_hours: float = GRACE_HOURS,
    progress: Callable[[int, int], None] | None = None,
) -> StoreCheckup:
    """With `repair`, first mend records and the catalog, and remove the unused arrays of scans not changed lately."""
    storage, checkup = store._storage, StoreCheckup()
    leaving = removal.leaving(storage)
    if repair:
        commits.create_store(storage)
        for subject in catalog.children(storage, ""):
            checkup.warnings += repair_subject(storage, subject)
        checkup.files_removed += _mend_leaving(storage, leaving)
        leaving = removal.leaving(storage)
        for subject in catalog.children(storage, ""):
            relink(storage, {target: None for _, _, target in _loose_links(storage, subject, leaving)})
        catalog.rebuild(storage, time.time() - grace_hours * 3600)
        checkup.files_removed += sweep_partials(storage, "_volgrid", grace_hours)
    checkup.problems += [*_group_problems(storage, ""), *_catalog_problems(storage)]
    checkup.warnings += [
        f"{key}: its {f'renaming to {new_key}' if new_key else 'removal'} has not ended. Run it again to finish."
        for key, new_key in leaving.items()
    ]
    subjects = catalog.children(storage, "")
    one_subject = partial(_check_subject, storage, leaving, grace_hours if repair else None)
    with ThreadPoolExecutor(thread_count()) as pool:
        for done, part in enumerate(pool.map(one_subject, subjects), start=1):
            checkup.scans += part.scans
            checkup.files_removed += part.files_removed
            checkup.problems += part.problems
            checkup.warnings += part.warnings
            if progress:
                progress(done, len(subjects))
    return checkup


def _mend_leaving(storage: Storage, leaving: Moves) -> int:
    """Removes the voxels of scans that have gone. A rename that has made a copy is left for `mv` to finish."""
    begun = {subject_of(key) for key, new_key in leaving.items() if new_key and layout.exists(storage, new_key)}
    removed = 0
    for key, new_key in leaving.items():
        if not (new_key and subject_of(key) in begun and layout.exists(storage, key)):
            unused = new_key if layout.exists(storage, key) else key
            removed += sweep_scan(storage, unused, 0) if unused else 0
            removal.finish(storage, key)
    return removed


def _loose_links(storage: Storage, subject: str, leaving: Moves) -> Iterator[tuple[str, str, str]]:
    """(a key, its relation, the absent key that it leads to), except to keys that a rename is about to make."""
    records = catalog.subject_records(storage, [subject])
    for key, record in records.items():
        for relation, target in links(record):
            if target not in records and target not in leaving.values() and not layout.exists(storage, target):
                yield key, relation, target


def _catalog_problems(storage: Storage) -> list[str]:
    present = set(catalog.walk_keys(storage))  # first, so that a running ingest has announced all of these
    try:
        listed = set(catalog.listed_keys(storage))
    except DamageError as error:
        return [str(error)]
    gone = [key for key in sorted(listed - present) if not layout.exists(storage, key)]
    return [
        *(f"{key}: the catalog lists it, but it is gone. Ingest it again, or forget it with --repair." for key in gone),
        *(f"{key}: the catalog does not list it. Run this with --repair." for key in sorted(present - listed)),
    ]


def _check_subject(storage: Storage, leaving: Moves, grace_hours: float | None, subject: str) -> StoreCheckup:
    checkup, scans, reference = StoreCheckup(), {}, None
    if grace_hours is not None:
        checkup.files_removed += sweep_partials(storage, subject, grace_hours)
    for key in catalog.scan_folders(storage, [subject]):
        try:
            if grace_hours is not None:
                checkup.files_removed += sweep_scan(storage, key, grace_hours)
            if record := layout.read(storage, key, ScanRecord):
                scans[key] = Scan(storage, key, record)
            elif commits.stored_arrays(storage, key):
                checkup.warnings.append(
                    f"{key}: it has voxels but no scan, from a removal or an unfinished write. `rm` removes them."
                )
        except (DamageError, InputError) as error:
            checkup.scans += 1
            checkup.problems.append(f"{key}: {_remedied(storage, key, error)}")
    try:
        reference = (layout.read(storage, subject, SubjectRecord) or SubjectRecord()).reference
    except (DamageError, InputError) as error:
        checkup.problems.append(f"{subject}: {error}")
    else:
        checkup.problems += _group_problems(storage, subject) if scans else []
    for key, relation, target in _loose_links(storage, subject, leaving):
        harmless = relation == "registered to"  # the transform starts from the reference grid, and still holds
        told = checkup.warnings if harmless else checkup.problems
        told.append(f"{key}: it is {relation} {target}, which is not in the store. --repair drops the link.")
    for session in sorted({key.rpartition("/")[0] for key in scans}):
        checkup.problems += _group_problems(storage, session)
    for key, scan in scans.items():
        checkup.scans += 1
        problems = [*_byte_problems(storage, scan), *_box_problems(scan), *_grid_problems(scan, scans, reference)]
        problems += _box_set_problems(scan, scans)
        checkup.problems += [f"{key}: {problem}" for problem in problems]
        if scan.registration and scan.registration.doubt:
            checkup.warnings.append(f"{key}: its registration is doubtful: {scan.registration.doubt}. {DECIDE}")
        elif reference and not scan.registration and scan.grid.oriented:
            checkup.warnings.append(f"{key}: others of its subject are aligned and it is not. Ingest with --register.")
    if not reference:
        checkup.warnings += _unaligned_sessions(list(scans.values()))
    return checkup


def _remedied(storage: Storage, key: str, error: Exception) -> str:
    if isinstance(error, InputError) or layout.read_copy(storage, key, ScanRecord):
        return str(error)
    lost = "It has no whole copy, so ingest its source and its annotations again, or remove it with `volgrid rm`."
    return str(error).replace(layout.REPAIR, lost)


def _group_problems(storage: Storage, name: str) -> Iterator[str]:
    """In the part of a group's zarr.json that only other Zarr readers need."""
    content = storage.get(file := layout.group_file(name))
    try:
        msgspec.json.decode(content or b"", type=_ZarrGroup)
    except (msgspec.DecodeError, UnicodeError):
        yield f"{storage.url}/{file} is missing or damaged. {layout.REPAIR}"


def _is_group(content: bytes | None, expected: bytes) -> bool:
    """Apart from the record, which has its own checksum. Earlier formats' OME-Zarr part has no translation."""
    try:
        found, wanted = msgspec.json.decode(content or b""), msgspec.json.decode(expected)
        if "ome" in wanted["attributes"] and found["attributes"]["volgrid"]["format"] < 4:
            return _scales(found) == _scales(wanted)
        return found == wanted | {"attributes": wanted["attributes"] | {"volgrid": found["attributes"]["volgrid"]}}
    except (msgspec.DecodeError, UnicodeError, LookupError, TypeError):
        return False


def _scales(group: Any) -> list[Any]:
    """Each array's path and its spacing."""
    levels = group["attributes"]["ome"]["multiscales"][0]["datasets"]
    return [(level["path"], level["coordinateTransformations"][0]["scale"][-3:]) for level in levels]


def _grid_problems(scan: Scan, others: dict[str, Scan], reference: Reference | None) -> Iterator[str]:
    if scan.registration and reference and not scan.aligned.grid.matches(grid := reference.grid.build()):
        offset = scan.aligned.grid.offset_mm(grid)
        yield f"its aligned grid is {offset:.3g} mm off the reference's. Ingest it again with --force and --register."
    if image := others.get(scan.mask_of or ""):
        try:
            require_placed(image, scan)
        except (DamageError, InputError) as error:
            yield f"the mask's {scan.grid} disagrees with {image.grid} of its scan. {error}"


def _unaligned_sessions(scans: list[Scan]) -> Iterator[str]:
    """Grids that differ only in their crop and their voxels are related by their headers."""
    firsts: dict[str, Scan] = {}
    for scan in (scan for scan in scans if not scan.mask_of):
        try:
            require_placed(firsts.setdefault(scan.key.rpartition("/")[0], scan), scan)
        except (DamageError, InputError) as error:
            yield f"{scan.key}: it cannot be read together with the rest of its session. {error}"


def _byte_problems(storage: Storage, scan: Scan) -> Iterator[str]:
    record, remedy = scan._record, "Ingest its source again with --force, or write it again."
    content = storage.get(layout.group_file(scan.key))
    if not _is_group(content, layout.encode(record)) and layout.read(storage, scan.key, ScanRecord) == record:
        yield f"the OME-Zarr part of its zarr.json has been changed. {layout.REPAIR}"
    for voxels in record.arrays:
        if voxels.layout.shape[-3:] != voxels.grid.shape:
            yield f"an array of shape {voxels.layout.shape} has a grid of shape {voxels.grid.shape}. {remedy}"
        yield from (f"{fault} {remedy}" for fault in _array_faults(storage, scan.key, voxels.layout))


def _array_faults(storage: Storage, key: str, layout: Layout) -> Iterator[str]:
    metadata = storage.get(name := f"{key}/{layout.path}/zarr.json")
    if metadata is None or google_crc32c.value(metadata) != layout.metadata_crc32c:
        yield f"{storage.url}/{name} is missing or damaged."
    for region in shard_regions(layout):
        try:
            read_block(storage, key, layout, [along[::step] for along, step in zip(region, layout.chunks, strict=True)])
        except DamageError as error:
            yield f"{str(error).rpartition('. ')[0]}."


def _box_problems(scan: Scan) -> Iterator[str]:
    if not (drawn := scan._record.annotations) or not drawn.corners:
        return
    boxes, grid, remedy = Boxes(drawn.corners), drawn.grid.build(), "Ingest annotations for the scan as it is now."
    if not grid.matches(scan.grid):
        yield f"its boxes were drawn on {grid}, {grid.offset_mm(scan.grid):.3g} mm off its own {scan.grid}. {remedy}"
    if outside := int((boxes.clip(scan.grid.shape[::-1]).corners != boxes.corners).any(axis=1).sum()):
        yield f"{outside} of its {len(boxes)} boxes reach outside {scan.grid}. {remedy}"


def _box_set_problems(scan: Scan, scans: Mapping[str, Scan]) -> Iterator[str]:
    for name in scan.box_sets:
        if f"{session_of(scan.key)}/{name}" in scans:
            yield f"its box set {name} has the name of a scan of its session. Rename one with `volgrid mv`."
        try:
            boxes = scan.box_sets[name]
        except InputError as error:
            yield str(error).removeprefix(f"{scan.key}: ")
            continue
        if outside := int((boxes.clip(scan.grid.shape[::-1]).corners != boxes.corners).any(axis=1).sum()):
            yield f"{outside} boxes of its box set {name} reach outside {scan.grid}. Make the set again."


def restore(storage: Storage, name: str, record_type: type[R]) -> R | None:
    """The record, after mending it from its copy or its copy from it. Raises DamageError if neither is whole."""
    content = storage.get(layout.group_file(name))
    if content is None or content == storage.get(layout.copy_file(name)):
        return layout.read(storage, name, record_type)
    return commits.swap(storage, name, record_type, lambda old: old or layout.read(storage, name, record_type))


def repair_subject(storage: Storage, subject: str) -> list[str]:
    """Returns a warning if something could not be recovered. A scan beyond repair is left for `check` to name."""
    scans = {}
    for key in (keys := catalog.walk_keys(storage, [subject])):
        with suppress(DamageError):
            if record := restore(storage, key, ScanRecord):
                scans[key] = record
    for session in {key.rpartition("/")[0] for key in keys}:
        if storage.get(file := layout.group_file(session)) != layout.encode(None):
            storage.put(file, layout.encode(None))
    with suppress(DamageError):
        if restore(storage, subject, SubjectRecord) or not keys:
            return []
    copy = layout.read_copy(storage, subject, SubjectRecord)
    commits.swap(storage, subject, SubjectRecord, lambda old: old or copy or SubjectRecord(_reference(scans)))
    if copy or not any(isinstance(record.date, int) for record in scans.values()):
        return []
    return [f"{subject}: the date of its day 0 was lost. Include its first visit when you next ingest its DICOM files."]


def _reference(scans: dict[str, ScanRecord]) -> Reference | None:
    """Every registered scan has the reference grid, and the reference is registered to itself."""
    fixed = {key: record.registration.fixed for key, record in scans.items() if record.registration}
    key = min(fixed, key=lambda key: fixed[key] != key, default=None)
    return None if key is None else Reference(key, (scans[key].aligned or scans[key].native).grid)
