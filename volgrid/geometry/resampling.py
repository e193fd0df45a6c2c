"""An array from one grid to another. The store, the renderer and the datasets all sample through these kernels."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import looks_like_labels
from volgrid.geometry.sampling import label_dtype, sample_argmax, sample_linear, sample_nearest
from volgrid.geometry.warp import Warp
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy

Mode = Literal["linear", "nearest", "argmax"]
MAX_RESULT_BYTES = 16 << 30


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
