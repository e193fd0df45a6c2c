"""What the page is told of a scan, and of one that is laid on it."""

from contextlib import suppress
from typing import Any

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry import Window
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.window import CT_WINDOWS
from volgrid.render.masks import label_colour
from volgrid.render.placing import are_aligned, doubt_about, placed_by, placement
from volgrid.render.volumes import Renderable
from volgrid.report.shared.captions import spacing_text
from volgrid.report.viewer.box_sets import describe_box_sets
from volgrid.report.viewer.findings import describe_findings
from volgrid.report.viewer.labels import largest_parts
from volgrid.report.viewer.planes import describe_plane
from volgrid.report.viewer.served_scans import ServedScans
from volgrid.store import Scan
from volgrid.store.keys import sequence_of, subject_of

_CERTAIN = 1.001  # the most that a probability is, with its rounding


def describe_scan(scans: ServedScans, scan: Scan, previous: Scan | None = None) -> dict[str, Any]:
    """`previous` is the scan that was open before."""
    grid = scan.grid
    visit = scans.visit_of(scan)
    boxes, box_notes = _boxes(scan, scan)
    box_sets, box_set_notes = describe_box_sets(scan, visit)
    try:
        findings = describe_findings(scans, scan)
    except InputError:  # the note on the boxes has the same message
        findings = []
    return _about(scan, visit) | {
        "maskOf": _drawn_on(scans, scan, visit),
        "probabilities": [one.key for one in visit if _holds_probabilities(one) and one.dtype.kind == "f"],
        "shape": grid.shape,
        "spacing": grid.spacing_mm.tolist(),
        "fromPrevious": _from_previous(previous, scan),
        "volumes": len(scan) if scan.ndim == 4 else 1,
        "planes": [describe_plane(grid, axis) for axis in range(3)],
        "windows": _windows(scan) | _ct_windows(scan),
        "boxes": boxes,
        "boxSets": box_sets,
        "findings": findings,
        "facts": _facts(scan),
        "notes": [*box_notes, *box_set_notes, *_geometry_notes(scan)],
    }


def describe_layer(scans: ServedScans, shown: Scan, other: Scan) -> dict[str, Any]:
    placement(shown, other)  # which refuses one that cannot be placed
    visit = scans.visit_of(other) if other.kind == "image" else []
    boxes, notes = _boxes(other, shown)
    if placed_by(other) != placed_by(shown):
        if doubt := doubt_about(other):
            notes.append(doubt)
        if not are_aligned(shown, other):
            notes.append(f"{placed_by(other)} is not registered to this scan, so their headers place it.")
    return _about(other, visit) | {
        "windows": _windows(other),
        "boxes": boxes,
        "labels": [
            {"value": value, "name": other.names.get(value, f"Label {value}"), "colour": label_colour(value)}
            for value in sorted(largest_parts(other))
        ],
        "channels": _channels(other, visit) if _holds_probabilities(other) else [],
        "notes": notes,
    }


def _geometry_notes(scan: Scan) -> list[str]:
    notes = []
    if not scan.grid.oriented:
        notes.append("The scan has no orientation, so its planes and sides are unknown.")
    if not scan.grid.has_spacing:
        notes.append("The scan has no spacing, so its voxels are drawn as cubes.")
    with suppress(InputError):  # a mask that cannot be placed says so when it is laid on a scan
        if doubt := doubt_about(scan):
            notes.append(doubt)
    return notes


def _from_previous(previous: Scan | None, scan: Scan) -> list[list[float]] | None:
    """Three rows of the affine from the previous scan's indices to this one's, if both are of one subject."""
    if previous is None or subject_of(previous.key) != subject_of(scan.key):
        return None
    try:
        return placement(previous, scan)[:3].tolist()
    except InputError:
        return None


def _about(scan: Scan, visit: list[Scan]) -> dict[str, Any]:
    """`mask` is the one to show with it, and `ownsMask` says whether that was drawn on it."""
    mask = _first_mask(scan, visit)
    return {
        "key": scan.key,
        "kind": scan.kind,
        "modality": scan.modality,
        "units": scan.units,
        "sequences": [sequence_of(one.key) for one in visit],
        "mask": None if mask is None else mask.key,
        "ownsMask": mask is not None and scan.key in (mask.key, mask.mask_of),
    }


def _first_mask(scan: Scan, visit: list[Scan]) -> Scan | None:
    """One that was drawn on it, or else one that is aligned with it; and a prediction only if there is no other."""
    if scan.kind == "mask":
        return scan
    masks = [one for one in visit if one.kind == "mask"]
    masks.sort(key=lambda one: (one.maker == "prediction", one.mask_of != scan.key))
    return next((one for one in masks if one.mask_of == scan.key or are_aligned(scan, one)), None)


def _drawn_on(scans: ServedScans, mask: Scan, visit: list[Scan]) -> str | None:
    """For a mask that names no scan, the first image on its grid."""
    if mask.kind != "mask":
        return None
    if mask.mask_of and mask.mask_of in scans:
        return mask.mask_of
    images = (one for one in visit if one.kind == "image" and one.maker != "prediction")
    return next((one.key for one in images if one.grid.matches(mask.grid)), None)


def _boxes(scan: Scan, shown: Scan) -> tuple[list[tuple[list[float], str]], list[str]]:
    """The corners and label of each of its boxes, in the shown scan's voxels, and a note if they cannot be placed."""
    try:
        boxes = scan.boxes
        if scan is not shown:
            boxes = moved_boxes(boxes, placement(scan, shown), shown.grid.shape)
    except InputError as error:
        return [], [str(error)]
    corners = boxes.corners.round(3).tolist()
    labels = np.asarray(boxes.label).tolist()
    return list(zip(corners, labels, strict=True)), []


def _holds_probabilities(scan: Scan) -> bool:
    return scan.kind == "image" and scan.stats.min >= 0 and scan.stats.max <= _CERTAIN


def _channels(scan: Scan, visit: list[Scan]) -> list[tuple[int, str]]:
    """Channels that sum to 1 are the background's and each label's, and -1 is then any label's. Others are regions."""
    if scan.ndim == 3:
        return [(0, "")]
    masks = [one for one in visit if one.kind == "mask"]
    masks.sort(key=lambda one: f"{one.key}_probabilities" != scan.key)  # the one predicted with it comes first
    channels = len(scan)
    if channels > 1 and np.allclose(scan[:, 0, 0, :].sum(axis=0), 1, atol=0.01):
        names = masks[0].names if masks else {}
        labels = [(value, names.get(value, f"Label {value}")) for value in range(1, channels)]
        return [(-1, "any label"), *labels]
    for mask in masks:
        if len(mask.label_set.regions) == channels:
            return list(enumerate(mask.label_set.regions))
    return [(channel, f"Channel {channel}") for channel in range(channels)]


def _windows(scan: Scan) -> dict[str, tuple[float, float]]:
    automatic = Renderable.of(scan).ends(Window.of("volume"))
    return {"automatic": _widened(*automatic), "full range": _widened(scan.stats.min, scan.stats.max)}


def _widened(low: float, high: float) -> tuple[float, float]:
    """A scan of one value still needs a window with a width."""
    if low < high:
        return low, high
    return low, low + max(abs(low), 1)


def _ct_windows(scan: Scan) -> dict[str, tuple[float, float]]:
    """For a scan that may be in Hounsfield units."""
    if scan.modality not in (None, "CT") or not scan.stats.min < 0:
        return {}
    windows = {name: Window.of(name) for name in CT_WINDOWS}
    return {name: (window.low, window.high) for name, window in windows.items()}


def _facts(scan: Scan) -> list[tuple[str, str]]:
    spacing_heading = "Spacing, mm" if scan.grid.has_spacing else "Spacing"
    facts: dict[str, object] = {
        "Modality": scan.modality,
        "Date": f"day {scan.date}" if isinstance(scan.date, int) else scan.date,
        "Shape": "×".join(map(str, scan.shape)),
        spacing_heading: spacing_text(scan.grid),
        "Orientation": scan.grid.axis_codes,
        "Type": scan.dtype,
    }
    if registration := scan.registration:
        facts["Registration"] = registration.method
        if registration.quality is not None:
            facts["Registration quality"] = f"{registration.quality:.2f}"
    return [(name, str(value)) for name, value in (*facts.items(), *scan.meta.items()) if value is not None]
