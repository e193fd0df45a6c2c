"""What the page is told of a scan, of one laid on it, and of a voxel."""

from contextlib import suppress
from typing import Any

import numpy as np

from volgrid.errors import DamageError, InputError
from volgrid.geometry import Window
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.scaling import real_values
from volgrid.geometry.window import CT_WINDOWS
from volgrid.render.masks import label_colour
from volgrid.render.placing import are_aligned, doubt_about, placed_by, placement
from volgrid.render.volumes import Renderable
from volgrid.report.shared.captions import spacing_text
from volgrid.report.viewer.box_sets import describe_box_sets
from volgrid.report.viewer.findings import describe_findings
from volgrid.report.viewer.labels import largest_parts
from volgrid.report.viewer.planes import describe_plane
from volgrid.store import Scan, Store
from volgrid.store.keys import natural_order, sequence_of, session_of, subject_of
from volgrid.store.listing import listed_fields

_CERTAIN = 1.001  # the most that a probability is, with its rounding


def describe_store(store: Store) -> list[tuple[str, Any]]:
    """Each key with its kind, modality and metadata. No scan's own record is read."""
    fields = listed_fields(store)
    return [(key, fields[key]) for key in sorted(fields, key=lambda key: list(map(natural_order, key.split("/"))))]


def describe_scan(store: Store, scan: Scan, previous: Scan | None = None) -> dict[str, Any]:
    """`fromPrevious` takes the indices of the scan that was open before to this one's, if both are of one subject."""
    grid, visit, findings = scan.grid, _visit(store, scan), []
    boxes, notes = _boxes(scan, scan)
    box_sets, unshown = describe_box_sets(scan, visit)
    notes += unshown
    notes += [] if grid.oriented else ["The scan has no orientation, so its planes and sides are unknown."]
    notes += [] if grid.has_spacing else ["The scan has no spacing, so its voxels are drawn as cubes."]
    with suppress(InputError):  # which the boxes have told of
        findings = describe_findings(store, scan)
    with suppress(InputError):  # a mask that cannot be placed says so when it is laid on a scan
        notes += filter(None, [doubt_about(scan)])
    from_previous = None
    if previous and subject_of(previous.key) == subject_of(scan.key):
        with suppress(InputError):
            from_previous = placement(previous, scan)[:3].tolist()
    presets = {name: Window.of(name) for name in CT_WINDOWS if scan.modality in (None, "CT") and scan.stats.min < 0}
    return _about(scan, visit) | {
        "maskOf": _drawn_on(store, scan, visit),
        "probabilities": [one.key for one in visit if _holds_probabilities(one) and one.dtype.kind == "f"],
        "shape": grid.shape,
        "spacing": grid.spacing_mm.tolist(),
        "fromPrevious": from_previous,
        "volumes": len(scan) if scan.ndim == 4 else 1,
        "planes": [describe_plane(grid, axis) for axis in range(3)],
        "windows": _windows(scan) | {name: (one.low, one.high) for name, one in presets.items()},
        "boxes": boxes,
        "boxSets": box_sets,
        "findings": findings,
        "facts": _facts(scan),
        "notes": notes,
    }


def describe_layer(store: Store, shown: Scan, other: Scan) -> dict[str, Any]:
    placement(shown, other)  # which refuses one that cannot be placed
    visit = _visit(store, other) if other.kind == "image" else []
    boxes, notes = _boxes(other, shown)
    if placed_by(other) != placed_by(shown):
        notes += filter(None, [doubt_about(other)])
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


def _visit(store: Store, scan: Scan) -> list[Scan]:
    with suppress(DamageError):  # another scan's damage is told when that one is opened
        return list(store[session_of(scan.key)].values())
    return [scan]


def _drawn_on(store: Store, mask: Scan, visit: list[Scan]) -> str | None:
    """For a mask that names no scan, the first image on its grid."""
    if mask.kind != "mask":
        return None
    if mask.mask_of and mask.mask_of in store:
        return mask.mask_of
    images = (one for one in visit if one.kind == "image" and one.maker != "prediction")
    return next((one.key for one in images if one.grid.matches(mask.grid)), None)


def _boxes(scan: Scan, shown: Scan) -> tuple[list[Any], list[str]]:
    """Its boxes in the shown scan's voxels, or why it has none."""
    try:
        boxes = scan.boxes if scan is shown else moved_boxes(scan.boxes, placement(scan, shown), shown.grid.shape)
    except InputError as error:
        return [], [str(error)]
    return list(zip(boxes.corners.round(3).tolist(), np.asarray(boxes.label).tolist(), strict=True)), []


def _holds_probabilities(scan: Scan) -> bool:
    return scan.kind == "image" and scan.stats.min >= 0 and scan.stats.max <= _CERTAIN


def _channels(scan: Scan, visit: list[Scan]) -> list[tuple[int, str]]:
    """Channels that sum to 1 are the background's and each label's, and -1 is then any label's. Others are regions."""
    if scan.ndim == 3:
        return [(0, "")]
    masks = sorted((one for one in visit if one.kind == "mask"), key=lambda one: f"{one.key}_probabilities" != scan.key)
    if len(scan) > 1 and np.allclose(scan[:, 0, 0, :].sum(axis=0), 1, atol=0.01):
        names = masks[0].names if masks else {}
        return [(-1, "any label"), *((at, names.get(at, f"Label {at}")) for at in range(1, len(scan)))]
    regions = next((one.label_set.regions for one in masks if len(one.label_set.regions) == len(scan)), None)
    return list(enumerate(regions or (f"Channel {at}" for at in range(len(scan)))))


def describe_position(scan: Scan, at: tuple[int, ...]) -> str:
    """In the patient's directions where they are known, and else along the columns, rows and slices."""
    point = scan.grid.to_mm(at).round(1).tolist()
    if not scan.grid.oriented:
        return ", ".join(f"{mm:.1f}" for mm in point)
    return "  ".join(f"{ends[mm < 0]} {abs(mm):.1f}" for mm, ends in zip(point, ("RL", "AP", "SI"), strict=True))


def value_at(source: Renderable, volume: int, at: tuple[int, ...]) -> Any:
    index = (*[volume] * (len(source.stored.shape) == 4), *at)
    stored = source.stored[tuple(slice(at, at + 1) for at in index)]
    return real_values(stored, source.slope, source.intercept).item()


def describe_value(scan: Scan, value: Any) -> str:
    if isinstance(scan.suv, float) and np.isfinite(value):
        return f"{value:.6g} (SUV {value * scan.suv:.2f})"
    if scan.kind == "mask" and np.isfinite(value):
        return f"{name} ({value:.0f})" if (name := scan.names.get(round(value))) else f"{value:.0f}"
    return "–" if np.isnan(value) else str(value) if isinstance(value, int) else f"{value:.6g}"


def _windows(scan: Scan) -> dict[str, tuple[float, float]]:
    ends = {"automatic": Renderable.of(scan).ends(Window.of("volume")), "full range": (scan.stats.min, scan.stats.max)}
    return {name: (low, high if low < high else low + max(abs(low), 1)) for name, (low, high) in ends.items()}


def _facts(scan: Scan) -> list[tuple[str, str]]:
    registration = scan.registration
    facts = {
        "Modality": scan.modality,
        "Date": f"day {scan.date}" if isinstance(scan.date, int) else scan.date,
        "Shape": "×".join(map(str, scan.shape)),
        "Spacing, mm" if scan.grid.has_spacing else "Spacing": spacing_text(scan.grid),
        "Orientation": scan.grid.axis_codes,
        "Type": scan.dtype,
        "Registration": registration and registration.method,
        "Registration quality": registration and registration.quality and f"{registration.quality:.2f}",
    }
    return [(name, str(value)) for name, value in (*facts.items(), *scan.meta.items()) if value is not None]
