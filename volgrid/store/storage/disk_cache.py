"""Copies, on a local disk, of files that never change. All of a user's processes share them.

A copy is written under another name and renamed, so it is whole or absent. It is not synced: its reader checks every
chunk, and discards a copy that fails. Locks are `flock`s, which the system releases when a process is killed.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from volgrid.disk import PARTIAL_SUFFIX
from volgrid.errors import InputError
from volgrid.store.storage.costs import CACHE_FOLDER_SETTING
from volgrid.store.storage.local import OpenFile

SIZE_SETTING = "VOLGRID_CACHE_SIZE"
DEFAULT_SIZE = "20GB"
# An epoch reads every scan. If a cohort does not fit, evicting one of its scans for another would only add downloads.
IDLE_S = 3600.0
RECOUNT_S = 60.0  # a full cache is searched for idle copies no more often than this
_SPARE_BYTES = 1 << 30  # of the disk, which are left to others
_BLOCK_BYTES = 4096
_COUNT_DIGITS = 20


def disk_cache() -> "DiskCache | None":
    """The one that the environment asks for, if any."""
    folder = os.environ.get(CACHE_FOLDER_SETTING)
    if not folder:
        return None
    return _opened(folder, os.environ.get(SIZE_SETTING) or DEFAULT_SIZE)


@cache
def _opened(folder: str, size: str) -> "DiskCache":
    from humanfriendly import InvalidSize, parse_size

    try:
        most_bytes = parse_size(size)
    except InvalidSize:
        raise InputError(f"{SIZE_SETTING} is a size such as 200GB, not {size!r}.") from None
    if "://" in folder:
        raise InputError(f"{CACHE_FOLDER_SETTING} is a folder on a local disk, not {folder!r}.")
    return DiskCache(Path(folder).expanduser().absolute() / f"volgrid-{os.getuid()}", most_bytes)


class DiskCache:
    """It keeps to `most_bytes`, counting the copies that are being written. A file is known by its address."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes
        self._ledger = folder / "used"  # has no less than the bytes of all copies. Its lock is held for a count
        self._full_mark = folder / "full"  # is as old as the last search that found no room
        try:
            self._make_private_folder()
        except OSError as error:
            raise InputError(f"{CACHE_FOLDER_SETTING}: {error}. Give a folder that you can write to.") from None

    def __contains__(self, url: str) -> bool:
        return os.path.exists(self._path(url))  # noqa: PTH110

    def open(self, url: str) -> OpenFile | None:
        path = self._path(url)
        try:
            os.utime(path)  # it is in use
            return OpenFile(path)
        except OSError:
            return None

    def discard(self, url: str) -> None:
        with suppress(OSError):
            Path(self._path(url)).unlink()

    def add(self, url: str, size: int, pieces: Iterable[bytes]) -> bool:
        """Writes a copy, or waits for the process that is doing so. Without room, it takes no piece and gives False."""
        path = Path(self._path(url))
        partial = path.with_suffix(PARTIAL_SUFFIX)
        self._make_private_folder()  # somebody may have cleared the disk
        with _locked(partial) as descriptor:
            if not _is_at(descriptor, partial):  # the process that had the lock has finished, or has given up
                return path.exists()
            try:
                os.ftruncate(descriptor, 0)  # a process that was killed may have left its part
                if not path.exists() and self._reserve(descriptor, size):
                    with os.fdopen(descriptor, "wb", closefd=False) as file:
                        file.writelines(pieces)
                    self._finish(descriptor, partial, path)
            finally:
                if _is_at(descriptor, partial):
                    partial.unlink(missing_ok=True)
        return path.exists()

    def _path(self, url: str) -> str:
        """As text, since pathlib would add a tenth to the cost of a slice. The name tells nothing of a patient."""
        return f"{self._folder}/{hashlib.sha256(os.fsencode(url)).hexdigest()[:32]}.copy"

    def _make_private_folder(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        found = self._folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise InputError(
                f"{self._folder} would hold patients' scans, and is not a folder that only you can open. Remove it, "
                f"or set {CACHE_FOLDER_SETTING} to another folder."
            )

    def _reserve(self, descriptor: int, size: int) -> bool:
        needed = _on_disk(size)
        if needed > self._most_bytes or shutil.disk_usage(self._folder).free < needed + _SPARE_BYTES:
            return False
        with _locked(self._ledger) as ledger:
            counted = os.pread(ledger, _COUNT_DIGITS, 0)
            used = int(counted) if counted.isdigit() else self._most_bytes
            if used + needed > self._most_bytes:
                if self._was_just_full():
                    return False
                used = self._evict(needed)
            fits = used + needed <= self._most_bytes
            if fits:
                used += needed
            else:
                self._full_mark.touch()
            os.pwrite(ledger, b"%0*d" % (_COUNT_DIGITS, used), 0)
            if fits:
                os.ftruncate(descriptor, size)  # so that the next count includes it
            return fits

    def _finish(self, descriptor: int, partial: Path, path: Path) -> None:
        """Under the ledger's lock, since a count that ran meanwhile could miss the file under both of its names."""
        with _locked(self._ledger):
            if _is_at(descriptor, partial):  # it may have been evicted, and begun by another process
                partial.rename(path)

    def _was_just_full(self) -> bool:
        return self._full_mark.exists() and 0 <= time.time() - self._full_mark.stat().st_mtime < RECOUNT_S

    def _evict(self, needed: int) -> int:
        """Removes idle files, the longest idle first, and gives the bytes of those that are left.

        It frees a tenth of the cache beyond what is `needed`, so that the next copies need no search. Files that are in
        use go only if the cache is over its size, which has then been lowered.
        """
        files = []
        for path in (*self._folder.glob("*.copy"), *self._folder.glob(f"*{PARTIAL_SUFFIX}")):
            with suppress(FileNotFoundError):
                found = path.stat()
                files.append((found.st_mtime, _on_disk(found.st_size), path))
        used = sum(size for _, size, _ in files)
        for last_used, size, path in sorted(files):
            is_wanted = used + needed > 0.9 * self._most_bytes and time.time() - last_used > IDLE_S
            if not is_wanted and used <= self._most_bytes:
                break
            path.unlink(missing_ok=True)
            used -= size
        return used


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do: a forked child may share the file
        os.close(descriptor)
