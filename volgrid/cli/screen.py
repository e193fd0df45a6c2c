"""What commands show. Text from files is never read as markup, and cannot send control codes to the terminal."""

import re
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NUMERIC = re.compile(r"[-+–\d.,%()\[\] ]*")


def _plain(value: object) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(value))


def say(text: str = "") -> None:
    print(_plain(text))


def warn(text: str) -> None:
    print(_plain(text), file=sys.stderr)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. No cell is cut or wrapped, so keys can be copied and piped."""
    body = [[_plain(cell).replace("\n", " ") for cell in row] for row in rows]
    columns = []
    for at, heading in enumerate(map(_plain, headings)):
        cells = [row[at] for row in body]
        width = max(map(len, [heading, *cells]))
        align = str.rjust if all(map(_NUMERIC.fullmatch, cells)) else str.ljust
        columns.append([align(cell, width) for cell in (heading, "-" * width, *cells)])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def show_failures(failures: Sequence[str], most: int = 10) -> None:
    for failure in list(dict.fromkeys(failures))[:most]:
        warn(f"failed: {failure}")
    if len(failures) > most:
        warn(f"… and {len(failures) - most:,} more")


def show_failures_by_reason(failures: Sequence[str]) -> None:
    """A line for all the cases that failed alike, so that the questions about one damaged scan hide no other."""
    alike: dict[str, list[str]] = {}
    for failure in failures:
        _, _, reason = failure.partition(": ")
        alike.setdefault(reason or failure, []).append(failure)
    lines = [first if not rest else f"{first} (and {len(rest):,} more like it)" for first, *rest in alike.values()]
    show_failures(lines, most=100)


def serve(server: Any, about: str) -> None:
    """Prints a page's address, and serves it until Ctrl+C."""
    with suppress(KeyboardInterrupt):
        say(f"Open {server.url}")
        say(f"{about} Ctrl+C stops the server.")
        sys.stdout.flush()
        threading.Thread(target=_load_renderer, daemon=True).start()
        server.serve_forever()


def _load_renderer() -> None:
    """While the browser starts, so that the first picture does not wait for numba."""
    import numpy as np

    from volgrid import Grid, View, render

    render.frames(np.zeros((1, 1, 1), np.int16), View.of(Grid((1, 1, 1), np.eye(4))))
