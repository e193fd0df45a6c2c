"""numba's settings, in one place.

`parallel=True` is never used: its OpenMP threads do not survive a fork. Kernels release the GIL instead, and
`threads.run_blocks` spreads them over the cores. numba notices a change only in the file that defines a cached
kernel, so after editing a function that another file's kernel calls, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

# Python cannot call a function that has no wrappers, and leaving them out halves the time to compile it.
_INTERNAL: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_LEAF: dict[str, Any] = _INTERNAL | {"_nrt": False}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and keep the machine code on disk. Dividing by zero follows NumPy, so loops vectorise."""
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # no folder can be written to, so each process compiles its own
        return numba.njit(nogil=True, error_model="numpy")(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A small function that kernels call in their inner loops."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def leaf(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that kernels call often and that allocates nothing, so it need not count references to arrays."""
    return numba.njit(**_LEAF)(function)


def internal(function: Callable[..., Any]) -> Callable[..., Any]:
    """Any other function that only kernels call."""
    return numba.njit(**_INTERNAL)(function)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that writes its own LLVM code. Kernels call it without its first argument."""
    return numba.extending.intrinsic(function)
