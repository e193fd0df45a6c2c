"""Ties masks to their scans once both are stored: the link, the grid, the registration and the findings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from volgrid.errors import DamageError, InputError
from volgrid.ingest.layouts.words import namesake
from volgrid.ingest.plan import Report, completed_key
from volgrid.store import Scan, Store, catalog, commits, require_placed
from volgrid.store.edits import annotations, transforms
from volgrid.store.keys import sequence_of, session_of
from volgrid.store.misplacement import lost_header
from volgrid.store.records import ScanRecord
from volgrid.store.storage import Storage


def tie_masks(storage: Storage, subject: str, stored: Mapping[str, str | None], *, copy_grid: bool) -> list[str]:
    """`stored` has the subject's keys of this ingest, each with the scan that it was said to be drawn on."""
    scans = {key: Scan(storage, key, record) for key, record in catalog.subject_records(storage, [subject]).items()}
    notes, changed = [], set(stored)
    for key, mask in scans.items():
        if mask.mask_of and mask.mask_of in stored and _awaits_spacing(mask, scans[mask.mask_of]):
            transforms.copy_grid(mask, scans[mask.mask_of])
            changed.add(key)
            continue
        if mask.kind != "mask" or not (key in stored or copy_grid):
            continue
        images = {
            name: one for name, one in scans.items() if one.kind == "image" and session_of(name) == session_of(key)
        }
        if (named := stored.get(key)) and named not in scans:
            notes.append(f"{key}: its scan {named} is not in the store. Ingest that, then this again, to link them.")
        elif not mask.mask_of and mask.maker == "file" and (own := _own_image(mask, images)):
            mask = Scan(storage, key, commits.amend(storage, key, mask._record.origin.digest, partial(_linked, own)))
        candidates = [scans[mask.mask_of]] if mask.mask_of in scans else list(images.values())
        if copy_grid and (image := _lender(mask, candidates)):
            transforms.copy_grid(mask, image)
            notes.append(f"{key}: it now has the grid of {image.key}.")
            changed.add(key)
        elif candidates and all(_fault(image, mask) for image in candidates):
            notes.append(f"{key}: the mask is not on its scan. {_fault(candidates[0], mask)}")
    if any(scan.registration for scan in scans.values()):
        transforms.settle(storage, subject, followers_only=True)
    if any(scan._record.annotations and scan._record.annotations.masks for scan in scans.values()):
        notes += annotations.refresh_links(storage, changed)
    return notes


def _awaits_spacing(mask: Scan, image: Scan) -> bool:
    """Whether it was made on the voxels of an image that has been given a spacing since."""
    is_bare = not mask.grid.oriented and (mask.maker != "file" or not mask.grid.has_spacing)
    is_left_behind = mask.grid.shape == image.grid.shape and mask.grid != image.grid
    return image._record.origin.spacing_given and is_bare and is_left_behind


def are_tied(records: Mapping[str, ScanRecord]) -> bool:
    """Whether a subject's scans are so plain that `tie_masks` has nothing to do or to say."""
    for one in records.values():
        image = records.get(one.mask_of or "")
        if one.kind == "mask" and not (image and image.native.grid == one.native.grid):
            return False
        if one.registration or (one.annotations and one.annotations.masks):
            return False
    return True


def annotate_from_masks(
    store: Store, keys: Iterable[str], patterns: Sequence[str], mask_of: str | None, report: Report
) -> None:
    """Masks among `keys` whose sequence fits a pattern become findings of their scans. An empty one means none.

    `mask_of` names the scan that each was drawn on, whatever it was linked to.
    """
    named = [key for key in keys if any(fnmatchcase(sequence_of(key), pattern) for pattern in patterns)]
    if not (masks := [scan for key in named if (scan := store[key]).kind == "mask"]):
        raise InputError(f"--boxes-from: no mask is named {' or '.join(patterns)}. `volgrid ls` shows the names.")
    by_image = defaultdict[str, list[str]](list)
    for mask in masks:
        if mask_of:
            try:
                mask = _drawn_on(store, mask, completed_key(mask_of, mask.key, "--mask-of"))
            except InputError as error:
                report.failed.append(f"{mask.key}: it gave no boxes. {error}")
                continue
        if mask.mask_of:
            images = [mask.mask_of] if mask.mask_of in store else []
        else:
            beside = [one for one in store[session_of(mask.key)].values() if one.kind == "image"]
            images = [one.key for one in beside if one.grid.matches_for_labels(mask.grid)]
        if not images:
            report.failed.append(f"{mask.key}: its scan is not known, so it gave no boxes. Name it with --mask-of.")
        for image in images:
            by_image[image].append(mask.key)
    for key, linked in by_image.items():
        try:
            annotations.link_masks(store[key], dict.fromkeys(linked))
        except InputError as error:
            report.failed.append(f"{key}: no boxes were made from {', '.join(linked)}. {error}")
            continue
        report.annotated += [] if key in report.annotated else [key]


def _drawn_on(store: Store, mask: Scan, image: str) -> Scan:
    """The mask, linked to that image."""
    if mask.mask_of == image:
        return mask
    if image not in store or store[image].kind != "image":
        raise InputError(f"The store has no image {image}. Check --mask-of against `volgrid ls`.")
    if mask.registration and mask.registration.method == "follows" and not mask.grid.matches(store[image].grid):
        raise InputError(f"It is registered through {mask.registration.fixed}. Ingest it again with --mask-of.")
    record = commits.amend(mask._storage, mask.key, mask.checksum, lambda old: replace(old, mask_of=image))
    return Scan(mask._storage, mask.key, record)


def _own_image(mask: Scan, images: Mapping[str, Scan]) -> str | None:
    """The image that it is named after, or the only one of its session, if that has its shape."""
    only = next(iter(images)) if len(images) == 1 else None
    return namesake(mask.key, images) or (only if only and images[only].grid.shape == mask.grid.shape else None)


def _linked(image: str, record: ScanRecord) -> ScanRecord:
    return replace(record, mask_of=record.mask_of or image)


def _lender(mask: Scan, images: Sequence[Scan]) -> Scan | None:
    """An image whose grid a mask without a header can take, if all that could lend one agree."""
    if any(image.grid.matches(mask.grid) for image in images):
        return None
    fitting = [image for image in images if lost_header(mask.grid, image.grid)]
    return fitting[0] if fitting and all(image.grid.matches(fitting[0].grid) for image in fitting) else None


def _fault(image: Scan, mask: Scan) -> str | None:
    if image.grid.matches_for_labels(mask.grid):
        return None
    try:
        require_placed(image, mask)
    except (DamageError, InputError) as error:
        return str(error)
    if mask.grid.shape == image.grid.shape and not mask.registration:
        apart = f"{mask.grid.offset_mm(image.grid):.3g} mm"
        return f"It has the shape of {image.key}, but lies up to {apart} off it. It is placed by its header."
    return None
