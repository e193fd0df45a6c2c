"""What became of each lesion between two stored masks. `volgrid change` and questions about change both ask here."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.resampling import resample
from volgrid.metrics.masks.boxes import NumberedLesions
from volgrid.metrics.masks.change import Change, lesion_changes
from volgrid.store import Scan, Store, require_placed
from volgrid.store.keys import session_of, subject_of

NOT_COVERED = "not_covered"


class MaskChanges(NamedTuple):
    """`before` and `after` are the two masks on the one grid on which the `changes` were found."""

    before: Scan
    after: Scan
    changes: list[Change]


def compare_masks(store: Store, before: Scan, after: Scan, **allowances: float) -> MaskChanges:
    """As `lesion_changes`. But a lesion where the other visit has no image is `NOT_COVERED`, not new or resolved."""
    for mask in (before, after):
        require_mask(mask)
    if subject_of(before.key) != subject_of(after.key):
        raise InputError(f"{before.key} and {after.key} are of different subjects. Give two visits of one.")
    require_placed(before, after)
    lacking = {"new": _covering_scans(store, before), "resolved": _covering_scans(store, after)}
    if before.registration or after.registration or not before.grid.matches(after.grid):
        before, after = before.aligned, after.aligned

    changes = []
    for change in lesion_changes(before, after, None, **allowances):
        middle_mm = before.placed.to_mm(middle_of(change))
        if change.status in lacking and not any(_covers(scan, middle_mm) for scan in lacking[change.status]):
            change = replace(change, status=NOT_COVERED)
        changes.append(change)
    return MaskChanges(before, after, changes)


def require_mask(mask: object) -> None:
    if not isinstance(mask, Scan) or mask.kind != "mask":
        key = getattr(mask, "key", mask)
        raise InputError(f"{key} is not a mask. Give a mask's whole key, or ingest it with `--kind mask`.")


def middle_of(change: Change) -> NDArray[np.float64]:
    """Of its box, as the indices (slice, row, column)."""
    low, high = np.reshape(change.corners, (2, 3))[:, ::-1]
    return (low + high - 1) / 2


def compared_rows(native: Scan, compared: Scan) -> NDArray[np.int64]:
    """For each lesion of a mask, its row among the lesions of the copy that was compared, or -1 if that lost it."""
    own = NumberedLesions.of(native)
    if compared.placed.matches(native.placed):
        return np.arange(len(own.labels))
    moved = resample(own.numbered, native.placed, compared.placed, "nearest", outside=0)
    own_rows, copy_rows, shared = own._replace(numbered=moved).overlaps(NumberedLesions.of(compared))
    rows = np.full(len(own.labels), -1)
    for pair in np.argsort(shared):  # so that the largest overlap is written last
        rows[own_rows[pair]] = copy_rows[pair]
    return rows


def _covering_scans(store: Store, mask: Scan) -> list[Scan]:
    """The scans that show how far its visit reaches. The mask itself may have been cropped."""
    images = [scan for scan in store[session_of(mask.key)].values() if scan.kind == "image"]
    drawn_on = [scan for scan in images if scan.key == mask.mask_of]
    return drawn_on or [mask, *images]


def _covers(scan: Scan, point_mm: NDArray[np.float64]) -> bool:
    indices = scan.placed.to_indices(point_mm)
    return bool(((indices >= -0.5) & (indices <= np.subtract(scan.grid.shape, 0.5))).all())
