"""A JSON Lines file that is only added to, one whole record at a time, and that survives a kill."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from volgrid.errors import InputError
from volgrid.files import written_whole
from volgrid.formats import records


def read_journal(path: Path, kind: Any) -> list[Any]:
    """The records as `kind`; none if there is no file. A last line that a kill cut short is passed over."""
    return records.decode_lines(_whole_lines(path.read_bytes()), kind, path)[0] if path.exists() else []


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
        if path.exists() and (data := path.read_bytes()) != (whole := _whole_lines(data)):
            os.truncate(path, min(len(data), len(whole)))
            self._append(whole[len(data) :])

    def add(self, record: Any) -> None:
        """On the disk when this returns."""
        self._append(msgspec.json.encode(record) + b"\n")

    def replace(self, kept: Iterable[Any]) -> None:
        with written_whole(self.path) as file:
            file.writelines(msgspec.json.encode(record) + b"\n" for record in kept)

    def _append(self, data: bytes) -> None:
        with self._lock, self.path.open("ab") as file:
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
