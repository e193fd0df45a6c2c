"""A Parquet file that is written while its batches are still being made."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

import polars as pl
from polars.io.plugins import register_io_source

_WAITING_BATCHES = 2  # which bounds memory


class ParquetStream:
    """polars takes the batches from a queue, on a thread of its own. Every stream must be closed."""

    def __init__(self, path: Path, schema: pl.Schema, group_rows: int, *, statistics: bool) -> None:
        self._batches, self._thread = SimpleQueue[pl.DataFrame | None](), ThreadPoolExecutor(1)
        source = register_io_source(lambda *_: self._taken(), schema=schema, validate_schema=True)
        self._written = self._thread.submit(
            source.sink_parquet, path, compression="lz4", statistics=statistics, row_group_size=group_rows
        )

    def add(self, batch: pl.DataFrame) -> None:
        while self._batches.qsize() >= _WAITING_BATCHES and not self._written.done():
            wait([self._written], timeout=0.005)
        if self._written.done():
            self._written.result()
        self._batches.put(batch)

    def finish(self) -> None:
        """The file is whole when this returns."""
        self.close()
        self._written.result()

    def close(self) -> None:
        """Ends the thread, whether or not the writing failed."""
        self._batches.put(None)
        self._thread.shutdown()

    def _taken(self) -> Iterator[pl.DataFrame]:
        while (batch := self._batches.get()) is not None:
            yield batch
