"""Announces changes to the catalog. One announcement serves all the commits that are made while it is open."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from volgrid.store import catalog
from volgrid.store.keys import subject_of
from volgrid.store.storage import Storage


@dataclass(eq=False)
class _OpenChange:
    """The last of its `users` confirms it."""

    url: str
    names: set[str]
    token: str = field(default_factory=lambda: os.urandom(8).hex())
    users: int = 1


class _OpenChanges:
    """Those of one process, whose threads share them."""

    def __init__(self) -> None:
        self._changes: list[_OpenChange] = []
        self._lock = threading.Lock()

    def join(self, url: str, names: set[str]) -> _OpenChange | None:
        with self._lock:
            for change in self._changes:
                if change.url == url and names <= change.names:
                    change.users += 1
                    return change
        return None

    def add(self, change: _OpenChange) -> None:
        with self._lock:
            self._changes.append(change)

    def leave(self, change: _OpenChange) -> bool:
        """Whether that was its last user."""
        with self._lock:
            change.users -= 1
            if not change.users:
                self._changes.remove(change)
            return not change.users


@cache
def _open_changes(process: int) -> _OpenChanges:
    """A forked child has none of its parent's, which may be confirmed without it."""
    return _OpenChanges()


@contextmanager
def changing(storage: Storage, names: Iterable[str]) -> Iterator[None]:
    """Surrounds commits to those scans or subjects, and to the scans' subjects.

    Every commit does this for itself. Around many, it saves each of them its own announcement.
    """
    wanted = set(names)
    wanted |= set(map(subject_of, wanted))
    open_changes = _open_changes(os.getpid())
    change = open_changes.join(storage.url, wanted)
    if change is None:
        change = _OpenChange(storage.url, wanted)
        catalog.announce(storage, change.token, change.names)
        open_changes.add(change)
    try:
        yield
    finally:
        if open_changes.leave(change):
            with suppress(OSError):  # the announcement stays, which only slows listing
                catalog.confirm(storage, change.token, change.names)
