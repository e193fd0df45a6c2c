"""Which kernels serve a torch device."""

import logging
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

Family = Literal["overlap", "draw"]


def uses_numba(device: Any) -> bool:
    """Whether work on that device is done on NumPy arrays. Elsewhere it is done in torch."""
    return bool(device.type == "cpu")


@cache
def fused(device: Any, family: Family) -> bool:
    """Whether Triton kernels run there. Triton comes with torch's CUDA builds for Linux, but not for Windows."""
    return device.type == "cuda" and find_spec("triton") is not None and passes_trial(device, family)


def passes_trial(device: Any, family: Family) -> bool:
    """Whether the Triton kernels compile, and give torch's results on a tiny input."""
    from volgrid_kernels import trials

    try:
        getattr(trials, family)(device)
    except Exception as error:  # no C compiler, an old card and a wrong result each raise their own kind
        reason = " ".join(str(error).split())[:200]
        logging.getLogger(__package__).warning("Triton cannot be used on %s, so torch is: %s", device, reason)
        return False
    return True
