"""A store's bytes in a folder."""

# Reads join paths as text: pathlib would add a tenth to the cost of a slice.
# ruff: noqa: PTH100, PTH111, PTH123

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from volgrid.disk import written_whole
from volgrid.store.storage.costs import ReadCosts, folder_costs

_ATTEMPTS = 3


class OpenFile:
    """Reads with pread, since a mapped file that is cut short kills the process that reads it."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)

    def __enter__(self) -> "OpenFile":
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._descriptor)

    def read(self, start: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, start)


class LocalStorage:
    def __init__(self, path: str) -> None:
        self.url = os.path.abspath(os.path.expanduser(path))

    @cached_property
    def real_url(self) -> str:
        return os.path.realpath(self.url)

    @property
    def costs(self) -> ReadCosts:
        return folder_costs(self.url)

    def get(self, name: str) -> bytes | None:
        try:
            with open(f"{self.url}/{name}", "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def ranges(self, name: str) -> OpenFile:
        return OpenFile(f"{self.url}/{name}")

    def put(self, name: str, *parts: bytes) -> None:
        """A sweep may take the folder or the unfinished file away, so it is tried again."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(FileNotFoundError):
                return _write(Path(self.url, name), *parts)
        _write(Path(self.url, name), *parts)

    def copy(self, name: str, new_name: str) -> None:
        path, new_path = Path(self.url, name), Path(self.url, new_name)
        _make_folder(new_path.parent)
        try:
            new_path.hardlink_to(path)
        except OSError:  # some file systems have no links
            return self.put(new_name, path.read_bytes())
        _sync_folder(new_path.parent)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
        import fcntl

        lock = Path(self.url, "_volgrid", "lock")
        _make_folder(lock.parent)
        with lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # the system releases it if this process is killed
            try:
                if (new := change(old := self.get(name))) is None and old is not None:
                    self.delete(name)
                    _sync_folder(Path(self.url, name).parent)
                elif new is not None and new != old:
                    self.put(name, new)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do: a forked child may share the file
        return new

    def folders(self, folder: str) -> list[str]:
        try:
            with os.scandir(f"{self.url}/{folder}") as entries:
                return [entry.name for entry in entries if entry.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self, folder: str) -> dict[str, float]:
        top, found = Path(self.url, folder), {}
        for parent, _, names in os.walk(top):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # another writer renamed it
                    found[path.relative_to(top).as_posix()] = path.stat().st_mtime
        return found

    def delete(self, name: str) -> None:
        Path(self.url, name).unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first folder that is not empty
            for parent in Path(name).parents[:-4]:  # a scan's own folder stays, as a writer may be about to use it
                Path(self.url, parent).rmdir()


def _write(path: Path, *parts: bytes) -> None:
    _make_folder(path.parent)
    with written_whole(path) as file:
        file.writelines(parts)
    _sync_folder(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
