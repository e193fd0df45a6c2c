"""Runs the kernels that sample voxels through a `Warp`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.warp import Warp
from volgrid_kernels import warp as kernels
from volgrid_kernels import warp_rows, warp_slices
from volgrid_kernels.threads import run_blocks

MAX_CLASSES = 32_767
_ANYWHERE = ((-np.inf,) * 3, (np.inf,) * 3)
_AS_THEY_ARE = (1.0, 0.0, -np.inf, np.inf)
_THREAD_VOXELS = 1 << 17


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
