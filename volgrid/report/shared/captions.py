"""Short texts that several pages show."""

import numpy as np

from volgrid.geometry import Grid, View


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def spacing_text(grid: Grid) -> str:
    """In millimetres, as (slice, row, column)."""
    return "×".join(f"{step:.3g}" for step in grid.spacing_mm) if grid.has_spacing else "unknown"


def patient_sides(view: View) -> list[str] | None:
    """For each frame of a sagittal view, its side. The centre is the scan's, as no file says where the patient's is."""
    grid = view.resliced or view.grid
    axis = view.axes[0]
    if grid.axis_codes is None or grid.axis_codes[axis] not in "RL":
        return None
    centre = (grid.shape[axis] - 1) / 2
    rightward_mm = (np.array(view.slices) - centre) * grid.affine[0, axis]
    return [_side_caption(mm) for mm in rightward_mm.round(1).tolist()]


def _side_caption(rightward_mm: float) -> str:
    if rightward_mm == 0:
        return "At the scan's centre"
    side = "right" if rightward_mm > 0 else "left"
    return f"Patient's {side} of centre, {abs(rightward_mm):.1f} mm"
