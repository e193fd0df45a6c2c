"""From a found scan to what the store takes: its description, the stamp of its files, and its voxels."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

from volgrid.formats.scans import LABEL_FORMATS, Volume, read_scan, scan_files
from volgrid.ingest.plan import FoundScan
from volgrid.store.fields import FourthAxis
from volgrid.store.importing import FileDescription, FileScan
from volgrid.store.values import storable, whole_labels


def description_of(found: FoundScan, stamp: str) -> FileDescription:
    return FileDescription(
        key=found.key,
        kind=found.kind,
        stamp=stamp,
        source=found.source,
        path=found.path,
        series=found.series,
        renamed=found.renamed,
        guessed=found.guessed,
        date=found.date,
        modality=found.modality,
        mask_of=found.mask_of,
        meta=found.meta,
        names=found.names,
        organ=found.organ,
        regions=found.regions,
        units=found.units,
        renumbered=found.format in LABEL_FORMATS,
    )


def source_stamp(found: FoundScan) -> str:
    """Of its files, and of the channel or the array that it takes from them."""
    stamp = files_stamp(scan_files(found.format, found.paths))
    if found.options.array:
        return f"{stamp}-{hashlib.sha256(found.options.array.encode()).hexdigest()[:8]}"
    if found.options.channel:
        return f"{stamp}-{found.options.channel.number}"
    return stamp


def files_stamp(files: Sequence[Path]) -> str:
    """Changes whenever a file may have. The change time catches a copy that keeps the size and the modified time."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in map(Path.stat, files)]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]


def read_found(found: FoundScan, *, even_slices: bool) -> Volume:
    is_mask = found.kind == "mask"
    return read_scan(found.format, found.paths, mask=is_mask, even_slices=even_slices, options=found.options)


def storable_volume(volume: Volume, found: FoundScan) -> Volume:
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


def file_scan_of(volume: Volume, found: FoundScan) -> FileScan:
    """Of what `storable_volume` gave."""
    fourth_axis: FourthAxis | None = None
    if volume.voxels.ndim == 4:
        fourth_axis = "time" if volume.timed and not found.channels else "channel"
    file_shape = volume.voxels.shape[::-1]
    if volume.rgb:  # a file has its colours within each voxel
        file_shape = file_shape[:3]
    return FileScan(
        name=str(found.paths[0]),
        voxels=volume.voxels,
        grid=volume.grid,
        slope=volume.slope,
        intercept=volume.intercept,
        format=volume.format,
        file_shape=volume.file_shape or file_shape,
        fourth_axis=fourth_axis,
        time_step_s=volume.time_step_s,
        unit_mm=volume.unit_mm,
        rgb=volume.rgb,
        padding=volume.padding,
        space=volume.space,
        acquired=volume.acquired,
        forms=volume.forms,
        spacing_given=volume.spacing_given,
        modality=volume.modality,
        units=volume.units,
        suv=volume.suv,
        suv_missing=volume.suv_missing,
        names=volume.names,
        sentences=volume.sentences,
    )
