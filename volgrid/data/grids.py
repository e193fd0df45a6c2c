"""The grid that a session's items are cut from, and where each of its scans lies on that."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from volgrid.data.augment import finite_numbers
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.respacing import respaced, spacing_along
from volgrid.geometry.warp import Floats, Warp
from volgrid.store import Scan, Session
from volgrid.store.records import Layout, Matrix
from volgrid.store.snapshot import coarse_level

Spacing = float | Sequence[float] | Literal["median"] | None

MAX_GRID_VOXELS = 1 << 36


class Placed(NamedTuple):
    """`affine` takes the scan's indices to millimetres of its session: those of the reference, if it is registered."""

    scan: Scan
    affine: Floats

    @classmethod
    def native(cls, scan: Scan) -> "Placed":
        to_scan = scan.registration.transform if scan.registration else np.eye(4)
        return cls(scan, np.linalg.solve(to_scan, scan.grid.affine))

    def from_grid(self, grid: Grid) -> Matrix | None:
        """From the indices of a grid in those millimetres to the scan's; None if they are the same."""
        return _between(grid, Grid(self.scan.grid.shape, np.asarray(self.affine, float), self.scan.grid.oriented))

    def coarse(self, grid: Grid) -> tuple[Layout, Matrix | None] | None:
        """The scan's coarser level and the same for it, unless that lost detail which `grid` would show."""
        if (level := coarse_level(self.scan)) is None:
            return None
        own, coarse = self.scan.grid, level.grid.build()
        affine = self.affine @ np.linalg.solve(own.affine, coarse.affine)
        steps = np.linalg.norm(np.linalg.solve(affine, grid.affine)[:3, :3], axis=1)
        if ((steps < 0.999) & (coarse.spacing_mm > 1.001 * own.spacing_mm)).any():
            return None
        return level.layout, _between(grid, Grid(coarse.shape, affine, own.oriented))


def _between(grid: Grid, other: Grid) -> Matrix | None:
    return None if other.matches(grid) else np.linalg.solve(other.affine, grid.affine).tolist()


def checked_spacing(spacing: Spacing) -> tuple[float, ...] | Literal["median"] | None:
    if spacing is None or (isinstance(spacing, str) and spacing == "median"):
        return spacing
    if len(steps := finite_numbers(spacing)) not in (1, 3) or min(steps) <= 0:
        raise InputError(
            f'spacing is millimetres above 0: one number, three as (slice, row, column), or "median"; not {spacing!r}.'
        )
    return tuple(steps * (3 // len(steps)))


def median_spacing(grids: Iterable[Grid], orientation: str | None) -> tuple[float, ...]:
    return tuple(np.median([spacing_along(grid, orientation) for grid in grids], axis=0).tolist())


def native_scans(session: Session, names: Sequence[str], *, any_grids: bool) -> tuple[Grid, list[Placed]]:
    """The session's own grid, and its scans as the scanner made them.

    That grid is the reference of a registered session, and otherwise the first scan's. With `any_grids`, scans that
    were never registered may differ in theirs, and lie where their headers say.
    """
    scans = [session[name] for name in names]
    if not any_grids or any(scan.registration for scan in session.values()):
        return session.aligned(names)[0].grid, list(map(Placed.native, scans))
    for scan in scans[1:]:
        _require_shared_space(scan, scans[0])
    return scans[0].grid, list(map(Placed.native, scans))


def target_grid(key: str, grid: Grid, spacing: Sequence[float] | None, orientation: str | None) -> Grid:
    """The session's own `grid` at the spacing and orientation that were asked for."""
    if orientation and not grid.oriented:
        raise InputError(
            f"{key} has no patient orientation, so it cannot be turned to {orientation!r}. Leave out orientation=, or "
            "leave out this subject."
        )
    if spacing is None and orientation is None:
        return grid
    steps = spacing_along(grid, orientation) if spacing is None else np.array(spacing)
    extents = (spacing_along(grid, None) * grid.shape).tolist()
    voxels = math.prod(extents) / math.prod(steps.tolist()) if steps.prod() else math.inf
    if voxels > MAX_GRID_VOXELS or steps.min() > max(extents):
        raise InputError(
            f"{key} spans {' × '.join(f'{extent:.4g}' for extent in extents)} mm, which at a spacing of "
            f"{' × '.join(f'{step:.4g}' for step in steps)} is {voxels:.3g} voxels; it must be 1 to "
            f"{MAX_GRID_VOXELS:,}. Give the spacing in millimetres."
        )
    target = respaced(grid, spacing, orientation)
    return grid if target.matches(grid) else target


def _require_shared_space(scan: Scan, first: Scan) -> None:
    if scan.grid.matches(first.grid):
        return
    if not (scan.grid.oriented and first.grid.oriented):
        raise InputError(
            f"{scan.key} and {first.key} are on different grids, {scan.grid} and {first.grid}, and without an "
            "orientation nothing says how they lie to each other. Ingest them on one grid."
        )
    first_in_scan = Warp(np.linalg.solve(scan.grid.affine, first.grid.affine), first.grid.shape)
    if not first_in_scan.touches(np.zeros((1, 3), np.int64), scan.grid.shape)[0]:
        raise InputError(
            f"By their headers, {scan.key} and {first.key} do not overlap. Run `volgrid ingest --register`."
        )
