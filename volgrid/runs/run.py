"""Reading a run folder."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import polars as pl

from volgrid import page_makers
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.formats import records
from volgrid.metrics.scores import Score

FORMAT_VERSION = 1
SUMMARY, ITEMS, BOXES = "summary.json", "items.parquet", "boxes.parquet"
COMMITTED, CHECKSUM = ".committed", "summary_crc32c"
_REMEDY = "Run `volgrid score` again, with --force."
_KEYS = ("format_version", "suite", "protocol", "model", "items", "scores", "breakdowns", "statuses", "files")


@dataclass(frozen=True, repr=False)
class Run:
    """A scored set of answers. `summary` is the content of summary.json."""

    path: Path
    summary: dict[str, Any]

    @property
    def items(self) -> pl.DataFrame:
        """One row per item: `item_id`, `status` and a column per score, null where the score does not apply."""
        return self.read(ITEMS)

    @property
    def boxes(self) -> pl.DataFrame | None:
        """One row per reference or predicted box, with its `item_id`, `iou` and `cause`; None if there are none."""
        if BOXES not in self.summary["files"]:
            return None
        boxes = self.read(BOXES)
        return boxes.insert_column(0, self.read(ITEMS, ["item_id"]).to_series().gather(boxes["row"]))

    def scan(self, name: str = ITEMS) -> pl.LazyFrame:
        return pl.scan_parquet(self.path / name, glob=False)

    def read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet(self.path / name, columns=columns, glob=False)

    def _repr_html_(self) -> str:
        return page_makers.make("run", self)

    def __repr__(self) -> str:
        about = self.summary
        return f"Run({about['model']!r}, {about['suite']}, {about['protocol']}, {about['items']:,} items)"


def labels_of(*summaries: Mapping[str, Any]) -> dict[str, Score]:
    """How each score of these runs is shown. A run that does not say has its scores shown by their names."""
    named = {name: Score.named(name) for summary in summaries for name in summary["scores"]}
    return named | {name: Score(**one) for summary in summaries for name, one in summary.get("labels", {}).items()}


def open_run(path: Run | Path | str) -> Run:
    """The run in a folder that `volgrid score` wrote."""
    if isinstance(path, Run):
        return path
    path = Path(path)
    finish_commit(path)
    if not (path / SUMMARY).is_file():
        raise InputError(f"{path} is not a run: it has no {SUMMARY}. Give the --out folder of `volgrid score`.")
    try:
        summary = records.loads(records.read_bytes(path / SUMMARY), dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path / SUMMARY} is damaged ({error}). {_REMEDY}") from error
    if isinstance(version := summary.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has run format {version}, and this volgrid reads {FORMAT_VERSION}. Upgrade volgrid. "
            f"If no later volgrid wrote it, its {SUMMARY} is damaged."
        )
    if _fails_checksum(summary):
        raise InputError(f"{path / SUMMARY} is damaged or was edited. {_REMEDY}")
    if missing := [key for key in _KEYS if key not in summary]:
        raise InputError(f"{path / SUMMARY} has no {missing[0]!r}, so it is not a run's. {_REMEDY}")
    for name in (ITEMS, BOXES) if BOXES in summary["files"] else (ITEMS,):
        if not (path / name).is_file() or describe_file(path / name) != summary["files"].get(name):
            raise InputError(f"{path / name} is missing, damaged or from another run. {_REMEDY}")
    return Run(path, summary)


def open_runs(paths: Sequence[Path], failures: Failures) -> list[Run]:
    """Those that can be opened, which must be one or more."""
    runs = []
    for path in paths:
        with failures.case(str(path)):
            runs.append(open_run(path))
    if not runs:
        failures.raise_first()
    return runs


def changed_files(path: Path) -> list[str]:
    """The names of a run's files that are there, and that are not as its summary says that they were written."""
    present = [name for name in (SUMMARY, ITEMS, BOXES) if (path / name).exists()]
    try:
        summary = records.loads((path / SUMMARY).read_bytes(), dict[str, Any])
    except (FileNotFoundError, ValueError, RecursionError):
        return present
    if _fails_checksum(summary) or not isinstance(summary.get("files"), dict) or "format_version" not in summary:
        return present
    tables = [name for name in present if name != SUMMARY]
    return [name for name in tables if describe_file(path / name) != summary["files"].get(name)]


def _fails_checksum(summary: Mapping[str, Any]) -> bool:
    """Runs of the first release have neither key, and one flipped bit cannot take both away."""
    return (CHECKSUM in summary or "labels" in summary) and summary.get(CHECKSUM) != summary_checksum(summary)


def finish_commit(path: Path) -> None:
    """Moves a committed run's files into place. Any process may do it, and do it again after a kill."""
    staged = path / COMMITTED
    with suppress(FileNotFoundError, NotADirectoryError):  # there is nothing to finish, or another process has
        if BOXES not in json.loads((staged / SUMMARY).read_bytes())["files"]:
            (path / BOXES).unlink(missing_ok=True)
        for name in (ITEMS, BOXES, SUMMARY):
            with suppress(FileNotFoundError):
                (staged / name).replace(path / name)


def summary_checksum(summary: Mapping[str, Any]) -> int:
    """Of the content, however it is laid out."""
    return google_crc32c.value(json.dumps({key: summary[key] for key in summary if key != CHECKSUM}).encode())


def describe_file(path: Path) -> dict[str, int]:
    checksum = google_crc32c.Checksum()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return {"bytes": path.stat().st_size, "crc32c": int.from_bytes(checksum.digest())}
