"""A subject's other sequences and visits, cut where an item's frames are."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Grid, View, Window
from volgrid.render.placing import are_aligned, placement, upright
from volgrid.render.volumes import Renderable
from volgrid.report.runs.pictures import FrameStack, scan_stack
from volgrid.store import Scan, Store
from volgrid.store.keys import sequence_of, session_of, subject_of


def companions(store: Store, shown: Scan) -> list[Scan]:
    """The same sequence at other visits, then the others of this visit, then the rest."""
    scans = (scan for visit in store.sessions(subject_of(shown.key)) for scan in visit.values())
    others = [scan for scan in scans if scan.kind == "image" and scan.key != shown.key]

    def differences(scan: Scan) -> tuple[bool, bool]:
        return sequence_of(scan.key) != sequence_of(shown.key), session_of(scan.key) != session_of(shown.key)

    return sorted(others, key=differences)


def known_placement(shown: Scan, grid: Grid, other: Scan) -> NDArray[np.float64] | None:
    """From `grid`, the shown scan's native or aligned one. None unless the two are registered or share a grid."""
    if shown.registration and are_aligned(shown, other):
        return placement(shown, other, aligned=not grid.matches(shown.grid))
    # Without an orientation, equal grids mean one place only within a session.
    comparable = grid.oriented or session_of(shown.key) == session_of(other.key)
    return np.eye(4) if comparable and other.grid.matches(grid) else None


def companion_stack(other: Renderable, matrix: NDArray[np.float64], view: View) -> FrameStack:
    """In its own window."""
    low, high = other.ends(Window.of("volume"))
    view = view.replace(windows=[(low, high) if low < high else "volume"])
    return scan_stack(*upright(other, view, matrix))
