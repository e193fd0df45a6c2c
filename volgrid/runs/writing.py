"""Writing a run folder. An earlier run there stays whole until the new one is complete."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from volgrid.errors import InputError
from volgrid.runs.display import write_csv
from volgrid.runs.run import BOXES, FORMAT_VERSION, ITEMS, SUMMARY, Run, describe_file

_REPEATING = ["status", "side", "cause", "label", "dataset", "level", "task", "qa_type", "key", "view"]


class RunWriter:
    """Takes items in batches. The first batch of each table fixes its columns."""

    def __init__(self, out: Path, scratch: Path, files: ExitStack) -> None:
        self.out, self.scratch, self.count = out, scratch, 0
        self._files, self._writers = files, dict[str, pq.ParquetWriter]()

    def add(self, items: pl.DataFrame, boxes: pl.DataFrame | None) -> None:
        """The `row` of a box is its item's within this batch."""
        self._append(ITEMS, items)
        if boxes is not None and len(boxes):
            self._append(BOXES, boxes.with_columns(pl.col("row") + self.count))
        self.count += len(items)

    def close_items(self) -> pl.LazyFrame:
        self._files.close()
        return pl.scan_parquet(self.scratch / ITEMS, glob=False)

    def commit(self, summary: dict[str, Any], worksheets: dict[str, pl.DataFrame]) -> Run:
        """A worksheet that is there already may hold someone's work, so a new one goes beside it."""
        for name, sheet in worksheets.items():
            write_csv(sheet, fresh := self.scratch / name)
            numbered = (self.out / fresh.with_stem(f"{fresh.stem}-{number}").name for number in count(2))
            free = (
                path
                for path in chain([self.out / name], numbered)
                if not path.exists() or path.read_bytes() == fresh.read_bytes()
            )
            summary["notes"].append(f"{len(sheet):,} items wait for a person in {fresh.replace(next(free))}.")
        files = {name: describe_file(self.scratch / name) for name in self._writers}
        text = json.dumps({"format_version": FORMAT_VERSION, **summary, "files": files}, indent=1, allow_nan=False)
        (self.scratch / SUMMARY).write_text(text + "\n")
        for name in (*files, SUMMARY):
            (self.scratch / name).replace(self.out / name)
        if BOXES not in files:
            (self.out / BOXES).unlink(missing_ok=True)
        return Run(self.out, json.loads(text))

    def _append(self, name: str, frame: pl.DataFrame) -> None:
        table = frame.to_arrow()
        if name not in self._writers:
            options = {"compression": "lz4", "use_dictionary": _REPEATING, "write_statistics": ["row"]}
            self._writers[name] = self._files.enter_context(
                pq.ParquetWriter(self.scratch / name, table.schema, **options)
            )
        self._writers[name].write_table(table)


@contextmanager
def writing_run(out: Path, inputs: Sequence[Path]) -> Iterator[RunWriter]:
    """Other files in the folder, such as a person's verdicts, are left alone."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and a run is a folder. Give another --out.")
    for name in (SUMMARY, ITEMS, BOXES):
        if (out / name).exists() and (any(map((out / name).samefile, inputs)) or not _holds_a_run(out)):
            raise InputError(f"{out / name} would be overwritten, and is an input or not a run's. Give another --out.")
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".scoring-", dir=out))
    try:
        with ExitStack() as files:
            yield RunWriter(out, scratch, files)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if created:
            with suppress(OSError):
                out.rmdir()


def _holds_a_run(out: Path) -> bool:
    return (out / SUMMARY).is_file() and b'"format_version"' in (out / SUMMARY).read_bytes()[:100]


def describe_input(path: Path) -> dict[str, Any]:
    """The path, size and SHA-256 of a file, or of a folder's JSON files in name order."""
    digest, size = hashlib.sha256(), 0
    for part in sorted(path.rglob("*.json")) if path.is_dir() else [path]:
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
                size += len(block)
    return {"path": os.fsdecode(path), "bytes": size, "sha256": digest.hexdigest()}
