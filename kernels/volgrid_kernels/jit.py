"""numba's settings, in one place.

`parallel=True` is never used: its OpenMP threads do not survive a fork. Kernels release the GIL instead, and
`threads.run_blocks` spreads them over the cores.
"""

import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core import event

# Python cannot call a function that has no wrappers, and leaving them out halves the time to compile it.
_INTERNAL: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_LEAF: dict[str, Any] = _INTERNAL | {"_nrt": False}
# numba notices a change only in a kernel's own file. It names the cache after the kernel, so that name gets this too.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _FirstCompiling(event.Listener):
    """Tells why a process is about to wait."""

    told = False

    def on_start(self, started: event.Event) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.told = True
            logging.getLogger(__package__).info("Compiling for this machine. That takes a few seconds, and only once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _FirstCompiling())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and keep the machine code on disk. Dividing by zero follows NumPy, so loops vectorise."""
    function.__qualname__ += f"_{_SOURCES:08x}"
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
