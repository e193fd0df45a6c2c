"""Gives scans their annotations from masks, and warns of masks that do not lie on their scan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from volgrid.errors import DamageError, InputError
from volgrid.geometry import Boxes
from volgrid.geometry.moving import moved_boxes
from volgrid.ingest.plan import Report
from volgrid.store import Scan, Store
from volgrid.store.edits.amendments import set_annotations
from volgrid.store.summaries import MAX_COMPONENTS


def annotate_from_masks(store: Store, keys: Iterable[str], patterns: Sequence[str], report: Report) -> None:
    """Masks among `keys` whose sequence fits a pattern replace their scans' boxes. An empty one means no finding."""
    named = [key for key in keys if any(fnmatchcase(key.rpartition("/")[2], pattern) for pattern in patterns)]
    if not (masks := [scan for key in named if (scan := store[key]).kind == "mask"]):
        raise InputError(f"--boxes-from: no mask is named {' or '.join(patterns)}. `volgrid ls` shows the names.")
    by_image = defaultdict[str, list[Boxes]](list)
    for mask in masks:
        images = _images(store, mask)
        if not (images := images if mask.mask_of else [one for one in images if one.grid.matches(mask.grid)]):
            report.failed.append(f"{mask.key}: its scan is not known, so it gave no boxes. Name it with --mask-of.")
        for image in images:
            by_image[image.key].append(_boxes(mask, image))
    for key, boxes in by_image.items():
        set_annotations(store[key], Boxes.concatenate(boxes), store[key].labels)
        report.annotated += [] if key in report.annotated else [key]


def grid_warnings(store: Store, masks: Iterable[str]) -> list[str]:
    warnings = []
    for key in masks:
        try:
            images = [] if (mask := store[key]).registration else _images(store, mask)
        except DamageError:  # a neighbour's record, which `check` reports
            continue
        if images and not any(image.grid.matches(mask.grid) for image in images):
            apart = f", up to {offset:.3g} mm apart" if (offset := mask.grid.offset_mm(images[0].grid)) else ""
            warnings.append(
                f"{key}: the mask is on another grid than {images[0].key}: {mask.grid} against {images[0].grid}"
                f"{apart}. If they belong together, use --register."
            )
    return warnings


def _images(store: Store, mask: Scan) -> list[Scan]:
    """The scan that it was drawn on, or else the images of its session."""
    if mask.mask_of:
        return [store[mask.mask_of]] if mask.mask_of in store else []
    return [scan for scan in store[mask.key.rpartition("/")[0]].values() if scan.kind == "image"]


def _boxes(mask: Scan, image: Scan) -> Boxes:
    """A label without a name is called by its number, unless it is the 1 of a binary mask."""
    if len(boxes := mask.components) == MAX_COMPONENTS:
        from volgrid.metrics.masks import mask_boxes

        boxes = mask_boxes(mask)
    binary = not mask.names and mask.stats.max == 1
    boxes = Boxes(
        boxes.corners, label=np.array(["" if binary else str(one) for one in np.asarray(boxes.label)], object)
    )
    if mask.grid.matches(image.grid):
        return boxes
    return moved_boxes(boxes, np.linalg.inv(image.grid.affine) @ mask.grid.affine, image.grid.shape)
