"""What became of each lesion between two aligned visits."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.warp import Ints
from volgrid.metrics.masks.boxes import NumberedLesions
from volgrid.metrics.masks.coverage import Coverage
from volgrid.store import Scan

_LEAST_VOXELS = 3  # resampling can make or lose a lesion of fewer


@dataclass(frozen=True, slots=True)
class Change:
    """One lesion across two visits. Lesions that split or merged are one, with their volumes added."""

    status: str
    """new, resolved, grown, shrunk or stable; or, if it is at one visit only, perhaps too_small or not_covered."""
    label: int
    before_mm3: float
    after_mm3: float
    before: tuple[int, ...]
    """Its rows in `mask_boxes` of the earlier mask."""
    after: tuple[int, ...]
    corners: tuple[float, ...]
    """The box in voxels round it at both visits."""


def lesion_changes(
    before: Any,
    after: Any,
    grid: Grid | None = None,
    *,
    tolerance: float = 0.2,
    error_mm: float = 1.0,
    least_mm3: float = 14.0,
) -> list[Change]:
    """Match the lesions of two masks on one grid: two scans, or two arrays and their `grid`. New lesions come last.

    Lesions of one label match where they share a voxel or, failing that, lie within a voxel and the registration's
    `error_mm`. A change must pass `tolerance` times the earlier volume, `least_mm3`, and what the voxels' size can
    explain. With both allowances at 0 the masks are taken as exact.
    """
    for name, value in (("tolerance", tolerance), ("error_mm", error_mm), ("least_mm3", least_mm3)):
        if not 0 <= value < (100 if name == "error_mm" else np.inf):
            raise InputError(f"{name} is 0 or more (0.2, 1 and 14 by default; error_mm under 100), not {value!r}.")
    grid = _shared_grid(before, after, grid)
    require_volumes(getattr(before, "key", "The grid"), grid)
    old, new = NumberedLesions.of(before), NumberedLesions.of(after)
    if not old.numbered.shape == new.numbered.shape == grid.shape:
        raise InputError(
            f"Masks of {old.numbered.shape} and {new.numbered.shape} are not both on the grid of {grid.shape}. "
            "Align them."
        )
    split, links = len(old.labels), np.array(old.overlaps(new)[:2])
    if error_mm:
        reach = error_mm + grid.spacing_mm
        forwards, backwards = _near(old, links[0], new, grid, reach), _near(new, links[1], old, grid, reach)
        links = np.hstack([links, forwards, backwards[::-1]])
    labels, corners = np.r_[old.labels, new.labels], np.vstack([old.corners, new.corners]).astype(float)
    graph = coo_array((np.ones(links.shape[1]), (links[0], links[1] + split)), shape=(len(labels),) * 2)
    group, voxel = connected_components(graph)[1], grid.voxel_volume_mm3
    least = max(least_mm3 / voxel, _LEAST_VOXELS) if least_mm3 else 0

    changes = []
    for rows in np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum())[:-1]:
        earlier, later = rows[rows < split], rows[rows >= split] - split
        was, now = int(old.voxels[earlier].sum()), int(new.voxels[later].sum())
        if was and now:
            changed = abs(now - was) > tolerance * was and abs(now - was) >= least
            if changed and error_mm:
                smaller, larger = (_outline(old, earlier, grid), _outline(new, later, grid))[:: 1 if was < now else -1]
                changed = _beyond_sampling(abs(now - was), smaller, larger, tolerance)
            status = "stable" if not changed else "grown" if now > was else "shrunk"
        else:
            status = "too_small" if was + now < least else "new" if now else "resolved"
        box = (*corners[rows, :3].min(axis=0).tolist(), *corners[rows, 3:].max(axis=0).tolist())
        rows_before, rows_after = tuple(earlier.tolist()), tuple(later.tolist())
        changes.append(Change(status, int(labels[rows[0]]), was * voxel, now * voxel, rows_before, rows_after, box))
    if isinstance(before, Scan) and isinstance(after, Scan):
        return as_read(changes, before, after, before.placed)
    return changes


def require_volumes(name: str, grid: Grid) -> None:
    grid.require_spacing(name, "measuring change")
    if not grid.has_volume:
        raise InputError(f"{name} is one slice with no stated thickness, so it has no volumes. Give 3D masks.")


def as_read(changes: list[Change], before: Scan, after: Scan, grid: Grid) -> list[Change]:
    """Without the ignored labels' parts. A lesion is not_covered where the visit that lacks it was not read.

    `grid` takes the changes' corners to the millimetres that the subject's scans share.
    """
    ignored = (before.label_set.ignore, after.label_set.ignore)
    lacking = {"new": Coverage(before), "resolved": Coverage(after)}
    kept = []
    for change in changes:
        if change.label in ignored:
            continue
        if change.status in lacking and not lacking[change.status].includes(grid.to_mm(middle_of(change))):
            change = replace(change, status="not_covered")
        kept.append(change)
    return kept


def middle_of(change: Change) -> NDArray[np.float64]:
    """Of its box, as the indices (slice, row, column)."""
    low, high = np.reshape(change.corners, (2, 3))[:, ::-1]
    return (low + high - 1) / 2


def _near(lesions: NumberedLesions, matched: Ints, others: NumberedLesions, grid: Grid, reach_mm: Any) -> Ints:
    """(2, n) rows: each lesion that is not yet `matched`, and the nearest of its label in `others` within reach."""
    margin, pairs = np.ceil(reach_mm / grid.spacing_mm).astype(int), []
    for row in np.delete(np.arange(len(lesions.labels)), matched):
        near, far = lesions.corners[row].reshape(2, 3)[:, ::-1]
        region = tuple(map(slice, np.maximum(near - margin, 0), far + margin))
        around = others.numbered[region]
        places = np.argwhere(np.r_[0, others.labels][around] == lesions.labels[row])
        if len(places):
            scale = grid.spacing_mm / reach_mm
            apart = KDTree(np.argwhere(lesions.numbered[region] == row + 1) * scale).query(places * scale)[0]
            pairs += [(row, around[*places[apart.argmin()]] - 1)] if apart.min() <= 1 else []
    return np.array(pairs, np.int64).reshape(-1, 2).T


class _Outline(NamedTuple):
    """In voxels: a lesion's largest shadow along any axis, its shadow through the slices, and that shadow's rim."""

    layer: int
    area: int
    rim: int


def _outline(lesions: NumberedLesions, rows: Ints, grid: Grid) -> _Outline:
    shadows, rim, thick = np.zeros(3, int), 0, int(grid.spacing_mm.argmax())
    for row in rows:
        inside = lesions.numbered[*map(slice, *lesions.corners[row].reshape(2, 3)[:, ::-1])] == row + 1
        shadows += [np.count_nonzero(inside.any(axis=axis)) for axis in range(3)]
        rim += 2 * (sum(inside.shape) - inside.shape[thick])
    return _Outline(int(shadows.max()), int(shadows[thick]), rim)


def _beyond_sampling(voxels: int, smaller: _Outline, larger: _Outline, tolerance: float) -> bool:
    """Sampling can add one layer of voxels to a lesion, or a rim of one voxel within the slices."""
    wider = larger.area - smaller.area > max(tolerance * smaller.area, smaller.rim)
    return wider or voxels > max(smaller.layer, larger.layer)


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
