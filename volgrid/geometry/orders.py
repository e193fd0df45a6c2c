"""Boxes in the orders of MONAI and nnDetection, both of which follow the axes of the array that they hold.

`axes` names that array's spatial axes in volgrid's terms, and has no default because a guess swaps x and z:
"zyx" (or "yx") for an array as volgrid and SimpleITK give it, "xyz" (or "xy") for one from nibabel or `LoadImaged`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid_kernels.arrays import is_tensor, to_device

_NNDETECTION = {2: [0, 1, 2, 3], 3: [0, 1, 3, 4, 2, 5]}  # its third axis comes last, both ends together


def to_monai(boxes: Boxes, *, axes: str) -> Any:
    """Corners in MONAI's standard mode: the low edge on each array axis, then the high ones."""
    return to_device(_in_array_order(boxes.corners, axes), boxes.device)


def from_monai(corners: ArrayLike, *, axes: str, **columns: Any) -> Boxes:
    """The inverse of `to_monai`. `columns` are those of `Boxes`."""
    given = Boxes(corners, **columns)
    return given.replace(corners=_sized(given.corners, axes)[:, np.argsort(_columns(axes))])


def to_nndetection(boxes: Boxes, *, axes: str) -> Any:
    """Corners as nnDetection has them: (low 0, low 1, high 0, high 1, low 2, high 2), each low one a voxel early."""
    corners = _in_array_order(boxes.corners, axes)
    corners[:, : len(axes)] -= 1
    return to_device(corners[:, _NNDETECTION[len(axes)]], boxes.device)


def from_nndetection(corners: ArrayLike, *, axes: str, **columns: Any) -> Boxes:
    """The inverse of `to_nndetection`. A predicted box under a voxel wide comes back flat."""
    given = _sized(corners if is_tensor(corners) else np.asarray(corners), axes)
    wide = from_monai(given[:, np.argsort(_NNDETECTION[len(axes)]).tolist()], axes=axes, **columns)
    low, high = np.hsplit(wide.corners, 2)
    return wide.replace(corners=np.hstack([np.minimum(low + 1, high), high]))


def _columns(axes: str) -> list[int]:
    return [end + "xyz".index(axis) for end in (0, len(axes)) for axis in axes]


def _sized(corners: Any, axes: str) -> Any:
    if "".join(sorted(axes)) not in ("xy", "xyz"):
        raise InputError(f'axes is an order of x, y and (in 3D) z, such as "zyx"; not {axes!r}.')
    if len(corners) and corners.shape[1:] != (2 * len(axes),):
        raise InputError(f"The axes {axes!r} need corners of shape (n, {2 * len(axes)}), not {corners.shape}.")
    return corners.reshape(-1, 2 * len(axes))


def _in_array_order(corners: Any, axes: str) -> Any:
    return _sized(corners, axes)[:, _columns(axes)]
