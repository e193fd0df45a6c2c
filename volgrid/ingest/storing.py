"""The job that brings one scan, or one file of labels, into the store. It is picklable, and may be run twice."""

import dataclasses
import hashlib
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from volgrid.errors import DamageError, InputError, VolgridError
from volgrid.formats.scans import LABEL_FORMATS, Volume, read_labels, read_scan, scan_files
from volgrid.ingest.plan import Found, layer_key
from volgrid.store import catalog, commits, layout
from volgrid.store.commits import sweep_scan
from volgrid.store.edits import removal
from volgrid.store.keys import subject_of
from volgrid.store.metadata import merged
from volgrid.store.records import Origin, ScanRecord
from volgrid.store.storage import Storage
from volgrid.store.values import storable, whole_labels


class Outcome(NamedTuple):
    key: str
    status: Literal["added", "replaced", "unchanged", "failed"]
    messages: tuple[str, ...] = ()


def store_scan(storage: Storage, found: Found, *, resample: bool, force: bool) -> list[Outcome]:
    """An outcome for each key: a file of labels gives a mask for each layer."""
    try:
        stamp = _stamp(scan_files(found.format, found.paths))  # before reading, so a change meanwhile is seen later
        if found.format in LABEL_FORMATS:
            return _store_layers(storage, found, stamp, force)
        old, notes = _old_record(storage, found.key)
        if old and old.kind == found.kind and old.origin.stamp == stamp and not force:
            return [_keep(storage, found, old, old.origin, {})]
        volume = read_scan(found.format, found.paths, mask=found.kind == "mask", resample=resample)
        volume = _prepared(volume, found)  # under the same name, so that the file's own array is freed
        return [_store(storage, found, volume, stamp, force, old, notes)]
    except VolgridError as error:
        fault = str(error)
    except MemoryError:
        fault = f"{found.paths[0]}: not stored, because memory ran out. Lower --workers, or use a larger machine."
    except OSError as error:
        fault = f"{found.paths[0]}: not stored ({error}). Put that right and run this again."
    return [Outcome(found.key, "failed", (fault,))]


def _store_layers(storage: Storage, found: Found, stamp: str, force: bool) -> list[Outcome]:
    """These files are read every time, since their masks depend on the image's grid too."""
    image_key, image = _image_of(storage, found)
    grid, outcomes, format_ = image.native.grid.build() if image else None, [], ""
    for layer, volume in enumerate(read_labels(found.format, found.paths[0], grid), 1):
        one = dataclasses.replace(found, key=layer_key(found.key, layer), mask_of=image_key, series=None)
        one = dataclasses.replace(one, date=image.date if image and found.date is None else found.date)
        with catalog.changing(storage, [one.key]):
            outcomes.append(_store(storage, one, _prepared(volume, one), stamp, force, *_old_record(storage, one.key)))
        format_ = volume.format
        del volume

    def is_left_over(key: str) -> bool:
        return (record := layout.read(storage, key, ScanRecord)) is not None and record.origin.format == format_

    if stale := list(takewhile(is_left_over, (layer_key(found.key, layer) for layer in count(len(outcomes) + 1)))):
        removal.remove(storage, stale, force=True)
    notes = [f"{found.key}: the file no longer has a layer for {key}, which was removed." for key in stale]
    if len(outcomes) > 1 and outcomes[0].status != "unchanged":
        notes.append(f"{found.key}: its segments overlap, so it is {len(outcomes)} masks, up to {outcomes[-1].key}.")
    return [outcomes[0]._replace(messages=(*outcomes[0].messages, *notes)), *outcomes[1:]]


def _image_of(storage: Storage, found: Found) -> tuple[str | None, ScanRecord | None]:
    """The scan that is named, else the DICOM series that the labels refer to, else their session's only image."""
    keys = [found.mask_of] if found.mask_of else catalog.scan_folders(storage, [subject_of(found.key)])
    images = {key: record for key in keys if (record := layout.read(storage, key, ScanRecord))}
    if not found.mask_of:
        images = {key: record for key, record in images.items() if record.kind == "image"}
        referred = [key for key in images if found.series and images[key].origin.series == found.series]
        beside = [key for key in images if key.rpartition("/")[0] == found.key.rpartition("/")[0]]
        keys = referred or [key for key in beside if not (found.series and images[key].origin.series)]
    if len(keys) == 1 and keys[0] in images:
        return keys[0], images[keys[0]]
    if found.format == "slicer-seg":  # it has a grid of its own
        return found.mask_of, None
    raise InputError(
        f"{found.paths[0]}: its labels need the grid of their image, {found.mask_of or 'which is not known'}. "
        "Ingest that image first, and name it with --mask-of or a manifest's mask_of column."
    )


def _old_record(storage: Storage, key: str) -> tuple[ScanRecord | None, list[str]]:
    try:
        return layout.read(storage, key, ScanRecord), []
    except DamageError:
        old = commits.swap(storage, key, ScanRecord, lambda copy: copy)
        return old, [] if old else ["its record was damaged and had no copy, so any annotations must be ingested again"]


def _prepared(volume: Volume, found: Found) -> Volume:
    """With voxels that can be stored, and a mask's labels made whole where rounding errors have spoilt them."""
    voxels = storable(volume.voxels, found.paths[0])
    labels = whole_labels(voxels, volume.slope, volume.intercept) if found.kind == "mask" else voxels
    if labels is voxels:
        return dataclasses.replace(volume, voxels=voxels)
    if labels is None:
        note = "it is taken as a mask, but its values are not whole numbers; if it is none, give --kind image"
        return dataclasses.replace(volume, voxels=voxels, notes=(*volume.notes, note))
    note = "its labels were nearly whole numbers, and are stored rounded"
    return dataclasses.replace(volume, voxels=labels, slope=1.0, intercept=0.0, notes=(*volume.notes, note))


def _store(
    storage: Storage, found: Found, volume: Volume, stamp: str, force: bool, old: ScanRecord | None, notes: list[str]
) -> Outcome:
    scale = (volume.slope, volume.intercept)
    digest = commits.digest(volume.voxels, volume.grid, scale, volume.time_step_s, volume.rgb)
    found = dataclasses.replace(found, meta={**volume.meta, **found.meta})
    if old and old.kind == found.kind and old.origin.digest == digest and not force:
        return _keep(storage, found, old, replace(old.origin, stamp=stamp), dict(volume.names))

    if old:
        sweep_scan(storage, found.key)
    shape = volume.file_shape or volume.voxels.shape[::-1][: 3 if volume.rgb else 4]
    origin = Origin(volume.format, shape, stamp, digest, volume.time_step_s, volume.unit_mm, volume.rgb, volume.padding)
    native = commits.write_voxels(storage, found.key, volume.voxels, volume.grid, found.kind, scale, origin)
    record = ScanRecord(native, origin, found.kind, *scale, modality=volume.modality, names=dict(volume.names))

    def succeed(latest: ScanRecord | None) -> ScanRecord:
        kept = ["date", "mask_of", "annotations", "meta", *([] if found.format in LABEL_FORMATS else ["names"])]
        return _described(replace(record, **{name: getattr(latest or record, name) for name in kept}), found)

    commits.commit(storage, found.key, succeed)
    notes = [*notes, *volume.notes]
    if old and old.annotations and old.annotations.corners and not old.annotations.grid.build().matches(volume.grid):
        notes.append("its boxes were drawn on another grid, and cannot be read until it is annotated again")
    if old and old.registration:
        notes.append("it was stored again, so it is no longer aligned until registered again")
    return Outcome(found.key, "replaced" if old else "added", tuple(f"{found.key}: {note}." for note in notes))


def _keep(storage: Storage, found: Found, old: ScanRecord, origin: Origin, names: dict[int, str]) -> Outcome:
    def refreshed(record: ScanRecord) -> ScanRecord:
        return _described(replace(record, origin=origin, names=names or record.names), found)

    if refreshed(old) != old:
        commits.amend(storage, found.key, old.origin.digest, refreshed)
    return Outcome(found.key, "unchanged")


def _described(record: ScanRecord, found: Found) -> ScanRecord:
    """With what the layout knows and the file does not."""
    names = dict(found.names) or ({1: found.organ} if found.organ and record.native.stats.max <= 1 else {})
    known = {"date": found.date, "modality": found.modality, "mask_of": found.mask_of, "names": names or None}
    record = replace(record, **{name: value for name, value in known.items() if value is not None})
    record = record if record.kind == "mask" else replace(record, mask_of=None, names={})
    origin = replace(record.origin, series=found.series)
    return replace(record, origin=origin, meta=merged(record.meta, found.meta))


def _stamp(files: Sequence[Path]) -> str:
    """Changes whenever a file may have. The change time catches a copy that keeps the size and the modified time."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in map(Path.stat, files)]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]
