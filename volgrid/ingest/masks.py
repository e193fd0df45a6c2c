"""Ties masks to their scans once both are stored: the link, the grid, the registration and the findings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from volgrid.errors import DamageError, InputError
from volgrid.ingest.layouts.words import namesake
from volgrid.ingest.plan import Report, completed_key
from volgrid.store import Scan, Store, alignment, annotations, importing, require_placed
from volgrid.store.importing import announcing
from volgrid.store.keys import sequence_of, session_of
from volgrid.store.listing import plain_grid, subject_scans


def tie_masks(store: Store, subject: str, stored: Mapping[str, str | None], *, copy_grid: bool) -> list[str]:
    """`stored` has the subject's keys of this ingest, each with the scan that it was said to be drawn on."""
    scans = subject_scans(store, subject)
    notes = []
    changed = set(stored)
    for key, mask in scans.items():
        if mask.mask_of and mask.mask_of in stored and _awaits_spacing(mask, scans[mask.mask_of]):
            alignment.copy_grid(mask, scans[mask.mask_of])
            changed.add(key)
            continue
        if mask.kind != "mask" or not (key in stored or copy_grid):
            continue
        images = {
            name: one for name, one in scans.items() if one.kind == "image" and session_of(name) == session_of(key)
        }
        named = stored.get(key)
        if named and named not in scans:
            notes.append(f"{key}: its scan {named} is not in the store. Ingest that, then this again, to link them.")
        elif not mask.mask_of and mask.maker == "file":
            mask = _linked_to_own_image(mask, images)
        candidates = [scans[mask.mask_of]] if mask.mask_of in scans else list(images.values())
        lender = _lender(mask, candidates) if copy_grid else None
        if lender is not None:
            alignment.copy_grid(mask, lender)
            notes.append(f"{key}: it now has the grid of {lender.key}.")
            changed.add(key)
        elif candidates and all(_fault(image, mask) for image in candidates):
            notes.append(f"{key}: the mask is not on its scan. {_fault(candidates[0], mask)}")
    if any(scan.registration for scan in scans.values()):
        alignment.settle(store, subject, followers_only=True)
    if any(map(annotations.has_linked_masks, scans.values())):
        notes += annotations.refresh_mask_boxes(store, changed)
    return notes


def _awaits_spacing(mask: Scan, image: Scan) -> bool:
    """Whether it was made on the voxels of an image that has been given a spacing since."""
    is_bare = not mask.grid.oriented and (mask.maker != "file" or not mask.grid.has_spacing)
    is_left_behind = mask.grid.shape == image.grid.shape and mask.grid != image.grid
    return importing.source_of(image).spacing_given and is_bare and is_left_behind


def _linked_to_own_image(mask: Scan, images: Mapping[str, Scan]) -> Scan:
    """To the image that it is named after, or to the only one of its session, if that has its shape."""
    own = namesake(mask.key, images)
    if not own and len(images) == 1:
        (only,) = images.values()
        if only.grid.shape == mask.grid.shape:
            own = only.key
    return alignment.set_mask_of(mask, own, keep_existing=True) if own else mask


def _lender(mask: Scan, images: Sequence[Scan]) -> Scan | None:
    """An image whose grid a mask without a header can take, if all that could lend one agree."""
    if any(image.grid.matches(mask.grid) for image in images):
        return None
    fitting = [image for image in images if alignment.lost_header_fault(mask, image)]
    if fitting and all(image.grid.matches(fitting[0].grid) for image in fitting):
        return fitting[0]
    return None


def are_tied(scans: Mapping[str, Scan]) -> bool:
    """Whether a subject's scans are so plain that `tie_masks` has nothing to do or to say."""
    for scan in scans.values():
        if scan.registration or annotations.has_linked_masks(scan):
            return False
        if scan.kind == "mask":
            image = scans.get(scan.mask_of or "")
            if image is None or plain_grid(image) != plain_grid(scan):
                return False
    return True


def annotate_from_masks(
    store: Store, keys: Iterable[str], patterns: Sequence[str], mask_of: str | None, report: Report
) -> None:
    """Masks among `keys` whose sequence fits a pattern become findings of their scans. An empty one means none.

    `mask_of` names the scan that each was drawn on, whatever it was linked to.
    """
    named = [key for key in keys if any(fnmatchcase(sequence_of(key), pattern) for pattern in patterns)]
    masks = [scan for scan in (store[key] for key in named) if scan.kind == "mask"]
    if not masks:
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
    with announcing(store, by_image):
        for key, linked in by_image.items():
            try:
                annotations.link_masks(store[key], linked)
            except InputError as error:
                report.failed.append(f"{key}: no boxes were made from {', '.join(linked)}. {error}")
                continue
            if key not in report.annotated:
                report.annotated.append(key)


def _drawn_on(store: Store, mask: Scan, image: str) -> Scan:
    """The mask, linked to that image."""
    if mask.mask_of == image:
        return mask
    if image not in store or store[image].kind != "image":
        raise InputError(f"The store has no image {image}. Check --mask-of against `volgrid ls`.")
    if mask.registration and mask.registration.method == "follows" and not mask.grid.matches(store[image].grid):
        raise InputError(f"It is registered through {mask.registration.fixed}. Ingest it again with --mask-of.")
    return alignment.set_mask_of(mask, image)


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
