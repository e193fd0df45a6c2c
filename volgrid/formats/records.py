"""JSON and JSON Lines files, plain or gzipped."""

import gzip
import json
import mmap
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import msgspec

from volgrid.errors import InputError

_BLOCK_BYTES = 1 << 22
LINE_SUFFIXES = (".jsonl", ".ndjson")


def suffix(path: Path) -> str:
    """The lower-case suffix that names the format, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    """The file's bytes, unpacked if it is named `.gz`. A failure to read is an `InputError`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut off or damaged ({error}). Copy the file again.") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error


def read_bytes(path: Path) -> bytes:
    with opened(path) as file:
        return file.read().removeprefix(BOM_UTF8)


def mapped(path: Path) -> tuple[Any, Callable[[], None]]:
    """Like `read_bytes` for a large file, with a call that gives its pages back until they are next touched."""
    with opened(path) as file:
        if path.suffix.lower() == ".gz" or path.stat().st_size < _BLOCK_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
            return file.read().removeprefix(BOM_UTF8), lambda: None
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return memoryview(pages)[len(BOM_UTF8) * (pages[:3] == BOM_UTF8) :], partial(pages.madvise, mmap.MADV_DONTNEED)


def decode(data: bytes, kind: Any, path: Path, line: int | None = None, unit: str = "line") -> Any:
    """One JSON value as `kind`, a type that msgspec knows. `line` is its line, or other `unit`, if it is not alone."""
    place = f"{path}, {unit} {line}" if line else str(path)
    try:
        return loads(data, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}. Correct that field, or check that this is the right file.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, {unit} {line or error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "If the file was cut off, copy or write it again; one record a line needs the suffix .jsonl."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not readable as JSON ({error}). Save it as JSON in UTF-8.") from error


def loads(data: bytes, kind: Any) -> Any:
    """Also takes what Python writes and strict JSON lacks: NaN, and half an emoji where an answer was cut."""
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError):
        strict = json.dumps(json.loads(bytes(data), parse_constant=str), ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(strict, type=kind, strict=False)


def line_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """A JSON Lines file in blocks of whole lines, each with the number of its first line."""
    line = 1
    with opened(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            yield line, block.removeprefix(BOM_UTF8)
            line += block.count(b"\n")


def decode_lines(block: bytes, kind: Any, path: Path, first_line: int = 1) -> tuple[list[Any], Sequence[int]]:
    """The records of a block of JSON Lines as `kind`, and the line of each. Blank lines are passed over."""
    decoder = msgspec.json.Decoder(kind, strict=False)
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # else line by line, to name the place
        if len(whole := decoder.decode_lines(block)) == block.count(b"\n") + (not block.endswith(b"\n")):
            return whole, range(first_line, first_line + len(whole))
    records, lines = [], []
    for line, text in enumerate(block.split(b"\n"), first_line):
        if text and not text.isspace():
            try:
                records.append(decoder.decode(text))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                records.append(decode(text, kind, path, line))
            lines.append(line)
    return records, lines


def read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    return decode(read_bytes(path), dict[str, Any], path) if path.is_file() else {}
