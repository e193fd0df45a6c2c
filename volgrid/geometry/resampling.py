"""An array from one grid to another. The store, the renderer and the datasets all sample through this file.

`resample` checks a user's arguments, and calls `resample_indices`. That makes the result, and fills it with one of the
`sample_` functions, which take a `Warp` and write to an array of the caller's.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import looks_like_labels
from volgrid.geometry.warp import Warp
from volgrid_kernels import warp as kernels
from volgrid_kernels import warp_rows, warp_slices
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy
from volgrid_kernels.threads import run_blocks

Mode = Literal["linear", "nearest", "argmax"]
MAX_RESULT_BYTES = 16 << 30
MAX_CLASSES = 32_767
_NO_LIMITS = ((-np.inf,) * 3, (np.inf,) * 3)
_UNCHANGED_LEVELS = (1.0, 0.0, -np.inf, np.inf)
_THREAD_VOXELS = 1 << 17  # less work than this is not worth a thread
_READ_AS_STORED = (np.uint8, np.int16, np.uint16)  # each further dtype would compile the linear kernels again


def resample(array: Any, grid: Grid, onto: Grid, mode: Mode | None = None, *, outside: float | None = None) -> Any:
    """A (…, slice, row, column) array, tensor or scan that lies on `grid`, at the voxels of `onto`.

    "linear" gives float32, and "nearest" keeps the dtype and is the default for labels. "argmax" takes (class, slice,
    row, column) scores, and gives the class whose linearly interpolated score is highest. What `grid` does not cover
    is `outside`: by default a scan's `background`, and otherwise 0. A tensor goes back to its device.
    """
    if mode is not None and mode not in get_args(Mode):
        raise InputError(f'mode is "linear", "nearest" or "argmax", not {mode!r}.')
    _require_related(grid, onto)
    voxels = to_numpy(array)
    _require_on_grid(voxels, grid, mode)
    if mode is None:
        is_labels = array.kind == "mask" if hasattr(array, "kind") else looks_like_labels(voxels)
        mode = "nearest" if is_labels else "linear"
    if mode == "linear":
        _require_numbers(voxels)
    if outside is None:
        outside = getattr(array, "background", 0)
    matrix = np.eye(4) if grid.matches(onto) else np.linalg.solve(grid.affine, onto.affine)
    moved = resample_indices(voxels, matrix, onto.shape, mode, outside=outside)
    return to_device(moved, array.device if is_tensor(array) else None)


def _require_related(grid: Grid, onto: Grid) -> None:
    if not (isinstance(grid, Grid) and isinstance(onto, Grid)):
        raise InputError(f"grid and onto are each a Grid, such as scan.grid; not {grid!r:.80} and {onto!r:.80}.")
    if grid.oriented != onto.oriented:
        raise InputError(
            f"Only one of {grid} and {onto} has an orientation, so nothing says how they lie to each other. Give two "
            "grids of one scan or one patient."
        )


def _require_on_grid(voxels: NDArray[Any], grid: Grid, mode: Mode | None) -> None:
    lacks_classes = mode == "argmax" and voxels.ndim != 4
    if voxels.shape[-3:] != grid.shape or lacks_classes or voxels.dtype.kind not in "biuf":
        axes = "class" if mode == "argmax" else "…"
        raise InputError(
            f"The array is {voxels.dtype} of shape {voxels.shape}. Give real numbers as ({axes}, slice, row, column) "
            f"with the grid's shape, {grid.shape}."
        )


def _require_numbers(voxels: NDArray[Any]) -> None:
    if voxels.dtype.kind != "f":
        return
    count = voxels.size - np.isfinite(voxels).sum()
    if count:
        raise InputError(
            f"{count:,} values are NaN or infinite, and would spread. Replace them, as np.nan_to_num does, or use "
            'mode="nearest".'
        )


def resample_indices(
    voxels: NDArray[Any], matrix: ArrayLike, shape: Sequence[int], mode: Mode, *, outside: float = 0
) -> NDArray[Any]:
    """The same for a result of `shape`, from whose indices the 4×4 `matrix` leads to those of `voxels`.

    An array ends half a voxel beyond its outer centres. NaN spreads to its neighbours in "linear".
    """
    warp = Warp(np.asarray(matrix, np.float64), tuple(shape))
    volumes = math.prod(voxels.shape[:-3])
    if mode == "linear":
        _require_room(shape, bytes_per_voxel=volumes * 4)
        return _resample_linear(voxels, warp, outside)
    if mode == "nearest":
        _require_room(shape, bytes_per_voxel=volumes * voxels.itemsize)
        return _resample_nearest(voxels, warp, outside)
    _require_room(shape, bytes_per_voxel=1)
    return _resample_argmax(voxels, warp, outside)


def _require_room(shape: Sequence[int], bytes_per_voxel: int) -> None:
    size = math.prod(map(int, shape)) * bytes_per_voxel
    if size > MAX_RESULT_BYTES:
        raise InputError(
            f"Resampled to {'×'.join(map(str, shape))} voxels, the result would have {size / 2**30:,.0f} GiB, and the "
            f"limit is {MAX_RESULT_BYTES >> 30} GiB. Check that the spacing is in millimetres."
        )


def _resample_linear(voxels: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    volumes = voxels.reshape(-1, *voxels.shape[-3:])
    if voxels.dtype not in _READ_AS_STORED:
        volumes = volumes.astype(np.float32, copy=False)
    out = np.empty((len(volumes), *warp.shape), np.float32)
    sample_linear(volumes, warp, out, outside=outside)
    return out.reshape(*voxels.shape[:-3], *warp.shape)


def _resample_nearest(voxels: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    """Values are only copied, so one kernel serves all dtypes of a width."""
    out = np.empty((*voxels.shape[:-3], *warp.shape), voxels.dtype)
    bits = f"u{voxels.itemsize}"
    outside_bits = _outside_as(outside, out.dtype).view(bits)
    for at in np.ndindex(voxels.shape[:-3]):
        sample_nearest(voxels[at].view(bits), warp, out[at].view(bits), outside=outside_bits)
    return out


def _resample_argmax(scores: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    out = np.full(warp.shape, _outside_as(outside, label_dtype(len(scores))))
    sample_argmax(scores, warp, out)
    return out


def _outside_as(outside: float, dtype: DTypeLike) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        held = np.array(outside).astype(dtype)
    if held.dtype.kind != "f" and held != outside:
        raise InputError(f"outside={outside} is not a value that {held.dtype} holds. Give one that is.")
    return held


def sample_linear(
    voxels: NDArray[Any],
    warp: Warp,
    out: NDArray[np.float32],
    origin: ArrayLike = (0, 0, 0),
    levels: Sequence[float] = _UNCHANGED_LEVELS,
    *,
    outside: float = 0,
    threads: bool = True,
) -> None:
    """Fills the near corner of `out` from (channel, slice, row, column) `voxels`, whose first is at `origin`.

    `levels` is a gain and an offset for the interpolated values, and the least and the greatest result.
    """
    arguments = (np.array(origin, np.float64), *warp.terms(), np.array([*levels, outside], np.float32))
    in_plane = warp.keeps_slices and not warp.keeps_rows and voxels.shape[-1] > 1
    kernel = warp_slices.linear if in_plane else _kernels_for(warp).linear
    for volume, target in zip(voxels, out, strict=True):
        _run_by_slices(kernel, (_contiguous(volume), *arguments, target), warp, threads)


def sample_nearest(
    voxels: NDArray[Any],
    warp: Warp,
    out: NDArray[Any],
    origin: ArrayLike = (0, 0, 0),
    *,
    outside: float | NDArray[Any] = 0,
    threads: bool = True,
) -> None:
    """The same for one (slice, row, column) volume, with each value that of the nearest voxel."""
    arguments = (_contiguous(voxels), np.array(origin, np.float64), *warp.terms(), out.dtype.type(outside), out)
    _run_by_slices(_kernels_for(warp).nearest, arguments, warp, threads)


def sample_argmax(scores: NDArray[Any], warp: Warp, out: NDArray[Any], limits: ArrayLike = _NO_LIMITS) -> None:
    """The same for (class, slice, row, column) scores, with each value the class whose interpolated score is highest.

    Points outside the scores, or outside the least and the greatest indices in `limits`, are left as they are.
    """
    scores = _contiguous(scores.astype(np.float32, copy=False))
    flat = scores.reshape(len(scores), math.prod(scores.shape[1:]))
    best = best_classes(scores)
    # Where a cell's eight corners have one best class, the kernel takes that. The other cells are marked with -1.
    for axis in range(3):
        along = np.moveaxis(best, axis, 0)
        along[:-1][along[:-1] != along[1:]] = -1
    arguments = (flat, best, np.array(limits, np.float64), np.zeros(3), *warp.terms(), out)
    _run_by_slices(_kernels_for(warp).argmax, arguments, warp, threads=True)


def best_classes(scores: NDArray[Any]) -> NDArray[np.int16]:
    """`scores.argmax(0)` for float32 scores, which must be finite."""
    require_classes(len(scores))
    best = np.empty(scores.shape[1:], np.int16)
    find = partial(kernels.best_classes, _contiguous(scores).reshape(len(scores), -1), best.reshape(-1))
    not_finite = sum(run_blocks(find, best.size, min_block=_THREAD_VOXELS))
    require_finite(not_finite)
    return best


def require_classes(count: int) -> None:
    if not 1 <= count <= MAX_CLASSES:
        raise InputError(f"There are scores for {count:,} classes, and the limit is 1 to {MAX_CLASSES:,}.")


def require_finite(not_finite: int) -> None:
    if not_finite:
        raise InputError(f"{not_finite:,} class scores are NaN or infinite, so their voxels have no best class.")


def label_dtype(classes: int) -> type:
    return np.uint8 if classes <= 256 else np.int16


def _kernels_for(warp: Warp) -> ModuleType:
    """A warp that keeps rows whole has faster kernels."""
    return warp_rows if warp.keeps_rows else kernels


def _run_by_slices(kernel: Callable[..., None], arguments: tuple[Any, ...], warp: Warp, threads: bool) -> None:
    slices, rows, columns = map(int, warp.shape)
    least = math.ceil(_THREAD_VOXELS / (rows * columns)) if threads else slices
    run_blocks(lambda start, stop: kernel(*arguments, rows, columns, start, stop), slices, min_block=least)


def _contiguous(volume: NDArray[Any]) -> NDArray[Any]:
    """numba compiles again for an array that is strided or read-only."""
    return volume if volume.flags.carray else np.require(volume, requirements=["C", "A", "W"])
