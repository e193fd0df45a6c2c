"""An array from one grid to another. The store, the renderer and the datasets all sample through these kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
_ANYWHERE = ((-np.inf,) * 3, (np.inf,) * 3)
_AS_THEY_ARE = (1.0, 0.0, -np.inf, np.inf)
_THREAD_VOXELS = 1 << 17


def resample(array: Any, grid: Grid, onto: Grid, mode: Mode | None = None, *, outside: float | None = None) -> Any:
    """A (…, slice, row, column) array, tensor or scan that lies on `grid`, at the voxels of `onto`.

    "linear" gives float32, and "nearest" keeps the dtype and is the default for labels. "argmax" takes (class, slice,
    row, column) scores, and gives the class whose linearly interpolated score is highest. What `grid` does not cover
    is `outside`: by default a scan's `background`, and otherwise 0. A tensor goes back to its device.
    """
    if mode is not None and mode not in _MODES:
        raise InputError(f'mode is "linear", "nearest" or "argmax", not {mode!r}.')
    if not (isinstance(grid, Grid) and isinstance(onto, Grid)):
        raise InputError(f"grid and onto are each a Grid, such as scan.grid; not {grid!r:.80} and {onto!r:.80}.")
    if grid.oriented != onto.oriented:
        raise InputError(
            f"Only one of {grid} and {onto} has an orientation, so nothing says how they lie to each other. Give two "
            "grids of one scan or one patient."
        )
    voxels = to_numpy(array)
    if voxels.shape[-3:] != grid.shape or (mode == "argmax" and voxels.ndim != 4) or voxels.dtype.kind not in "biuf":
        axes = "class" if mode == "argmax" else "…"
        raise InputError(
            f"The array is {voxels.dtype} of shape {voxels.shape}. Give real numbers as ({axes}, slice, row, column) "
            f"with the grid's shape, {grid.shape}."
        )
    if mode is None:
        labels = array.kind == "mask" if hasattr(array, "kind") else looks_like_labels(voxels)
        mode = "nearest" if labels else "linear"
    if mode == "linear" and voxels.dtype.kind == "f" and (count := voxels.size - np.isfinite(voxels).sum()):
        raise InputError(
            f"{count:,} values are NaN or infinite, and would spread. Replace them, as np.nan_to_num does, or use "
            'mode="nearest".'
        )
    matrix = np.eye(4) if grid.matches(onto) else np.linalg.solve(grid.affine, onto.affine)
    outside = getattr(array, "background", 0) if outside is None else outside
    moved = resample_indices(voxels, matrix, onto.shape, mode, outside=outside)
    return to_device(moved, array.device if is_tensor(array) else None)


def resample_indices(
    voxels: NDArray[Any], matrix: ArrayLike, shape: Sequence[int], mode: Mode, *, outside: float = 0
) -> NDArray[Any]:
    """The same for a result of `shape`, from whose indices the 4×4 `matrix` leads to those of `voxels`.

    An array ends half a voxel beyond its outer centres. NaN spreads to its neighbours in "linear".
    """
    volumes = 1 if mode == "argmax" else math.prod(voxels.shape[:-3])
    size = volumes * math.prod(map(int, shape)) * {"linear": 4, "nearest": voxels.itemsize, "argmax": 1}[mode]
    if size > MAX_RESULT_BYTES:
        raise InputError(
            f"Resampled to {'×'.join(map(str, shape))} voxels, the result would have {size / 2**30:,.0f} GiB, and the "
            f"limit is {MAX_RESULT_BYTES >> 30} GiB. Check that the spacing is in millimetres."
        )
    return _MODES[mode](voxels, Warp(np.asarray(matrix, np.float64), tuple(shape)), outside)


def _linear(voxels: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    volumes = voxels.reshape(-1, *voxels.shape[-3:])
    if voxels.dtype not in (np.uint8, np.int16, np.uint16):
        volumes = volumes.astype(np.float32, copy=False)
    sample_linear(volumes, warp, out := np.empty((len(volumes), *warp.shape), np.float32), outside=outside)
    return out.reshape(*voxels.shape[:-3], *warp.shape)


def _nearest(voxels: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    """Values are only copied, so one kernel serves all dtypes of a width."""
    out, bits = np.empty((*voxels.shape[:-3], *warp.shape), voxels.dtype), f"u{voxels.itemsize}"
    for at in np.ndindex(voxels.shape[:-3]):
        sample_nearest(voxels[at].view(bits), warp, out[at].view(bits), outside=_held(outside, out.dtype).view(bits))
    return out


def _argmax(scores: NDArray[Any], warp: Warp, outside: float) -> NDArray[Any]:
    out = np.full(warp.shape, _held(outside, label_dtype(len(scores))))
    sample_argmax(scores, warp, out)
    return out


def _held(outside: float, dtype: Any) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        held = np.array(outside).astype(dtype)
    if held.dtype.kind != "f" and held != outside:
        raise InputError(f"outside={outside} is not a value that {held.dtype} holds. Give one that is.")
    return held


_MODES = {"linear": _linear, "nearest": _nearest, "argmax": _argmax}


def sample_linear(
    voxels: NDArray[Any],
    warp: Warp,
    out: NDArray[np.float32],
    origin: ArrayLike = (0, 0, 0),
    levels: Sequence[float] = _AS_THEY_ARE,
    *,
    outside: float = 0,
    threads: bool = True,
) -> None:
    """Fills the near corner of `out` from (channel, slice, row, column) `voxels`, whose first is at `origin`.

    `levels` is a gain and an offset for the interpolated values, and the least and the greatest result.
    """
    arguments = (np.array(origin, np.float64), *warp.terms(), np.array([*levels, outside], np.float32))
    in_plane = warp.keeps_slices and not warp.keeps_rows and voxels.shape[-1] > 1
    kernel = warp_slices.linear if in_plane else _kernels(warp).linear
    for volume, target in zip(voxels, out, strict=True):
        _run(kernel, (_plain(volume), *arguments, target), warp, threads)


def sample_nearest(
    voxels: NDArray[Any],
    warp: Warp,
    out: NDArray[Any],
    origin: ArrayLike = (0, 0, 0),
    *,
    outside: Any = 0,
    threads: bool = True,
) -> None:
    """The same for one (slice, row, column) volume, with each value that of the nearest voxel."""
    arguments = (_plain(voxels), np.array(origin, np.float64), *warp.terms(), out.dtype.type(outside), out)
    _run(_kernels(warp).nearest, arguments, warp, threads)


def sample_argmax(scores: NDArray[Any], warp: Warp, out: NDArray[Any], limits: ArrayLike = _ANYWHERE) -> None:
    """The same for (class, slice, row, column) scores, with each value the class whose interpolated score is highest.

    Points outside the scores, or outside the least and the greatest indices in `limits`, are left as they are.
    """
    scores = _plain(scores.astype(np.float32, copy=False))
    flat, best = scores.reshape(len(scores), math.prod(scores.shape[1:])), best_classes(scores)
    for axis in range(3):
        along = np.moveaxis(best, axis, 0)
        along[:-1][along[:-1] != along[1:]] = -1
    arguments = (flat, best, np.array(limits, np.float64), np.zeros(3), *warp.terms(), out)
    _run(_kernels(warp).argmax, arguments, warp, True)


def best_classes(scores: NDArray[Any]) -> NDArray[np.int16]:
    """`scores.argmax(0)` for float32 scores, which must be finite."""
    require_classes(len(scores))
    best = np.empty(scores.shape[1:], np.int16)
    find = partial(kernels.best_classes, _plain(scores).reshape(len(scores), -1), best.reshape(-1))
    require_finite(sum(run_blocks(find, best.size, min_block=_THREAD_VOXELS)))
    return best


def require_classes(count: int) -> None:
    if not 1 <= count <= MAX_CLASSES:
        raise InputError(f"There are scores for {count:,} classes, and the limit is 1 to {MAX_CLASSES:,}.")


def require_finite(not_finite: int) -> None:
    if not_finite:
        raise InputError(f"{not_finite:,} class scores are NaN or infinite, so their voxels have no best class.")


def label_dtype(classes: int) -> type:
    return np.uint8 if classes <= 256 else np.int16


def _kernels(warp: Warp) -> Any:
    return warp_rows if warp.keeps_rows else kernels


def _run(kernel: Callable[..., None], arguments: tuple[Any, ...], warp: Warp, threads: bool) -> None:
    slices, rows, columns = map(int, warp.shape)
    least = -(-_THREAD_VOXELS // (rows * columns)) if threads else slices
    run_blocks(lambda start, stop: kernel(*arguments, rows, columns, start, stop), slices, min_block=least)


def _plain(volume: NDArray[Any]) -> NDArray[Any]:
    """numba compiles again for an array that is strided or read-only."""
    return volume if volume.flags.carray else np.require(volume, requirements=["C", "A", "W"])
