"""What became of each lesion between two aligned visits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.metrics.masks import find_lesions, region_corners


@dataclass(frozen=True, slots=True)
class Change:
    """One lesion across two visits. Lesions that split or merged are one, with their volumes added."""

    status: str
    """new, resolved, grown, shrunk or stable."""
    label: int
    before_mm3: float
    after_mm3: float
    before: tuple[int, ...]
    """Its rows in `mask_boxes` of the earlier mask."""
    after: tuple[int, ...]
    corners: tuple[float, ...]
    """The box in voxels round it at both visits."""


def lesion_changes(before: Any, after: Any, grid: Grid | None = None, *, tolerance: float = 0.2) -> list[Change]:
    """Match the lesions of two masks on one grid: two scans, or two arrays and their `grid`.

    Lesions match where they have one label and share a voxel. One is stable if its volume changed by no more
    than `tolerance` times the earlier volume. New lesions come last.
    """
    if not tolerance >= 0:
        raise InputError(f"tolerance is a share of the earlier volume, such as 0.2; not {tolerance!r}.")
    grid = _shared_grid(before, after, grid)
    (old, old_labels), (new, new_labels) = find_lesions(before), find_lesions(after)
    if not old.shape == new.shape == grid.shape:
        raise InputError(f"Masks of {old.shape} and {new.shape} are not both on the grid of {grid.shape}. Align them.")

    labels, split = np.concatenate([old_labels, new_labels]), len(old_labels)
    both = (old > 0) & (new > 0)
    links = np.stack([old[both] - 1, new[both] - 1 + split])
    links = links[:, labels[links[0]] == labels[links[1]]]
    _, group = connected_components(coo_array((np.ones(links.shape[1]), links), shape=(len(labels),) * 2))
    voxels = np.concatenate([np.bincount(lesions[lesions > 0])[1:] for lesions in (old, new)])
    corners = np.vstack([region_corners(old), region_corners(new)])

    changes = []
    for rows in np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum())[:-1]:
        earlier, later = rows[rows < split], rows[rows >= split]
        was, now = int(voxels[earlier].sum()), int(voxels[later].sum())
        change = Change(
            status=_status(was, now, tolerance),
            label=int(labels[rows[0]]),
            before_mm3=was * grid.voxel_volume_mm3,
            after_mm3=now * grid.voxel_volume_mm3,
            before=tuple(earlier.tolist()),
            after=tuple((later - split).tolist()),
            corners=(*corners[rows, :3].min(axis=0).tolist(), *corners[rows, 3:].max(axis=0).tolist()),
        )
        changes.append(change)
    return changes


def _status(was: int, now: int, tolerance: float) -> str:
    if not (was and now):
        return "new" if now else "resolved"
    return "stable" if abs(now - was) / was <= tolerance else "grown" if now > was else "shrunk"


def _shared_grid(before: Any, after: Any, grid: Grid | None) -> Grid:
    grids = [known for known in (grid, getattr(before, "grid", None), getattr(after, "grid", None)) if known]
    if not grids:
        raise InputError("Volumes in mm³ need the masks' grid. Give scans from a store, or pass grid.")
    for other in grids[1:]:
        if not grids[0].matches(other):
            raise InputError(
                f"The masks are not aligned: {grids[0]} and {other} are up to {grids[0].offset_mm(other):.3g} mm "
                "apart. Ingest them with --register, and pass each scan's .aligned."
            )
    return grids[0]
