"""The job that brings one scan, or one file of labels, into the store. It is picklable, and may be run twice."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans import LABEL_FORMATS, Volume, read_labels
from volgrid.ingest.kinds import with_kind_of_voxels
from volgrid.ingest.plan import FoundScan, layer_key
from volgrid.ingest.scan_files import description_of, file_scan_of, read_found, source_stamp, storable_volume
from volgrid.store import Scan, Store, importing
from volgrid.store.importing import FileDescription, KeyChange
from volgrid.store.keys import session_of, subject_of
from volgrid.store.listing import find_scan, subject_scans


class StoredKey(NamedTuple):
    key: str
    change: KeyChange
    notes: tuple[str, ...] = ()


class FailedKey(NamedTuple):
    key: str
    message: str


KeyOutcome = StoredKey | FailedKey


def store_scan(store: Store, found: FoundScan, *, even_slices: bool, force: bool) -> list[KeyOutcome]:
    """An outcome for each key: a file of labels gives a mask for each layer."""
    try:
        stamp = source_stamp(found)  # first, so a change meanwhile is seen later
        if found.format in LABEL_FORMATS:
            return [*_store_layers(store, found, stamp, force)]
        return [_store_file(store, found, stamp, even_slices, force)]
    except VolgridError as error:
        fault = str(error)
    except MemoryError:
        fault = f"{found.paths[0]}: not stored, because memory ran out. Lower --workers, or use a larger machine."
    except OSError as error:
        fault = f"{found.paths[0]}: not stored ({error}). Put that right and run this again."
    return [FailedKey(found.key, fault)]


def is_current(found: FoundScan, present: Scan) -> bool:
    """Whether `store_scan` would leave this scan as it is, without reading a voxel."""
    if found.format in LABEL_FORMATS:
        return False
    try:
        description = description_of(found, source_stamp(found))
        return _needs_no_reading(present, found, description) and importing.is_described(present, description)
    except (VolgridError, OSError):  # `store_scan` reports it
        return False


def _store_file(store: Store, found: FoundScan, stamp: str, even_slices: bool, force: bool) -> StoredKey:
    present, notes = importing.scan_to_replace(store, found.key)
    description = description_of(found, stamp)
    if present is not None and not force and _needs_no_reading(present, found, description):
        importing.describe(present, description)
        return StoredKey(found.key, KeyChange.UNCHANGED)
    volume = read_found(_with_known_spacing(found, present), even_slices=even_slices)
    if found.guessed:
        found = with_kind_of_voxels(volume, found, present, notes)
    volume = storable_volume(volume, found)  # under the same name, so that the file's own array is freed
    return _write(store, present, found, volume, stamp, force, notes)


def _write(
    store: Store, present: Scan | None, found: FoundScan, volume: Volume, stamp: str, force: bool, notes: list[str]
) -> StoredKey:
    description = description_of(found, stamp)._replace(meta={**volume.meta, **found.meta})
    change, losses = importing.write_file(store, present, description, file_scan_of(volume, found), force=force)
    if change is KeyChange.UNCHANGED:
        return StoredKey(found.key, change)
    return StoredKey(found.key, change, tuple(f"{found.key}: {note}." for note in (*notes, *volume.notes, *losses)))


def _needs_no_reading(present: Scan, found: FoundScan, description: FileDescription) -> bool:
    if present.maker == "file" and _may_get_another_grid(present, found):
        return False
    return importing.has_stamp(present, description)


def _may_get_another_grid(present: Scan, found: FoundScan) -> bool:
    """Whether the options could give the same file another grid than it has."""
    if found.options.trust is not None:
        return True
    if found.options.spacing is None:
        return False
    return not (present.grid.has_spacing and found.options.spacing == tuple(present.grid.spacing_mm))


def _with_known_spacing(found: FoundScan, present: Scan | None) -> FoundScan:
    """A file that is read again keeps the spacing that it was given before."""
    if found.options.spacing or present is None or not importing.source_of(present).spacing_given:
        return found
    spacing = tuple(present.grid.spacing_mm.tolist())
    return replace(found, options=found.options._replace(spacing=spacing))


def _store_layers(store: Store, found: FoundScan, stamp: str, force: bool) -> list[StoredKey]:
    """These files are read every time, since their masks depend on the image's grid too."""
    image = _image_of(store, found)
    if image is None:
        volumes = read_labels(found.format, found.paths[0], None)
    else:
        volumes = read_labels(found.format, found.paths[0], image.grid, importing.source_of(image).acquired)
        found = replace(found, mask_of=image.key, date=image.date if found.date is None else found.date)
    layers: list[StoredKey] = []
    format_ = ""
    for volume in volumes:
        layer = replace(found, key=layer_key(found.key, len(layers) + 1), series=None)
        with importing.announcing(store, [layer.key]):
            present, notes = importing.scan_to_replace(store, layer.key)
            layers.append(_write(store, present, layer, storable_volume(volume, layer), stamp, force, notes))
        format_ = volume.format
        del volume  # before the next layer is read

    left_over = _left_over_layers(store, found, format_, len(layers))
    if left_over:
        store.remove(*left_over, force=True)
    notes = [f"{found.key}: the file no longer has a layer for {key}, which was removed." for key in left_over]
    first = layers[0]
    if len(layers) > 1 and first.change is not KeyChange.UNCHANGED and found.format != "findings":
        notes.append(f"{found.key}: its segments overlap, so it is {len(layers)} masks, up to {layers[-1].key}.")
    return [first._replace(notes=(*first.notes, *notes)), *layers[1:]]


def _left_over_layers(store: Store, found: FoundScan, format_: str, n_layers: int) -> list[str]:
    """The further layers that the file gave when it was stored before."""
    keys = []
    for layer in count(n_layers + 1):
        mask = find_scan(store, layer_key(found.key, layer))
        if mask is None or mask.maker != "file" or mask.format != format_:
            break
        if importing.source_of(mask).source is not None and not importing.is_from(mask, found.source, found.path):
            break
        keys.append(mask.key)
    return keys


def _image_of(store: Store, found: FoundScan) -> Scan | None:
    """The scan that is named, or else the one image that fits. None for labels that can do without."""
    if found.mask_of:
        image = find_scan(store, found.mask_of)
    else:
        fitting = _fitting_images(store, found)
        image = fitting[0] if len(fitting) == 1 else None
    if image is None and found.format != "slicer-seg":  # that has a grid of its own
        raise InputError(
            f"{found.paths[0]}: its labels need the grid of their image, {found.mask_of or 'which is not known'}. "
            "Ingest that image first, and name it with --mask-of or a manifest's mask_of column."
        )
    return image


def _fitting_images(store: Store, found: FoundScan) -> list[Scan]:
    """Those of the DICOM series that the labels refer to, or else those of their session that are of no other."""
    scans = subject_scans(store, subject_of(found.key), skip_damaged=False)
    images = [scan for scan in scans.values() if scan.kind == "image"]
    beside = [image for image in images if session_of(image.key) == session_of(found.key)]
    if not found.series:
        return beside
    referred = [image for image in images if importing.source_of(image).series == found.series]
    return referred or [image for image in beside if not importing.source_of(image).series]
