"""A JSON Lines file that is only added to, one whole record at a time, and that survives a kill or a full disk."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.formats import records


def read_journal(path: Path, kind: Any) -> list[Any]:
    """The records as `kind`; none if there is no file. One whose writing stopped part way is passed over."""
    data = _whole_lines(path.read_bytes()) if path.exists() else b""
    with suppress(InputError):
        return records.decode_lines(data, kind, path)[0] if data else []
    return records.decode_lines(b"\n".join(_last_record(line, kind) for line in data.split(b"\n")), kind, path)[0]


def _last_record(line: bytes, kind: Any) -> bytes:
    """The first release went on writing after a record that was cut short, on the same line."""
    for start in re.finditer(rb'\{"', line) if line.startswith(b"{") else ():
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(line[start.start() :], type=kind, strict=False)
            return line[start.start() :]
    return line


def _whole_lines(data: bytes) -> bytes:
    lines, end, last = data.rpartition(b"\n")
    try:
        msgspec.json.decode(last)
    except (ValueError, RecursionError):
        return lines + end if last.startswith(b"{") else data
    return data + b"\n"


class Journal:
    """`records` is what the file held when it was opened."""

    def __init__(self, path: Path, kind: Any) -> None:
        self.path, self._lock = path, threading.Lock()
        self.records = read_journal(path, kind)
        if path.exists():
            self._append(b"")

    def add(self, record: Any) -> None:
        """On the disk when this returns."""
        self._append(msgspec.json.encode(record) + b"\n")

    def replace(self, kept: Iterable[Any]) -> None:
        with written_whole(self.path) as file:
            file.writelines(msgspec.json.encode(record) + b"\n" for record in kept)

    def _append(self, data: bytes) -> None:
        """First ends the last line, or drops it, if an earlier write stopped part way."""
        with self._lock, self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read() not in (b"", b"\n"):
                whole = _whole_lines(held := self.path.read_bytes())
                file.truncate(min(len(held), len(whole)))
                data = whole[len(held) :] + data
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def open_journal(path: Path, kind: Any) -> Iterator[Journal]:
    """One process writes at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(f".{path.name}.lock"), timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another volgrid is writing {path}. Wait for it, or stop it.") from None
    with held:
        yield Journal(path, kind)
