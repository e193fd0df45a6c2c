"""Tells a mask from an image by its voxels, where only a file's name has said which it is.

`T1_roi.nii.gz` with an image's values is an image, and `tumour.nii.gz` with only 0 and 1 is a mask.
"""

import dataclasses

import numpy as np

from volgrid.formats.scans import Volume
from volgrid.geometry.labels import looks_like_labels
from volgrid.geometry.scaling import real_values
from volgrid.ingest.layouts.words import ends_in_an_image, names_an_image
from volgrid.ingest.plan import FoundScan
from volgrid.store import Scan, importing
from volgrid.store.fields import Kind
from volgrid.store.keys import sequence_of
from volgrid.store.values import is_label_map


def with_kind_of_voxels(volume: Volume, found: FoundScan, present: Scan | None, notes: list[str]) -> FoundScan:
    """Adds a note if the name was wrong. The kind that the same file has in the store stays."""
    kind: Kind = found.kind
    if present is not None and present.maker == "file" and importing.source_of(present).source in (None, found.source):
        kind = present.kind
    elif kind == "mask" and not _could_be_mask(volume):
        kind = "image"
        notes.append("its name suggests a mask, but its voxels are an image's; if it is a mask, give --kind mask")
    elif kind == "image" and _is_surely_a_mask(volume, found):
        kind = "mask"
        notes.append("its voxels are labels, so it is a mask; if it is an image, give --kind image")
    return dataclasses.replace(found, kind=kind)


def _is_surely_a_mask(volume: Volume, found: FoundScan) -> bool:
    """A name such as `T1_lesion` tells only what it was drawn on, so it then takes 0 and 1 alone to make a mask."""
    name = sequence_of(found.key)
    if (volume.slope, volume.intercept) != (1, 0) or volume.rgb or ends_in_an_image(name):
        return False
    if (found.modality or names_an_image(name)) and found.layout != "BIDS" and volume.voxels.real.max() != 1:
        return False
    return bool(volume.voxels.any()) and is_label_map(volume.voxels)


def _could_be_mask(volume: Volume) -> bool:
    """Also one that has been interpolated by mistake, which leaves fractions only along its edges."""
    if volume.voxels.dtype.kind == "c":
        return False
    real = real_values(volume.voxels, volume.slope, volume.intercept)
    if real.dtype.kind != "f":
        return looks_like_labels(real)
    nearest = np.rint(np.nan_to_num(real))
    fractions = np.count_nonzero(np.abs(real - nearest) > 1e-3)
    return bool(fractions <= 0.7 * np.count_nonzero(real)) and looks_like_labels(nearest)
