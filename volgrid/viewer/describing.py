"""What the page is told of a scan, of one laid on it, and of a voxel."""

from contextlib import suppress
from typing import Any

import numpy as np

from volgrid.errors import DamageError, InputError
from volgrid.geometry import Window
from volgrid.geometry.window import CT_WINDOWS
from volgrid.render.masks import label_colour
from volgrid.render.placing import are_aligned, are_registered, placement
from volgrid.render.volumes import Volume
from volgrid.store import Scan, Store
from volgrid.store.keys import natural_order
from volgrid.store.listing import listed_fields
from volgrid.store.values import real_values
from volgrid.viewer.planes import describe_plane


def describe_store(store: Store) -> list[tuple[str, Any]]:
    """Each key with its kind, modality and metadata. No scan's own record is read."""
    fields = listed_fields(store)
    return [(key, fields[key]) for key in sorted(fields, key=lambda key: list(map(natural_order, key.split("/"))))]


def describe_scan(store: Store, scan: Scan) -> dict[str, Any]:
    grid, boxes = scan.grid, []
    notes = [] if grid.oriented else ["The scan has no orientation, so its planes and sides are unknown."]
    try:
        drawn = scan.boxes
        boxes = list(zip(drawn.corners.tolist(), np.asarray(drawn.label).tolist(), strict=True))
    except InputError as error:
        notes.append(str(error))
    presets = {name: Window.of(name) for name in CT_WINDOWS if scan.modality in (None, "CT") and scan.stats.min < 0}
    return {
        "key": scan.key,
        "kind": scan.kind,
        "maskOf": scan.mask_of if scan.mask_of and scan.mask_of in store else None,
        "mask": scan.key if scan.kind == "mask" else _first_mask(store, scan),
        "shape": grid.shape,
        "volumes": len(scan) if scan.ndim == 4 else 1,
        "planes": [describe_plane(grid, axis) for axis in range(3)],
        "windows": _windows(scan) | {name: (one.low, one.high) for name, one in presets.items()},
        "boxes": boxes,
        "facts": _facts(scan),
        "notes": notes,
    }


def describe_layer(shown: Scan, other: Scan) -> dict[str, Any]:
    placement(shown, other)  # which refuses one that cannot be placed
    notes = [
        f"The registration of {scan.key} is in doubt: {scan.registration.doubt}"
        for scan in (shown, other)
        if scan.registration and scan.registration.doubt and are_registered(shown, other) and other.kind == "image"
    ]
    if not are_aligned(shown, other):
        notes.append(f"{other.key} is not registered to this scan, so their headers place it.")
    return {
        "key": other.key,
        "windows": _windows(other),
        "labels": [
            {"value": value, "name": other.names.get(value, f"Label {value}"), "colour": label_colour(value)}
            for value in sorted(_largest_parts(other))
        ],
        "notes": notes,
    }


def find_label(shown: Scan, mask: Scan, value: int) -> list[int] | None:
    """A voxel of the shown scan in the label's largest part: on its middle slice, halfway along its widest row."""
    if (corners := _largest_parts(mask).get(value)) is None:
        return None
    x1, y1, z1, x2, y2, z2 = corners
    middle = (z1 + z2) // 2
    inside = (np.rint(mask[..., middle, y1:y2, x1:x2]) == value).reshape(-1, y2 - y1, x2 - x1).any(axis=0)
    widths = inside.sum(axis=1)
    row = _middle(widths == widths.max())
    voxel = np.linalg.solve(placement(shown, mask), [middle, y1 + row, x1 + _middle(inside[row]), 1])
    return np.rint(voxel[:3]).astype(int).tolist()


def _middle(chosen: Any) -> int:
    return int(np.flatnonzero(chosen)[chosen.sum() // 2])


def _largest_parts(mask: Scan) -> dict[int, list[int]]:
    """The corners of each label's, by its value."""
    parts, values = mask.components, {name: value for value, name in mask.names.items()}
    labels = [values.get(label) or int(label) for label in np.asarray(parts.label).tolist()]
    return dict(zip(labels[::-1], parts.corners.astype(int).tolist()[::-1], strict=True))


def describe_position(scan: Scan, at: tuple[int, ...]) -> str:
    """In the patient's directions where they are known, and else along the columns, rows and slices."""
    point = scan.grid.to_mm(at).round(1).tolist()
    if not scan.grid.oriented:
        return ", ".join(f"{mm:.1f}" for mm in point)
    return "  ".join(f"{ends[mm < 0]} {abs(mm):.1f}" for mm, ends in zip(point, ("RL", "AP", "SI"), strict=True))


def describe_value(scan: Scan, source: Volume, index: tuple[int, ...]) -> str:
    """`source` is the scan on the shown one's grid."""
    stored = source.stored[tuple(slice(at, at + 1) for at in index)]
    value = real_values(stored, source.slope, source.intercept).item()
    if scan.kind == "mask" and np.isfinite(value):
        return f"{name} ({value:.0f})" if (name := scan.names.get(round(value))) else f"{value:.0f}"
    return "–" if np.isnan(value) else str(value) if isinstance(value, int) else f"{value:.6g}"


def _windows(scan: Scan) -> dict[str, tuple[float, float]]:
    ends = {"automatic": Volume.of(scan).ends(Window.of("volume")), "full range": (scan.stats.min, scan.stats.max)}
    return {name: (low, high if low < high else low + max(abs(low), 1)) for name, (low, high) in ends.items()}


def _first_mask(store: Store, scan: Scan) -> str | None:
    with suppress(DamageError):  # another scan's damage is told when that one is opened
        return next((one.key for one in store[scan.key.rpartition("/")[0]].values() if one.mask_of == scan.key), None)
    return None


def _facts(scan: Scan) -> list[tuple[str, str]]:
    registration = scan.registration
    facts = {
        "Modality": scan.modality,
        "Date": f"day {scan.date}" if isinstance(scan.date, int) else scan.date,
        "Shape": "×".join(map(str, scan.shape)),
        "Spacing, mm": "×".join(f"{step:.3g}" for step in scan.grid.spacing_mm),
        "Orientation": scan.grid.axis_codes,
        "Type": scan.dtype,
        "Findings": ", ".join(scan.labels) or None,
        "Registration": registration and registration.method,
        "Registration quality": registration and registration.quality and f"{registration.quality:.2f}",
    }
    return [(name, str(value)) for name, value in (*facts.items(), *scan.meta.items()) if value is not None]
