"""Downloads the voxels of items from slow storage before they are made."""

import os
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from torch.utils.data import get_worker_info

from volgrid.background import in_background

K = TypeVar("K", bound=Hashable)


class ReadAhead(Generic[K]):
    """Holds the downloads of a batch and of the next. They only save time: an item reads whatever it finds missing."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._held: dict[K, Future[object]] = {}

    def hold(self, items: Iterable[K], prefetch: Callable[[K], object]) -> None:
        """Calls `prefetch` for those that are not held yet, all at once, and lets go of any others."""
        held = self._held if self._process == os.getpid() else {}  # a parent's downloads never end in its child
        self._process = os.getpid()
        self._held = {item: held.get(item) or in_background(partial(prefetch, item)) for item in items}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, ()


def worker_count() -> int:
    """A `DataLoader` deals batches to its workers in turn, so a worker's next batch is this many further on."""
    worker = get_worker_info()
    return 1 if worker is None else worker.num_workers
