"""Makes a scan of a file. What it keeps of a scan that it replaces is decided in `overwrite`."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from volgrid.errors import DamageError, InputError
from volgrid.store import commits, layout
from volgrid.store.edits import overwrite
from volgrid.store.file_scans import FileDescription, FileScan, KeyChange
from volgrid.store.metadata import merged
from volgrid.store.records import Origin, ScanRecord, Uptake, Voxels
from volgrid.store.storage import Storage

_AIR_HU = -900


def has_stamp(old: ScanRecord, found: FileDescription) -> bool:
    """Whether the scan was made of the file as that is now, so that it need not be read.

    A record that an earlier release wrote may lack its source or its NIfTI forms. Its file is then read again.
    """
    origin = old.origin
    lacks_forms = origin.format.startswith("NIfTI") and origin.forms is None and old.maker == "file"
    return bool(origin.source) and not lacks_forms and origin.stamp == found.stamp and _is_same_kind(old, found)


def is_described(storage: Storage, old: ScanRecord, found: FileDescription) -> bool:
    """Whether `describe` would change nothing."""
    return old.origin.source == found.source and _described_again(storage, found, old) == old


def describe(storage: Storage, old: ScanRecord, found: FileDescription) -> None:
    """Brings a scan up to date whose file has not been read."""
    origin = replace(old.origin, source=found.source)
    _keep_voxels(storage, old, found, lambda record: replace(record, origin=origin))


def write_file(
    storage: Storage, old: ScanRecord | None, found: FileDescription, file: FileScan, *, force: bool
) -> tuple[KeyChange, list[str]]:
    """`old` is the key's record. Returns notes too."""
    digest = commits.digest(file.voxels, file.grid, (file.slope, file.intercept), file.time_step_s, file.rgb)
    origin = origin_of(found, file, digest)
    if old and not force and _has_voxels(old, found, file, digest):
        _keep_voxels(storage, old, found, partial(_with_header, old, origin, file))
        return KeyChange.UNCHANGED, []

    def require_replaceable(present: ScanRecord | None) -> None:
        if present is None or force:
            return
        if why := overwrite.why_kept_from_file(present, origin, file.voxels.shape):
            raise InputError(
                f"{file.name}: not stored, since {found.key} {why}. Give this one another key, or use --force to "
                "replace that scan."
            )

    def attempt() -> None:
        scale = (file.slope, file.intercept)
        native = commits.write_voxels(storage, found.key, file.voxels, file.grid, found.kind, scale, origin)
        new = record_of(native, replace(origin, renamed=found.renamed), found, file)
        new = replace(new, meta=commits.inherited_meta(storage, found.key))
        described = partial(_described, storage, found)
        overwrite.commit_voxels(
            storage, found.key, new, check=require_replaceable, describe=described, renumbered=found.renumbered
        )

    require_replaceable(old)
    if old is None:
        commits.retried(attempt)
        return KeyChange.ADDED, []
    commits.sweep_scan(storage, found.key)
    commits.retried(attempt)
    notes = []
    overridden = overwrite.why_kept_from_file(old, origin, file.voxels.shape)
    if overridden and digest != old.origin.digest:
        notes.append(f"--force replaced it, though it {overridden}")
    return KeyChange.REPLACED, notes + overwrite.losses_to_file(old, file.grid)


def origin_of(found: FileDescription, file: FileScan, digest: str) -> Origin:
    return Origin(
        format=file.format,
        shape=file.file_shape,
        stamp=found.stamp,
        digest=digest,
        time_step_s=file.time_step_s,
        unit_mm=file.unit_mm,
        rgb=file.rgb,
        padding=file.padding,
        series=found.series,
        source=found.source,
        path=found.path,
        fourth_axis=file.fourth_axis,
        space=file.space,
        acquired=file.acquired,
        forms=file.forms,
        spacing_given=file.spacing_given,
    )


def record_of(native: Voxels, origin: Origin, found: FileDescription, file: FileScan) -> ScanRecord:
    """With only what the file itself says."""
    return ScanRecord(
        native,
        origin,
        found.kind,
        file.slope,
        file.intercept,
        modality=file.modality,
        names=dict(file.names),
        sentences=dict(file.sentences),
        units=file.units,
        uptake=_uptake(file),
    )


def _uptake(file: FileScan) -> Uptake | None:
    return Uptake(list(file.suv), file.suv_missing) if file.suv or file.suv_missing else None


def _is_same_kind(old: ScanRecord, found: FileDescription) -> bool:
    return old.kind == found.kind or found.guessed or old.maker != "file"


def _has_voxels(old: ScanRecord, found: FileDescription, file: FileScan, digest: str) -> bool:
    """Whether the scan has the file's voxels, or had them until a person corrected it."""
    if old.maker == "file" and file.grid.has_spacing != old.native.grid.has_spacing:  # the digest leaves this out
        return False
    return _is_same_kind(old, found) and digest == (old.origin.source_digest or old.origin.digest)


def _with_header(old: ScanRecord, origin: Origin, file: FileScan, record: ScanRecord) -> ScanRecord:
    """With what the header says now. A scan that a person has corrected only learns where its file is."""
    if old.maker != "file":
        return replace(record, origin=replace(old.origin, stamp=origin.stamp, source=origin.source))
    return replace(
        record,
        origin=replace(origin, renamed=old.origin.renamed, copy_of=old.origin.copy_of),
        names={**old.names, **file.names},
        sentences=dict(file.sentences) or record.sentences,
        units=file.units,
        uptake=_uptake(file),
    )


def _keep_voxels(
    storage: Storage, old: ScanRecord, found: FileDescription, change: Callable[[ScanRecord], ScanRecord]
) -> None:
    """Nothing is written unless the record changes."""

    def updated(record: ScanRecord) -> ScanRecord:
        return _described_again(storage, found, change(record))

    if updated(old) != old:
        commits.amend(storage, found.key, old.origin.digest, updated)


def _described_again(storage: Storage, found: FileDescription, record: ScanRecord) -> ScanRecord:
    """A scan that a person has corrected takes only the metadata."""
    if record.maker != "file":
        return replace(record, meta=merged(record.meta, found.meta))
    return _described(storage, found, record)


def _described(storage: Storage, found: FileDescription, record: ScanRecord) -> ScanRecord:
    """With what the layout knows and the file does not."""
    if found.date is not None:
        record = replace(record, date=found.date)
    if found.modality is not None and _is_modality_credible(found, record):
        record = replace(record, modality=found.modality)
    if found.mask_of and found.mask_of != record.mask_of and _can_link(storage, found.mask_of, found):
        record = replace(record, mask_of=found.mask_of)
    if found.names:
        record = replace(record, names=dict(found.names))
    elif found.organ and record.native.stats.max <= 1:
        record = replace(record, names={1: found.organ})
    if found.regions is not None:
        record = replace(record, regions=found.regions)
    if found.units is not None:
        record = replace(record, units=found.units)
    return overwrite.fitted_to_kind(replace(record, meta=merged(record.meta, found.meta)))


def _is_modality_credible(found: FileDescription, record: ScanRecord) -> bool:
    """A guess from a file's name yields to its header and to its voxels."""
    if not found.guessed:
        return True
    if record.modality or record.kind == "mask":
        return False
    return found.modality != "MR" or record.native.stats.min > _AIR_HU


def _can_link(storage: Storage, key: str, found: FileDescription) -> bool:
    """A mask is linked only to a scan that is there. What was named like an image may have turned out to be a mask."""
    try:
        record = layout.read(storage, key, ScanRecord)
    except DamageError:
        return True
    return record is not None and (record.kind == "image" or not found.guessed)
