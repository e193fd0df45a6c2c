"""An array from one grid to another."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.sampling import label_dtype, sample_argmax, sample_linear, sample_nearest
from volgrid.geometry.warp import Warp
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy


def resample(array: Any, grid: Grid, onto: Grid, mode: Literal["linear", "nearest", "argmax"] = "linear") -> Any:
    """A (…, slice, row, column) array, tensor or scan that lies on `grid`, at the voxels of `onto`. Outside it is 0.

    "linear" gives float32 and "nearest" keeps the dtype. "argmax" takes (class, slice, row, column) scores, and gives
    the class whose linearly interpolated score is highest. It runs on the CPU; a tensor goes back to its device.
    """
    if mode not in _MODES:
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
    matrix = np.eye(4) if grid.matches(onto) else np.linalg.solve(grid.affine, onto.affine)
    return to_device(_MODES[mode](voxels, Warp(matrix, onto.shape)), array.device if is_tensor(array) else None)


def _linear(voxels: NDArray[Any], warp: Warp) -> NDArray[Any]:
    volumes = voxels.reshape(-1, *voxels.shape[-3:])
    if voxels.dtype not in (np.uint8, np.int16, np.uint16):
        volumes = volumes.astype(np.float32, copy=False)
        if unordered := volumes.size - np.count_nonzero(np.isfinite(volumes)):
            raise InputError(
                f"{unordered:,} values are NaN or infinite, and would spread. Replace them, as np.nan_to_num does, or "
                'use mode="nearest".'
            )
    sample_linear(volumes, warp, out := np.empty((len(volumes), *warp.shape), np.float32))
    return out.reshape(*voxels.shape[:-3], *warp.shape)


def _nearest(voxels: NDArray[Any], warp: Warp) -> NDArray[Any]:
    """Values are only copied, so one kernel serves all dtypes of a width."""
    out, bits = np.empty((*voxels.shape[:-3], *warp.shape), voxels.dtype), f"u{voxels.itemsize}"
    for at in np.ndindex(voxels.shape[:-3]):
        sample_nearest(voxels[at].view(bits), warp, out[at].view(bits))
    return out


def _argmax(scores: NDArray[Any], warp: Warp) -> NDArray[Any]:
    out: NDArray[Any] = np.zeros(warp.shape, label_dtype(len(scores)))
    sample_argmax(scores, warp, out)
    return out


_MODES = {"linear": _linear, "nearest": _nearest, "argmax": _argmax}
