"""A thread pool for kernels that release the GIL. A forked child starts its own."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_BLOCKS_PER_THREAD = 4  # evens out ragged work


def thread_count() -> int:
    """`VOLGRID_THREADS` if it is set, else the cores that this process may use."""
    if setting := os.environ.get("VOLGRID_THREADS"):
        return max(1, int(setting))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="volgrid")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_blocks(work: Callable[[int, int], T], count: int, *, min_block: int = 1) -> list[T]:
    """Call `work(start, stop)` on consecutive blocks of `range(count)`, in parallel, and list the results in order.

    Fewer than two blocks of `min_block` run as one, on the calling thread. `work` must not call `run_blocks`.
    """
    most = count // max(min_block, 1)
    if most < 2 or (threads := thread_count()) == 1:
        return [work(0, count)]
    blocks = min(most, threads * _BLOCKS_PER_THREAD)
    edges = [count * block // blocks for block in range(blocks + 1)]
    return list(_pool(threads).map(work, edges[:-1], edges[1:]))
