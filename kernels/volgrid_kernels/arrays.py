"""Moving between NumPy and torch, without importing torch for those who do not use it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
