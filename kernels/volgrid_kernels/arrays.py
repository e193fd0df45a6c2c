"""The arrays that kernels take, and moving between NumPy and torch. It imports neither numba nor torch."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Ragged(NamedTuple):
    """Item i owns rows `starts[i]:stops[i]` of (n, 4) or (n, 6) corners, in any order. Only equal keys can match."""

    corners: NDArray[np.float64]
    key: NDArray[np.int64]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> NDArray[Any]:
    """An array on the host, sharing memory where it can. Half-precision tensors are widened to float32."""
    if not is_tensor(value):
        return np.asarray(value)
    if value.is_floating_point() and value.element_size() < 4:
        value = value.float()
    return value.numpy(force=True)


def to_device(array: NDArray[Any], device: Any) -> Any:
    """The array as a tensor on a torch device, or unchanged if `device` is None."""
    return array if device is None else sys.modules["torch"].from_numpy(array).to(device)


def readonly(array: NDArray[Any]) -> NDArray[Any]:
    """Contiguous and read-only. numba compiles again for each layout and for writable arrays, so give it one kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
