"""The job that brings one scan into the store. It is picklable, and running it twice does no harm."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from volgrid.errors import DamageError, VolgridError
from volgrid.formats.scans import read_scan, scan_files
from volgrid.ingest.plan import Found
from volgrid.store import groups, writing
from volgrid.store.records import Origin, ScanRecord
from volgrid.store.storage import Storage
from volgrid.store.sweep import sweep_scan
from volgrid.store.values import storable


class Outcome(NamedTuple):
    status: Literal["added", "replaced", "unchanged", "failed"]
    messages: tuple[str, ...] = ()


def store_scan(storage: Storage, found: Found, *, resample: bool, force: bool) -> Outcome:
    try:
        return _store(storage, found, resample, force)
    except VolgridError as error:
        return Outcome("failed", (str(error),))
    except (OSError, MemoryError) as error:
        fault = str(error) or "out of memory"
        return Outcome("failed", (f"{found.paths[0]}: not stored ({fault}). Put that right and run this again.",))


def _store(storage: Storage, found: Found, resample: bool, force: bool) -> Outcome:
    stamp = _stamp(scan_files(found.format, found.paths))  # before reading, so a change meanwhile is seen next time
    old, notes = None, []
    try:
        old = groups.read(storage, found.key, ScanRecord)
    except DamageError:
        if (old := writing.swap(storage, found.key, ScanRecord, lambda copy: copy)) is None:
            notes.append("its record was damaged and had no copy, so any annotations must be ingested again")
    kept = old if old and old.kind == found.kind and not force else None
    if kept and kept.origin.stamp == stamp:
        return _keep(storage, found, kept, stamp)
    volume = read_scan(found.format, found.paths, mask=found.kind == "mask", resample=resample)
    volume = dataclasses.replace(volume, voxels=storable(volume.voxels, found.paths[0]))
    digest = writing.digest(
        volume.voxels, volume.grid, (volume.slope, volume.intercept), volume.time_step_s, volume.rgb
    )
    if kept and kept.origin.digest == digest:
        return _keep(storage, found, kept, stamp)

    if old:
        sweep_scan(storage, found.key)
    scale = (volume.slope, volume.intercept)
    shape = volume.file_shape or volume.voxels.shape[::-1][: 3 if volume.rgb else 4]
    origin = Origin(volume.format, shape, stamp, digest, volume.time_step_s, volume.unit_mm, volume.rgb)
    native = writing.write_voxels(storage, found.key, volume.voxels, volume.grid, found.kind, scale, origin)
    record = ScanRecord(native, origin, found.kind, *scale, modality=volume.modality)

    def succeed(latest: ScanRecord | None) -> ScanRecord:
        inherited = {name: getattr(latest, name) for name in ("date", "mask_of", "annotations")} if latest else {}
        return _described(replace(record, **inherited), found)

    writing.commit(storage, found.key, succeed)
    notes += volume.notes
    if old and old.annotations and old.annotations.corners and not old.annotations.grid.build().matches(volume.grid):
        notes.append("its boxes were drawn on another grid, and cannot be read until it is annotated again")
    if old and old.registration:
        notes.append("it was stored again, so it is no longer aligned until registered again")
    return Outcome("replaced" if old else "added", tuple(f"{found.key}: {note}." for note in notes))


def _keep(storage: Storage, found: Found, old: ScanRecord, stamp: str) -> Outcome:
    def refreshed(record: ScanRecord) -> ScanRecord:
        return _described(replace(record, origin=replace(record.origin, stamp=stamp)), found)

    if refreshed(old) != old:
        writing.amend(storage, found.key, old.origin.digest, refreshed)
    return Outcome("unchanged")


def _described(record: ScanRecord, found: Found) -> ScanRecord:
    """With what the layout knows and the file does not."""
    known = {"date": found.date, "modality": found.modality, "mask_of": found.mask_of}
    return replace(record, **{name: value for name, value in known.items() if value is not None})


def _stamp(files: Sequence[Path]) -> str:
    """Changes whenever a file may have. The change time catches a copy that keeps the size and the modified time."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in map(Path.stat, files)]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]
