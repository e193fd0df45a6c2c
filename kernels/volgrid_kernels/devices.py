"""Which kernels serve a torch device."""

from functools import cache
from importlib.util import find_spec
from typing import Any


@cache
def fused(device: Any) -> bool:
    """Whether Triton kernels run there. Triton comes with torch's CUDA builds for Linux, but not for Windows."""
    return device.type == "cuda" and find_spec("triton") is not None
