"""The job that brings one scan, or one file of labels, into the store. It is picklable, and may be run twice."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from volgrid.errors import DamageError, InputError, VolgridError
from volgrid.formats.scans import LABEL_FORMATS, Volume, read_labels, read_scan, scan_files
from volgrid.ingest.kinds import told_by_voxels
from volgrid.ingest.plan import FoundScan, layer_key
from volgrid.store import catalog, commits, layout
from volgrid.store.commits import sweep_scan
from volgrid.store.edits import removal
from volgrid.store.keys import subject_of
from volgrid.store.metadata import merged
from volgrid.store.records import FourthAxis, GridRecord, Origin, ScanRecord, Uptake
from volgrid.store.storage import Storage
from volgrid.store.values import storable, whole_labels

_AIR_HU = -900


class Outcome(NamedTuple):
    key: str
    status: Literal["added", "replaced", "unchanged", "failed"]
    messages: tuple[str, ...] = ()


def store_scan(storage: Storage, found: FoundScan, *, even_slices: bool, force: bool) -> list[Outcome]:
    """An outcome for each key: a file of labels gives a mask for each layer."""
    try:
        stamp = source_stamp(found)  # first, so a change meanwhile is seen later
        if found.format in LABEL_FORMATS:
            return _store_layers(storage, found, stamp, force)
        old, notes = _old_record(storage, found.key)
        if old and _is_from(old, found, stamp) and not force:
            return [_keep(storage, found, old, {"origin": replace(old.origin, source=found.source)})]
        volume = read_found(_with_known_spacing(found, old), even_slices=even_slices)
        found = told_by_voxels(volume, found, old, notes) if found.guessed else found
        volume = prepared(volume, found)  # under the same name, so that the file's own array is freed
        return [_store(storage, found, volume, stamp, force, old, notes)]
    except VolgridError as error:
        fault = str(error)
    except MemoryError:
        fault = f"{found.paths[0]}: not stored, because memory ran out. Lower --workers, or use a larger machine."
    except OSError as error:
        fault = f"{found.paths[0]}: not stored ({error}). Put that right and run this again."
    return [Outcome(found.key, "failed", (fault,))]


def is_current(storage: Storage, found: FoundScan, old: ScanRecord) -> bool:
    """Whether `store_scan` would leave this record as it is, without reading a voxel."""
    if found.format in LABEL_FORMATS or old.origin.source != found.source:
        return False
    try:
        return _is_from(old, found, source_stamp(found)) and _refreshed(storage, found, {}, old) == old
    except (VolgridError, OSError):  # `store_scan` reports it
        return False


def _is_from(old: ScanRecord, found: FoundScan, stamp: str) -> bool:
    """A record that an earlier release wrote may lack its source or its NIfTI forms. Its file is then read again."""
    origin = old.origin
    lacks_forms = origin.format.startswith("NIfTI") and origin.forms is None and old.maker == "file"
    if old.maker == "file" and _is_told_otherwise(old, found):
        return False
    return bool(origin.source) and not lacks_forms and origin.stamp == stamp and _same_kind(old, found)


def _is_told_otherwise(old: ScanRecord, found: FoundScan) -> bool:
    """Whether the options could give the same file another grid than it has."""
    spacing, trust = found.options.spacing, found.options.trust
    if trust is not None:
        return True
    if spacing is None:
        return False
    grid = old.native.grid.build()
    return not (grid.has_spacing and spacing == tuple(grid.spacing_mm))


def read_found(found: FoundScan, *, even_slices: bool) -> Volume:
    return read_scan(
        found.format, found.paths, mask=found.kind == "mask", even_slices=even_slices, options=found.options
    )


def _with_known_spacing(found: FoundScan, old: ScanRecord | None) -> FoundScan:
    """A file that is read again keeps the spacing that it was given before."""
    if found.options.spacing or old is None or not old.origin.spacing_given:
        return found
    spacing = tuple(old.native.grid.build().spacing_mm.tolist())
    return dataclasses.replace(found, options=found.options._replace(spacing=spacing))


def _store_layers(storage: Storage, found: FoundScan, stamp: str, force: bool) -> list[Outcome]:
    """These files are read every time, since their masks depend on the image's grid too."""
    image_key, image = _image_of(storage, found)
    grid, outcomes, format_ = image.native.grid.build() if image else None, [], ""
    acquired = image.origin.acquired if image else ()
    for layer, volume in enumerate(read_labels(found.format, found.paths[0], grid, acquired), 1):
        one = dataclasses.replace(found, key=layer_key(found.key, layer), mask_of=image_key, series=None)
        one = dataclasses.replace(one, date=image.date if image and found.date is None else found.date)
        with catalog.changing(storage, [one.key]):
            outcomes.append(_store(storage, one, prepared(volume, one), stamp, force, *_old_record(storage, one.key)))
        format_ = volume.format
        del volume

    def is_left_over(key: str) -> bool:
        record = layout.read(storage, key, ScanRecord)
        return (
            record is not None
            and record.maker == "file"
            and record.origin.format == format_
            and (record.origin.source is None or record.origin.is_from(found.source, found.path))
        )

    if stale := list(takewhile(is_left_over, (layer_key(found.key, layer) for layer in count(len(outcomes) + 1)))):
        removal.remove(storage, stale, force=True)
    notes = [f"{found.key}: the file no longer has a layer for {key}, which was removed." for key in stale]
    if len(outcomes) > 1 and outcomes[0].status != "unchanged" and found.format != "findings":
        notes.append(f"{found.key}: its segments overlap, so it is {len(outcomes)} masks, up to {outcomes[-1].key}.")
    return [outcomes[0]._replace(messages=(*outcomes[0].messages, *notes)), *outcomes[1:]]


def _image_of(storage: Storage, found: FoundScan) -> tuple[str | None, ScanRecord | None]:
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


def _same_kind(old: ScanRecord, found: FoundScan) -> bool:
    return old.kind == found.kind or found.guessed or old.maker != "file"


def prepared(volume: Volume, found: FoundScan) -> Volume:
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
    storage: Storage,
    found: FoundScan,
    volume: Volume,
    stamp: str,
    force: bool,
    old: ScanRecord | None,
    notes: list[str],
) -> Outcome:
    scale = (volume.slope, volume.intercept)
    digest = commits.digest(volume.voxels, volume.grid, scale, volume.time_step_s, volume.rgb)
    found = dataclasses.replace(found, meta={**volume.meta, **found.meta})
    told = fields_from_file(volume, found, stamp, digest)
    same_voxels = old is not None and digest == (old.origin.source_digest or old.origin.digest)
    spacing_differs = old is not None and old.maker == "file" and volume.grid.has_spacing != old.native.grid.has_spacing
    if old and _same_kind(old, found) and same_voxels and not (spacing_differs or force):
        if old.maker != "file":
            return _keep(storage, found, old, {"origin": replace(old.origin, stamp=stamp, source=found.source)})
        told["origin"] = replace(told["origin"], renamed=old.origin.renamed, copy_of=old.origin.copy_of)
        return _keep(storage, found, old, told | {"names": old.names | told["names"]})

    def require_own(present: ScanRecord | None) -> None:
        if present and not force and (why := _why_kept(present, told["origin"], volume)):
            raise InputError(
                f"{found.paths[0]}: not stored, since {found.key} {why}. Give this one another key, or use --force to "
                "replace that scan."
            )

    def attempt() -> None:
        native = commits.write_voxels(storage, found.key, volume.voxels, volume.grid, found.kind, scale, told["origin"])
        record = ScanRecord(native, kind=found.kind, slope=volume.slope, intercept=volume.intercept, **told)
        record = replace(record, meta=commits.inherited_meta(storage, found.key), modality=volume.modality)

        def succeed(latest: ScanRecord | None) -> ScanRecord:
            require_own(latest)
            kept = ["date", "mask_of", "annotations", "box_sets", "meta", "regions"]
            kept += [] if record.sentences else ["sentences"]
            kept += [] if found.format in LABEL_FORMATS or record.names else ["names"]
            origin = replace(record.origin, renamed=found.renamed or bool(latest and latest.origin.renamed))
            earlier = _with_boxes_on(latest, native.grid) if latest else None
            return _described(
                storage,
                replace(record, origin=origin, **{name: getattr(earlier or record, name) for name in kept}),
                found,
            )

        with commits.tentative(storage, found.key, [native]):
            commits.commit(storage, found.key, succeed)

    require_own(old)
    if old:
        sweep_scan(storage, found.key)
    commits.retried(attempt)
    notes = [*notes, *volume.notes]
    if old and force and digest != old.origin.digest and (why := _why_kept(old, told["origin"], volume)):
        notes.append(f"--force replaced it, though it {why}")
    if old:
        old = _with_boxes_on(old, GridRecord.of(volume.grid))
    if old and old.annotations and old.annotations.corners and not old.annotations.grid.build().matches(volume.grid):
        notes.append("its boxes were drawn on another grid, and cannot be read until it is annotated again")
    if old and (stale := [name for name, one in old.box_sets.items() if not one.grid.build().matches(volume.grid)]):
        notes.append(f"its box sets {', '.join(stale)} were made on another grid, and cannot be read until made again")
    if old and old.registration and old.registration.method != "follows":
        notes.append("it was stored again, so it is no longer aligned until registered again")
    return Outcome(found.key, "replaced" if old else "added", tuple(f"{found.key}: {note}." for note in notes))


def _with_boxes_on(record: ScanRecord, grid: GridRecord) -> ScanRecord:
    """Boxes are in voxels, so a new spacing for a scan without an orientation does not move them."""
    if record.native.grid.oriented or grid.oriented or tuple(record.native.grid.shape) != tuple(grid.shape):
        return record
    own, drawn = record.native.grid.build(), record.annotations
    sets = {
        name: replace(one, grid=grid) if own.matches(one.grid.build()) else one for name, one in record.box_sets.items()
    }
    if drawn and own.matches(drawn.grid.build()):
        drawn = replace(drawn, grid=grid)
    return replace(record, box_sets=sets, annotations=drawn)


def fields_from_file(volume: Volume, found: FoundScan, stamp: str, digest: str) -> dict[str, Any]:
    """The fields of a record that the file's header gives."""
    shape = volume.file_shape or volume.voxels.shape[::-1][: 3 if volume.rgb else 4]
    fourth_axis: FourthAxis = "time" if volume.timed and not found.channels else "channel"
    origin = Origin(volume.format, shape, stamp, digest, volume.time_step_s, volume.unit_mm, volume.rgb, volume.padding)
    origin = replace(
        origin, series=found.series, source=found.source, path=found.path, space=volume.space, acquired=volume.acquired
    )
    origin = replace(origin, forms=volume.forms, spacing_given=volume.spacing_given)
    return {
        "origin": replace(origin, fourth_axis=fourth_axis if volume.voxels.ndim == 4 else None),
        "names": dict(volume.names),
        **({"sentences": dict(volume.sentences)} if volume.sentences else {}),
        "units": volume.units,
        "uptake": Uptake(list(volume.suv), volume.suv_missing) if volume.suv or volume.suv_missing else None,
    }


def _why_kept(present: ScanRecord, new: Origin, volume: Volume) -> str | None:
    """Only the same source replaces a scan unasked, and only while that has the source's own voxels."""
    old = present.origin
    if present.maker != "file":
        return "is a prediction" if present.maker == "prediction" else "was written or corrected by a person"
    same_series = old.series is not None and old.series == new.series
    if old.digest != new.digest and not (
        old.is_from(new.source, new.path) if old.source else old.stamp == new.stamp or same_series
    ):
        return "came from another source" if old.source else "may have come from another source"
    if new.format == "DICOM" and math.prod(volume.voxels.shape[:-2]) < math.prod(present.native.layout.shape[:-2]):
        return "has more slices of this series"
    return None


def _keep(storage: Storage, found: FoundScan, old: ScanRecord, told: Mapping[str, Any]) -> Outcome:
    if (refreshed := partial(_refreshed, storage, found, told))(old) != old:
        commits.amend(storage, found.key, old.origin.digest, refreshed)
    return Outcome(found.key, "unchanged")


def _refreshed(storage: Storage, found: FoundScan, told: Mapping[str, Any], record: ScanRecord) -> ScanRecord:
    """A scan that a person has changed takes only the metadata."""
    if record.maker != "file":
        return replace(record, **told, meta=merged(record.meta, found.meta))
    return _described(storage, replace(record, **told), found)


def _described(storage: Storage, record: ScanRecord, found: FoundScan) -> ScanRecord:
    """With what the layout knows and the file does not. A mask is linked only to a scan that is there."""
    stats, modality, mask_of = record.native.stats, found.modality, found.mask_of
    names = dict(found.names) or ({1: found.organ} if found.organ and stats.max <= 1 else {})
    if found.guessed and (record.modality or record.kind == "mask" or (modality == "MR" and stats.min <= _AIR_HU)):
        modality = None
    if mask_of and mask_of != record.mask_of and not _can_link(storage, mask_of, found):
        mask_of = None
    known: dict[str, Any] = {"date": found.date, "modality": modality, "mask_of": mask_of, "names": names or None}
    known |= {"regions": found.regions, "units": found.units}
    record = replace(record, **{name: value for name, value in known.items() if value is not None})
    if record.kind != "mask":
        record = replace(record, mask_of=None, names={}, sentences={}, regions=None)
    return replace(record, meta=merged(record.meta, found.meta))


def _can_link(storage: Storage, key: str, found: FoundScan) -> bool:
    """What was taken for an image by its name may have turned out to be a mask."""
    try:
        record = layout.read(storage, key, ScanRecord)
    except DamageError:
        return True
    return record is not None and (record.kind == "image" or not found.guessed)


def source_stamp(found: FoundScan) -> str:
    """Of its files, and of the channel or the array that it takes from them."""
    stamp, channel = files_stamp(scan_files(found.format, found.paths)), found.options.channel
    if found.options.array:
        return f"{stamp}-{hashlib.sha256(found.options.array.encode()).hexdigest()[:8]}"
    return f"{stamp}-{channel.number}" if channel else stamp


def files_stamp(files: Sequence[Path]) -> str:
    """Changes whenever a file may have. The change time catches a copy that keeps the size and the modified time."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in map(Path.stat, files)]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]
