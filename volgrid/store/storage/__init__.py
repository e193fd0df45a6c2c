"""What the store asks of the place that holds its bytes. Names are relative, with forward slashes."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from volgrid.errors import InputError
from volgrid.store.storage.costs import ReadCosts
from volgrid.store.storage.local import LocalStorage


class RangeReader(Protocol):
    def read(self, start: int, length: int) -> bytes:
        """Fewer bytes where the file ends early."""


class Storage(Protocol):
    url: str

    @property
    def real_url(self) -> str:
        """The same for every path that leads to it."""

    @property
    def costs(self) -> ReadCosts: ...

    def get(self, name: str) -> bytes | None:
        """A whole file, or None if there is none."""

    def ranges(self, name: str) -> AbstractContextManager[RangeReader]:
        """Raises FileNotFoundError, at the latest on reading."""

    def put(self, name: str, *parts: bytes) -> None:
        """Write the parts as one file, durably, so that it is seen whole or not at all."""

    def copy(self, name: str, new_name: str) -> None:
        """Of a file that never changes, without moving its bytes where that can be done. Raises FileNotFoundError."""

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        """Replace a file by `change(its content)`, or remove it for None, without losing another writer's change.

        `change` may be called again, and may not call this.
        """

    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly inside one."""

    def files(self, folder: str) -> dict[str, float]:
        """Every file below a folder, relative to it, with the time that it was written."""

    def delete(self, name: str) -> None:
        """Remove a file if it is there."""


def storage_at(location: str | os.PathLike[str]) -> Storage:
    url = os.fspath(location)
    if url.startswith("s3://"):
        from volgrid.store.storage.s3 import S3Storage

        return S3Storage(url.rstrip("/"))
    if "://" in (path := url.removeprefix("file://")):
        raise InputError(f"{url}: a store is a folder or an s3://bucket/prefix address.")
    return LocalStorage(path)
