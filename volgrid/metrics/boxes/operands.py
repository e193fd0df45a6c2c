"""Two sets of boxes, as arrays, tensors or `Boxes`, brought to one kind, dtype and batch shape."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.ids import factorize
from volgrid_kernels.arrays import is_tensor, to_numpy


class Operands(NamedTuple):
    """Corners as (batch, n, 4 or 6) and (batch, m, 4 or 6), any groups as (batch, n) and (batch, m)."""

    a: Any
    b: Any
    groups: tuple[Any, Any] | None
    shape: tuple[int, ...]
    """Of the result."""


def operands(a: Any, b: Any, frames: tuple[Any, Any] | None, *, aligned: bool) -> Operands:
    """Tensors if either side is or came from one, else arrays; float32 unless either side is float64."""
    device = _common_device(a, b)
    if isinstance(a, Boxes) and isinstance(b, Boxes) and frames is None:
        frames = _groups(a, b)
    a, b = (_on(device, side.corners if isinstance(side, Boxes) else side) for side in (a, b))
    library: Any = np if device is None else sys.modules["torch"]
    dtype = library.float64 if library.float64 in (a.dtype, b.dtype) else library.float32
    a, b = (side.astype(dtype, copy=False) if device is None else side.to(dtype) for side in _same_width(a, b))

    def spread(value: Any, shape: tuple[int, ...], flat: tuple[int, ...]) -> Any:
        return (value if value.shape == shape else library.broadcast_to(value, shape)).reshape(flat)

    shape, rows, flat = _shapes(tuple(a.shape[:-1]), tuple(b.shape[:-1]), aligned)
    groups = None
    if frames is not None:
        given = [_on(device, side) for side in frames]
        if [side.shape for side in given] != [a.shape[:-1], b.shape[:-1]]:
            raise InputError(f"frames needs one value per box: shapes {tuple(a.shape[:-1])} and {tuple(b.shape[:-1])}.")
        groups = spread(given[0], rows[0], flat[0]), spread(given[1], rows[1], flat[1])
    width = a.shape[-1]
    a, b = (spread(side, (*rows[at], width), (*flat[at], width)) for at, side in enumerate((a, b)))
    return Operands(a, b, groups, shape)


def group_codes(count: int, *columns: NDArray[Any] | None) -> NDArray[np.int64]:
    """Whole numbers from 0 that are equal where all the columns are."""
    codes = np.zeros(count, np.int64)
    for column in columns:
        if column is not None and count:
            codes = factorize(codes * count + factorize(column)[1][0])[1][0]
    return codes


def _groups(a: Boxes, b: Boxes) -> tuple[Any, Any] | None:
    items = None if a.item is None or b.item is None else np.concatenate(factorize(a.item, b.item)[1])
    codes = group_codes(len(a) + len(b), items, np.concatenate([a.frame, b.frame]))
    return (codes[: len(a)], codes[len(a) :]) if codes.any() else None


def _common_device(*sides: Any) -> Any:
    devices = [side.device if is_tensor(side) or isinstance(side, Boxes) else None for side in sides]
    names = ["cpu" if device is None else str(device) for device in devices]
    if len(set(names)) > 1:
        raise InputError(f"The boxes are on {' and '.join(names)}. Move them to one device.")
    return devices[0] or devices[1]


def _on(device: Any, value: Any) -> Any:
    if device is None:
        return to_numpy(value)
    return value.to(device) if is_tensor(value) else sys.modules["torch"].tensor(np.array(value), device=device)


def _same_width(a: Any, b: Any) -> tuple[Any, Any]:
    """An empty list, or empty `Boxes`, is as much 2D as 3D."""
    if a.ndim in (1, 2) and len(a) == 0:
        a = a.reshape(0, b.shape[-1] if b.ndim > 1 else 4)
    if b.ndim in (1, 2) and len(b) == 0 and a.ndim:
        b = b.reshape(0, a.shape[-1])
    for side in (a, b):
        if side.ndim < 2 or side.shape[-1] not in (4, 6):
            raise InputError(f"Corners must have the shape (..., n, 4) or (..., n, 6), not {tuple(side.shape)}.")
    if a.shape[-1] != b.shape[-1]:
        raise InputError("2D and 3D boxes cannot be compared. Convert one side with track_boxes or frame_boxes.")
    return a, b


def _shapes(a: tuple[int, ...], b: tuple[int, ...], aligned: bool) -> tuple[tuple[int, ...], list[Any], list[Any]]:
    """The result's shape; each side's once broadcast; and each side's with its batch axes folded into one."""
    try:
        lead = np.broadcast_shapes(a, b) if aligned else np.broadcast_shapes(a[:-1], b[:-1])
    except ValueError:
        remedy = "as many boxes on each side" if aligned else "the same batch axes on each side"
        raise InputError(f"{a} boxes and {b} boxes do not line up. Give {remedy}.") from None
    if aligned:
        return lead, [lead] * 2, [(1, math.prod(lead))] * 2
    counts = a[-1], b[-1]
    return (*lead, *counts), [(*lead, count) for count in counts], [(math.prod(lead), count) for count in counts]
