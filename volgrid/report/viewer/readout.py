"""What the page shows of the voxel under the crosshair."""

import numpy as np

from volgrid.geometry.scaling import real_values
from volgrid.render.volumes import Renderable
from volgrid.report.viewer.labels import Voxel
from volgrid.store import Scan

_NO_VALUE = "–"
_DIRECTIONS = (("R", "L"), ("A", "P"), ("S", "I"))


def position_text(scan: Scan, at: Voxel) -> str:
    """In the patient's directions where they are known, and else along the columns, rows and slices."""
    point = scan.grid.to_mm(at).round(1).tolist()
    if not scan.grid.oriented:
        return ", ".join(f"{mm:.1f}" for mm in point)
    parts = []
    for mm, (positive, negative) in zip(point, _DIRECTIONS, strict=True):
        direction = negative if mm < 0 else positive
        parts.append(f"{direction} {abs(mm):.1f}")
    return "  ".join(parts)


def value_at(source: Renderable, volume: int, at: Voxel) -> float:
    """The real value, which is an int if the scan holds whole numbers."""
    index = (volume, *at) if len(source.stored.shape) == 4 else at
    stored = source.stored[tuple(slice(start, start + 1) for start in index)]
    return real_values(stored, source.slope, source.intercept).item()


def value_text(scan: Scan, value: float) -> str:
    if np.isnan(value):
        return _NO_VALUE
    if isinstance(scan.suv, float) and np.isfinite(value):
        return f"{value:.6g} (SUV {value * scan.suv:.2f})"
    if scan.kind == "mask" and np.isfinite(value):
        name = scan.names.get(round(value))
        return f"{name} ({value:.0f})" if name else f"{value:.0f}"
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def probability_text(source: Renderable, channel: int, at: Voxel) -> str:
    """Channel -1 is any label, whose probability is 1 minus the background's."""
    probability = value_at(source, max(channel, 0), at)
    if np.isnan(probability):
        return _NO_VALUE
    if channel < 0:
        probability = 1 - probability
    return f"{probability:.3f}"
