"""Where a scan's voxels lie in the patient, and grids over the same part with another spacing or orientation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError

PLANES = ("sagittal", "coronal", "axial")  # by the RAS axis that crosses them
_SAME_GRID_VOXELS = 0.01  # headers round their affines to float32; a real shift is far larger
_ROUNDING_VOXELS = 0.1  # some programs write positions and directions with few digits
_CODES = "RASLPI"  # the directions of the three RAS axes, and then their opposites
_SPARE_VOXELS = 0.01  # an extent may pass a whole number of voxels by this much, as rounded headers make it do


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Grid:
    """A shape (slices, rows, columns), and an affine that takes those indices of a voxel's centre to RAS mm.

    Where `oriented` is false the file gave no patient orientation: the affine holds only the spacing and perhaps an
    origin, and the scan has no sides and no anatomical planes. Where `has_spacing` is false too, the scan has no
    millimetres: the affine counts voxels.
    """

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]
    oriented: bool = True
    has_spacing: bool = True

    def __post_init__(self) -> None:
        shape = tuple(int(length) for length in self.shape)
        affine = np.array(self.affine, dtype=np.float64)
        if len(shape) != 3 or min(shape) < 1:
            raise InputError(f"A grid's shape is three positive lengths (slices, rows, columns), not {shape}.")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or affine[3].tolist() != [0, 0, 0, 1]:
            raise InputError(f"An affine is a finite 4×4 matrix whose last row is 0 0 0 1, not {affine.tolist()}.")
        if abs(np.linalg.det(affine[:3, :3])) <= 1e-9 * np.linalg.norm(affine[:3, :3], axis=0).prod():
            raise InputError(f"The affine {affine.tolist()} is singular. Check the spacing and the axis directions.")
        if self.oriented and not self.has_spacing:
            raise InputError("A grid with an orientation has a spacing too. Use Grid.unoriented for one with neither.")
        affine.flags.writeable = False
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "affine", affine)

    @classmethod
    def unoriented(cls, shape: Sequence[int], spacing_mm: ArrayLike | None = None) -> "Grid":
        """A grid that knows only its spacing, given as (slice, row, column), or not even that."""
        steps = np.ones(3) if spacing_mm is None else np.asarray(spacing_mm, dtype=np.float64)
        affine = np.eye(4)
        affine[:3, :3] = np.diag(steps)[::-1]
        return cls(cast(tuple[int, int, int], shape), affine, oriented=False, has_spacing=spacing_mm is not None)

    def with_affine(self, affine: ArrayLike, shape: tuple[int, int, int] | None = None) -> "Grid":
        """Another grid in the same space, of which as much is known."""
        return Grid(shape or self.shape, np.asarray(affine), self.oriented, self.has_spacing)

    def require_spacing(self, scan: str, purpose: str) -> None:
        """`purpose` is what needs millimetres, such as "resampling to 1 mm"."""
        if not self.has_spacing:
            raise InputError(f"{scan} has no spacing, which {purpose} needs. Give its file one with --spacing.")

    @property
    def spacing_mm(self) -> NDArray[np.float64]:
        """The step between voxel centres, as (slice, row, column). Each is 1 where the grid has no spacing."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_volume_mm3(self) -> float:
        """Right for sheared grids too, where the product of the spacings is not."""
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def has_volume(self) -> bool:
        """False without a spacing, and for one slice of 1 mm, which is what a file that states no thickness gives."""
        is_flat = self.shape[0] == 1 and math.isclose(self.spacing_mm[0], 1, rel_tol=1e-5)
        return self.has_spacing and not is_flat

    @property
    def is_placeholder(self) -> bool:
        """Whether it has steps of 1 from the origin, which is what a program writes for an array that it is given."""
        return bool((np.abs(self.affine[:3]) == np.eye(3, 4)[::-1]).all())

    @property
    def axis_codes(self) -> str | None:
        """Where (slice, row, column) run as the index grows, such as "SPL"; None without an orientation."""
        return axis_codes(_directions(self)) if self.oriented else None

    @property
    def plane(self) -> str | None:
        """The anatomical plane nearest to the stored slices; None without an orientation."""
        codes = self.axis_codes
        return None if codes is None else plane_across(codes[0])

    def to_mm(self, indices: ArrayLike) -> NDArray[np.float64]:
        """(..., 3) indices (slice, row, column), whole at voxel centres, to RAS mm."""
        return _transformed(self.affine, indices)

    def to_indices(self, points_mm: ArrayLike) -> NDArray[np.float64]:
        """(..., 3) RAS mm to fractional indices (slice, row, column), whole at voxel centres."""
        return _transformed(np.linalg.inv(self.affine), points_mm)

    def offset_mm(self, other: "Grid") -> float:
        """The farthest apart that the two affines put any corner of this grid."""
        corners = outer_corners(self.shape)
        return float(np.linalg.norm(self.to_mm(corners) - other.to_mm(corners), axis=1).max())

    def matches(self, other: "Grid") -> bool:
        """Whether both describe the same voxels, to a hundredth of the smallest spacing."""
        return (
            self.shape == other.shape
            and self.oriented == other.oriented
            and self.offset_mm(other) <= _SAME_GRID_VOXELS * float(self.spacing_mm.min())
        )

    def matches_for_labels(self, other: "Grid") -> bool:
        """Whether they differ by under a tenth of a voxel's longest side, and no label would move to another voxel."""
        if self.shape != other.shape or self.oriented != other.oriented:
            return False
        corners = outer_corners(self.shape)
        stays = np.abs(self.to_indices(other.to_mm(corners)) - corners).max() < 0.5
        return bool(stays and self.offset_mm(other) < _ROUNDING_VOXELS * self.spacing_mm.max())

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `Grid(**values)` takes back."""
        values = {"shape": list(self.shape), "affine": self.affine.tolist(), "oriented": self.oriented}
        return values if self.has_spacing else values | {"has_spacing": False}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.shape, *self.affine.ravel().tolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Grid, (self.shape, self.affine, self.oriented, self.has_spacing)

    def __repr__(self) -> str:
        spacing = "×".join(f"{step:.3g}" for step in self.spacing_mm) + " mm" if self.has_spacing else "no spacing"
        return f"Grid({'×'.join(map(str, self.shape))}, {spacing}, {self.axis_codes or 'no orientation'})"


def _transformed(affine: NDArray[np.floating], points: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(points, dtype=np.float64) @ affine[:3, :3].T + affine[:3, 3]


def _directions(grid: Grid) -> NDArray[np.float64]:
    """The unit vectors of (slice, row, column) in RAS, as columns."""
    return grid.affine[:3, :3] / grid.spacing_mm


def plane_across(code: str) -> str:
    """The anatomical plane that an axis with this code crosses."""
    return PLANES[_ras_axis(code)]


def _ras_axis(code: str) -> int:
    """0 for R or L, 1 for A or P, and 2 for S or I."""
    return _CODES.index(code) % 3


def _opposite(code: str) -> str:
    return _CODES[(_CODES.index(code) + 3) % 6]


def axis_codes(cosines: NDArray[np.float64]) -> str:
    """Of the 3×3 directions of (slice, row, column): nibabel's codes for the file, from the last to the first."""
    return _axis_codes(cosines[:, ::-1].tobytes())[::-1]


@lru_cache(4096)
def _axis_codes(cosines: bytes) -> str:
    from nibabel import affines, orientations

    return "".join(orientations.aff2axcodes(affines.from_matvec(np.frombuffer(cosines).reshape(3, 3))))


def outer_corners(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Of a grid of that shape, as voxel indices."""
    return np.array(list(product(*((-0.5, length - 0.5) for length in shape))))


def checked_orientation(codes: object) -> str:
    upper = codes.upper() if isinstance(codes, str) else ""
    if len(upper) != 3 or not set(upper) <= set(_CODES) or len(set(map(_ras_axis, upper))) != 3:
        raise InputError(
            f"orientation is three letters that say where slices, rows and columns run: one each of S or I, A or P, "
            f'and R or L, such as "SAR"; not {codes!r}.'
        )
    return upper


def checked_steps(spacing: object) -> NDArray[np.float64]:
    steps = np.asarray(spacing)
    if steps.dtype.kind not in "iuf" or steps.shape not in ((), (3,)) or not ((steps > 0) & (steps < np.inf)).all():
        raise InputError(
            f"spacing is millimetres above 0: one number, or three as (slice, row, column); not {spacing}."
        )
    return np.full(3, steps, np.float64)


def spacing_along(grid: Grid, orientation: str | None) -> NDArray[np.float64]:
    """The grid's spacing, in the order of the axes of `orientation`."""
    if orientation is None or grid.axis_codes is None:
        return grid.spacing_mm
    own_axes = [_ras_axis(code) for code in grid.axis_codes]
    return grid.spacing_mm[[own_axes.index(_ras_axis(code)) for code in orientation]]


def respaced(grid: Grid, spacing_mm: ArrayLike | None, orientation: str | None, *, own_axes: bool = False) -> Grid:
    """The smallest grid that covers `grid` and has the same centre. What is None stays as it is.

    With an `orientation` its axes are exactly the patient's, so an oblique or sheared grid is straightened. With
    `own_axes` they are the grid's own, in the order and the directions that come nearest to that.
    """
    if spacing_mm is None:
        spacing_mm = spacing_along(grid, orientation)
    steps = _turned_directions(grid, orientation, own_axes) * np.asarray(spacing_mm)
    extents = np.abs(np.linalg.solve(steps, grid.affine[:3, :3])) @ grid.shape
    shape = np.maximum(np.ceil(extents - _SPARE_VOXELS), 1)
    centre_mm = grid.to_mm((np.array(grid.shape) - 1) / 2)
    affine = np.eye(4)
    affine[:3, :3] = steps
    affine[:3, 3] = centre_mm - affine[:3, :3] @ ((shape - 1) / 2)
    return grid.with_affine(affine, tuple(shape))


def _turned_directions(grid: Grid, orientation: str | None, own_axes: bool) -> NDArray[np.float64]:
    if orientation is None:
        return _directions(grid)
    if own_axes and grid.axis_codes:
        by_code = dict(zip(grid.axis_codes, _directions(grid).T, strict=True))
    else:
        by_code = dict(zip("RAS", np.eye(3), strict=True))
    by_code |= {_opposite(code): -direction for code, direction in by_code.items()}
    return np.column_stack([by_code[code] for code in orientation])
