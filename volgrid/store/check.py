"""Reads every byte of a store, says what is wrong with it, and has it repaired on request."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import google_crc32c
import msgspec

from volgrid.errors import DamageError, InputError
from volgrid.geometry import Boxes
from volgrid.progress import Progress, reporting
from volgrid.store import catalog, commits, layout
from volgrid.store.arrays.shards import verify_shard
from volgrid.store.check_scope import CheckScope
from volgrid.store.commits import GRACE_HOURS, sweep_partials, sweep_scan
from volgrid.store.edits import removal
from volgrid.store.edits.links import Moves
from volgrid.store.keys import session_of, subject_of
from volgrid.store.mapping import Store, StoreLike
from volgrid.store.mapping import open as open_store
from volgrid.store.misplacement import DECIDE
from volgrid.store.placement import require_placed
from volgrid.store.records import Layout, Reference, ScanRecord, SubjectRecord
from volgrid.store.repair import loose_links, mend
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage, storage_at
from volgrid.store.subset import Subset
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
    store: StoreLike,
    *,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    repair: bool = False,
    grace_hours: float = GRACE_HOURS,
    progress: Progress = None,
) -> StoreCheckup:
    """With `repair`, first mend records and the catalog, and remove the unused arrays of scans not changed lately.

    `subjects` and `where` narrow both to some scans, and to the groups above those.
    """
    store = _opened(store, repair)
    storage = store._storage
    store._forget_keys()
    scope = CheckScope.of(store, Subset(subjects, where))
    checkup = StoreCheckup()
    if repair:
        checkup.warnings, checkup.files_removed = mend(storage, scope, grace_hours)
        store._forget_keys()
    checkup.problems += [*_group_problems(storage, ""), *_catalog_problems(storage, scope)]
    leaving = removal.leaving(storage)
    for key in scope.among(leaving):
        change = f"renaming to {leaving[key]}" if leaving[key] else "removal"
        checkup.warnings.append(f"{key}: its {change} has not ended. Run it again to finish.")

    chosen = scope.subjects_in(storage)
    one_subject = partial(_check_subject, storage, scope, leaving, grace_hours if repair else None)
    with reporting(progress, "Checking") as advance, ThreadPoolExecutor(thread_count()) as pool:
        for done, part in enumerate(pool.map(one_subject, chosen), start=1):
            checkup.scans += part.scans
            checkup.files_removed += part.files_removed
            checkup.problems += part.problems
            checkup.warnings += part.warnings
            advance(done, len(chosen))
    return checkup


def _opened(store: StoreLike, repair: bool) -> Store:
    """A store whose root is damaged opens only once that has been written again."""
    try:
        return open_store(store)
    except DamageError:
        if isinstance(store, Store) or not repair:
            raise
        commits.create_store(storage_at(store))
    return open_store(store)


def _catalog_problems(storage: Storage, scope: CheckScope) -> list[str]:
    # The folders come first, so that a running ingest has announced all that they hold.
    present = set(scope.among(catalog.walk_keys(storage, scope.subjects)))
    try:
        listed = set(scope.among(catalog.listed_keys(storage)))
    except DamageError as error:
        return [str(error)]
    gone = [key for key in sorted(listed - present) if not layout.exists(storage, key)]
    suspects = _outdated_in_packs(storage, present | set(map(subject_of, present)))
    outdated = sorted(_outdated_in_packs(storage, suspects))  # again, since a writer may have come between two reads
    return [
        *(f"{key}: the catalog lists it, but it is gone. Ingest it again, or forget it with --repair." for key in gone),
        *(f"{key}: the catalog does not list it. Run this with --repair." for key in sorted(present - listed)),
        *(f"{name}: the catalog has another record of it. Run this with --repair." for name in outdated),
    ]


def _outdated_in_packs(storage: Storage, names: set[str]) -> set[str]:
    """Those whose own record is whole and differs from the packed one, as after copying only a part of a store."""
    packed = catalog.settled_records(storage, names)
    outdated = set()
    for name in names & packed.keys():
        record_type = SubjectRecord if name == subject_of(name) else ScanRecord
        with suppress(DamageError, InputError):  # those are told with the scan
            if storage.get(layout.group_file(name)) != packed[name] and layout.read(storage, name, record_type):
                outdated.add(name)
    return outdated


def _check_subject(
    storage: Storage, scope: CheckScope, leaving: Moves, grace_hours: float | None, subject: str
) -> StoreCheckup:
    """With `grace_hours`, its unused files are removed too."""
    checkup = StoreCheckup()
    scans = _read_scans(storage, subject, scope, grace_hours, checkup)
    chosen = scope.among(scans)
    reference = None
    try:
        reference = (layout.read(storage, subject, SubjectRecord) or SubjectRecord()).reference
    except (DamageError, InputError) as error:
        checkup.problems.append(f"{subject}: {error}")
    else:
        if scans:
            checkup.problems += _group_problems(storage, subject)
    for key, relation, target in loose_links(storage, subject, leaving, scope):
        harmless = relation == "registered to"  # the transform starts from the reference grid, and still holds
        messages = checkup.warnings if harmless else checkup.problems
        messages.append(f"{key}: it is {relation} {target}, which is not in the store. --repair drops the link.")
    for session in sorted(set(map(session_of, chosen))):
        checkup.problems += _group_problems(storage, session)
    for key in chosen:
        scan = scans[key]
        checkup.scans += 1
        problems = [*_byte_problems(storage, scan), *_box_problems(scan), *_grid_problems(scan, scans, reference)]
        problems += _box_set_problems(scan, scans)
        checkup.problems += [f"{key}: {problem}" for problem in problems]
        if scan.registration and scan.registration.doubt:
            checkup.warnings.append(f"{key}: its registration is doubtful: {scan.registration.doubt}. {DECIDE}")
        elif reference and not scan.registration and scan.grid.oriented:
            checkup.warnings.append(f"{key}: others of its subject are aligned and it is not. Ingest with --register.")
    if not reference:
        checkup.warnings += _unaligned_sessions(list(scans.values()), scope)
    return checkup


def _read_scans(
    storage: Storage, subject: str, scope: CheckScope, grace_hours: float | None, checkup: StoreCheckup
) -> dict[str, Scan]:
    """All that can be read, since a scan is compared with the others. Only those in scope are swept and reported."""
    folders = catalog.scan_folders(storage, [subject])
    if grace_hours is not None:
        for folder in [subject] if scope.keys is None else scope.among(folders):
            checkup.files_removed += sweep_partials(storage, folder, grace_hours)
    scans = {}
    for key in folders:
        try:
            if grace_hours is not None and key in scope:
                checkup.files_removed += sweep_scan(storage, key, grace_hours)
            if record := layout.read(storage, key, ScanRecord):
                scans[key] = Scan(storage, key, record)
            elif key in scope and commits.stored_arrays(storage, key):
                checkup.warnings.append(
                    f"{key}: it has voxels but no scan, from a removal or an unfinished write. `rm` removes them."
                )
        except (DamageError, InputError) as error:
            if key in scope:
                checkup.scans += 1
                checkup.problems.append(f"{key}: {_remedied(storage, key, error)}")
    return scans


def _remedied(storage: Storage, key: str, error: Exception) -> str:
    if isinstance(error, InputError) or layout.read_copy(storage, key, ScanRecord):
        return str(error)
    lost = "It has no whole copy, so ingest its source and its annotations again, or remove it with `volgrid rm`."
    return str(error).replace(layout.REPAIR, lost)


def _group_problems(storage: Storage, name: str) -> Iterator[str]:
    """In the part of a group's zarr.json that only other Zarr readers need."""
    file = layout.group_file(name)
    content = storage.get(file)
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
    if scan.registration and reference and not scan.aligned.grid.matches(reference.grid.build()):
        offset = scan.aligned.grid.offset_mm(reference.grid.build())
        yield f"its aligned grid is {offset:.3g} mm off the reference's. Ingest it again with --force and --register."
    if image := others.get(scan.mask_of or ""):
        try:
            require_placed(image, scan)
        except (DamageError, InputError) as error:
            yield f"the mask's {scan.grid} disagrees with {image.grid} of its scan. {error}"


def _unaligned_sessions(scans: list[Scan], scope: CheckScope) -> Iterator[str]:
    """Grids that differ only in their crop and their voxels are related by their headers."""
    firsts: dict[str, Scan] = {}
    for scan in scans:
        if scan.mask_of:
            continue
        first = firsts.setdefault(session_of(scan.key), scan)
        if scan.key not in scope:
            continue
        try:
            require_placed(first, scan)
        except (DamageError, InputError) as error:
            yield f"{scan.key}: it cannot be read together with the rest of its session. {error}"


def _byte_problems(storage: Storage, scan: Scan) -> Iterator[str]:
    record = scan._record
    remedy = "Ingest its source again with --force, or write it again."
    content = storage.get(layout.group_file(scan.key))
    if not _is_group(content, layout.encode(record)) and layout.read(storage, scan.key, ScanRecord) == record:
        yield f"the OME-Zarr part of its zarr.json has been changed. {layout.REPAIR}"
    for voxels in record.arrays:
        if voxels.layout.shape[-3:] != voxels.grid.shape:
            yield f"an array of shape {voxels.layout.shape} has a grid of shape {voxels.grid.shape}. {remedy}"
        yield from (f"{fault} {remedy}" for fault in _array_faults(storage, scan.key, voxels.layout))


def _array_faults(storage: Storage, key: str, layout: Layout) -> Iterator[str]:
    name = f"{key}/{layout.path}/zarr.json"
    metadata = storage.get(name)
    if metadata is None or google_crc32c.value(metadata) != layout.metadata_crc32c:
        yield f"{storage.url}/{name} is missing or damaged."
    for place in layout.shard_places():
        try:
            verify_shard(storage, key, layout, place)
        except DamageError as error:
            yield f"{str(error).rpartition('. ')[0]}."


def _box_problems(scan: Scan) -> Iterator[str]:
    drawn = scan._record.annotations
    if drawn is None or not drawn.corners:
        return
    boxes = Boxes(drawn.corners)
    grid = drawn.grid.build()
    remedy = "Ingest annotations for the scan as it is now."
    if not grid.matches(scan.grid):
        yield f"its boxes were drawn on {grid}, {grid.offset_mm(scan.grid):.3g} mm off its own {scan.grid}. {remedy}"
    if outside := _count_outside(boxes, scan):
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
        if outside := _count_outside(boxes, scan):
            yield f"{outside} boxes of its box set {name} reach outside {scan.grid}. Make the set again."


def _count_outside(boxes: Boxes, scan: Scan) -> int:
    clipped = boxes.clip(scan.grid.shape[::-1])
    return int((clipped.corners != boxes.corners).any(axis=1).sum())
