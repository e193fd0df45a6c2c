"""A session's box set beside its reference, both in the voxels of the scan that has the set."""

from typing import NamedTuple

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.tracking import lesion_boxes, slice_lesions
from volgrid.lesions.outlines import Outlines, outlines
from volgrid.lesions.sources import BoxSources, scan_named
from volgrid.store import Scan, Session
from volgrid.store.annotations import box_set_of
from volgrid.store.box_sets import counted
from volgrid.store.keys import sequence_of


class Compared(NamedTuple):
    """Boxes on slices lie along `axis`. `predicted` has the faint boxes too, which do not reach its `threshold`; it is
    None if the session has no such set."""

    scan: Scan
    axis: int
    truth: Outlines
    predicted: Outlines | None
    threshold: float | None


def reference_scan(session: Session, truth: str | None, name: str) -> Scan | None:
    """The mask, the scan with the box set, or the annotated scan that `truth` names. Without it, one that has findings.

    The scan that has the set `name` goes before any other, unless only another's findings have boxes.
    """
    own = [sequence for sequence, scan in session.items() if name in scan.box_sets]
    if truth is None:
        reviewed = [session[sequence] for sequence in (*own, *session) if session[sequence].reviewed]
        return min(reviewed, key=lambda scan: not len(scan.boxes), default=None)
    scan = scan_named(session, truth, own)
    if scan is not None and sequence_of(scan.key) == truth and scan.kind == "image" and not scan.reviewed:
        return None
    return scan


def compared(session: Session, name: str, truth: str | None) -> Compared:
    """The session must have a `reference_scan`. `name` may be a mask too, whose parts are then the prediction."""
    reference = reference_scan(session, truth, name)
    owner = scan_named(session, name)
    assert reference is not None
    sources = BoxSources.of_findings([reference]) if truth is None else BoxSources.named(reference, truth)
    scan = _shown(session, reference if owner is None else owner)
    if owner is None:
        return Compared(scan, 0, outlines(sources, scan), None, None)
    if name not in owner.box_sets:
        if owner.kind != "mask" and not owner.reviewed:
            raise InputError(f"{owner.key} is an image without findings. Name a box set or a mask.")
        return Compared(scan, 0, outlines(sources, scan), outlines(BoxSources.named(owner, name), scan), None)
    box_set = box_set_of(owner, name)
    axis = box_set.slice_axis or 0
    predicted = BoxSources.of_box_set(owner, name, faint_too=True)
    return Compared(scan, axis, outlines(sources, scan, axis), outlines(predicted, scan, axis), box_set.threshold)


def at_threshold(case: Compared, name: str, threshold: float, link: float | None = None) -> Compared:
    """As if the set `name` had been stored with that threshold and `link`. Lesions that its maker gave stay."""
    case = case._replace(threshold=threshold)
    own_link = box_set_of(case.scan, name).link if name in case.scan.box_sets else None
    if own_link is None or case.predicted is None:
        return case
    boxes = case.predicted.boxes
    lesions = slice_lesions(boxes, case.axis, own_link if link is None else link, threshold)
    return case._replace(predicted=case.predicted._replace(boxes=boxes.replace(item=lesions)))


def ranked_lesions(boxes: Boxes, threshold: float | None) -> Boxes:
    """A 3D box for every lesion, with its highest confidence. Faint boxes do not enlarge one that counts."""
    lesions = lesion_boxes(boxes)
    if threshold is None or lesions.score is None:
        return lesions
    return Boxes.concatenate([lesion_boxes(counted(boxes, threshold)), lesions[lesions.score < threshold]])


def _shown(session: Session, scan: Scan) -> Scan:
    """For a mask, an image that it lies on, if there is one."""
    images = [one for one in session.values() if one.kind == "image" and one.placed.matches(scan.placed)]
    if scan.kind == "image" or not images:
        return scan
    return next((one for one in images if one.key == scan.mask_of), images[0])
