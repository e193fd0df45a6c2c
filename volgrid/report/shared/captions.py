"""What a frame's edges do not tell."""

import numpy as np

from volgrid.geometry import Grid, View


def spacing_text(grid: Grid) -> str:
    """In millimetres, as (slice, row, column)."""
    return "×".join(f"{step:.3g}" for step in grid.spacing_mm) if grid.has_spacing else "unknown"


def patient_sides(view: View) -> list[str] | None:
    """For each frame of a sagittal view, its side. The centre is the scan's, as no file says where the patient's is."""
    grid, axis = view.resliced or view.grid, view.axes[0]
    if grid.axis_codes is None or grid.axis_codes[axis] not in "RL":
        return None
    rightward = (np.array(view.slices) - (grid.shape[axis] - 1) / 2) * grid.affine[0, axis]
    return [
        f"Patient's {'right' if mm > 0 else 'left'} of centre, {abs(mm):.1f} mm" if mm else "At the scan's centre"
        for mm in rightward.round(1).tolist()
    ]
