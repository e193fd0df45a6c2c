"""Writing a run folder. An earlier run there stays whole until the new one is complete.

The new run is written to a hidden folder. Renaming that folder commits it, and its files are then moved into place.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.outputs import KeptFileError
from volgrid.runs.display import write_csv
from volgrid.runs.run import (
    BOXES,
    CHECKSUM,
    COMMITTED,
    FORMAT_VERSION,
    ITEMS,
    SUMMARY,
    Run,
    changed_files,
    describe_file,
    finish_commit,
    summary_checksum,
)
from volgrid.runs.streams import ParquetStream

_SCRATCH = ".scoring-"
_GROUP_ROWS = {ITEMS: 1 << 14, BOXES: 1 << 17}


class RunWriter:
    """Takes items in batches."""

    def __init__(self, out: Path, scratch: Path, force: bool) -> None:
        self.out, self.scratch, self.count, self._force = out, scratch, 0, force
        self._staged, self._streams = scratch / "run", dict[str, ParquetStream]()
        self._staged.mkdir()

    def add(self, items: pl.DataFrame, boxes: pl.DataFrame | None) -> None:
        """The `row` of a box is its item's within this batch."""
        self._append(ITEMS, items)
        if boxes is not None and len(boxes):
            self._append(BOXES, boxes.with_columns(pl.col("row") + self.count))
        self.count += len(items)

    def close_items(self) -> pl.LazyFrame:
        """Ends the Parquet file of each table."""
        for stream in self._streams.values():
            stream.finish()
        return pl.scan_parquet(self._staged / ITEMS, glob=False)

    def boxes(self) -> pl.LazyFrame | None:
        """After `close_items`."""
        return pl.scan_parquet(self._staged / BOXES, glob=False) if BOXES in self._streams else None

    def commit(self, summary: dict[str, Any], worksheets: dict[str, pl.DataFrame]) -> Run:
        """A worksheet that is there already may hold someone's work, so a new one goes beside it."""
        if not self._force:
            _require_unchanged(self.out)
        for name, sheet in worksheets.items():
            write_csv(sheet, fresh := self.scratch / name)
            numbered = (self.out / fresh.with_stem(f"{fresh.stem}-{number}").name for number in count(2))
            free = (
                path
                for path in chain([self.out / name], numbered)
                if not path.exists() or path.read_bytes() == fresh.read_bytes()
            )
            summary["notes"].append(f"{len(sheet):,} items wait for a person in {fresh.replace(next(free))}.")
        files = {name: describe_file(self._staged / name) for name in self._streams}
        written = json.loads(json.dumps({"format_version": FORMAT_VERSION, **summary, "files": files}, allow_nan=False))
        written[CHECKSUM] = summary_checksum(written)
        (self._staged / SUMMARY).write_text(json.dumps(written, indent=1) + "\n")
        self._staged.replace(self.out / COMMITTED)
        _settle(self.out)
        return Run(self.out, written)

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()

    def _append(self, name: str, frame: pl.DataFrame) -> None:
        if name not in self._streams:
            path = self._staged / name
            self._streams[name] = ParquetStream(path, frame.schema, _GROUP_ROWS[name], statistics=name == BOXES)
        self._streams[name].add(frame)


@contextmanager
def writing_run(out: Path, inputs: Sequence[Path], *, force: bool = False) -> Iterator[RunWriter]:
    """Other files in the folder, such as a person's verdicts, are left alone. `force` replaces a changed run."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and a run is a folder. Give another --out.")
    _settle(out)
    for name in (SUMMARY, ITEMS, BOXES):
        if (out / name).exists() and any(map((out / name).samefile, filter(Path.exists, inputs))):
            raise InputError(f"{out / name} would be overwritten, and is an input. Give another --out.")
    if not force:
        _require_unchanged(out)
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    for left in out.glob(f"{_SCRATCH}*"):
        with suppress(Timeout), FileLock(left / "lock", timeout=0):  # held by a `score` that is still running
            shutil.rmtree(left, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=out))
    try:
        with FileLock(scratch / "lock"), closing(RunWriter(out, scratch, force)) as writer:
            yield writer
    except pl.exceptions.ComputeError as error:
        if "os error" not in str(error):
            raise
        raise OSError(str(error)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if created:
            with suppress(OSError):
                out.rmdir()


def _settle(out: Path) -> None:
    finish_commit(out)
    with suppress(OSError):
        (out / COMMITTED).rmdir()


def _require_unchanged(out: Path) -> None:
    """A run has checksums of its own, so it needs no other record of what was written."""
    if changed_files(out):
        _settle(out)  # another `score` may have been moving its files into place
        for name in changed_files(out):
            raise KeptFileError(out / name, "score")


def describe_input(path: Path) -> dict[str, Any]:
    """The path, size and SHA-256 of a file, or of a folder's JSON files in name order."""
    digest, size = hashlib.sha256(), 0
    for part in visible_files(path, "*.json") if path.is_dir() else [path]:
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
                size += len(block)
    return {"path": os.fsdecode(path), "bytes": size, "sha256": digest.hexdigest()}
