"""Files that are seen whole or not at all: how they are written, listed, and known to have filled the disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """A hidden file beside `path`, which is synced and takes its name if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def visible_files(folder: Path, pattern: str) -> list[Path]:
    """At any depth and in order, without what is hidden, such as the unfinished files of a command."""
    return [path for path in sorted(folder.rglob(pattern)) if not _is_hidden(path.relative_to(folder))]


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def is_out_of_room(error: Exception) -> bool:
    """By its text, since an error from polars has no number."""
    return isinstance(error, OSError) and any(os.strerror(code) in str(error) for code in _NO_ROOM)
