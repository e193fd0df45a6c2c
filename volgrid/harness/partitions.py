"""Brings together the rows of each item from two tables in any order, in bounded memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from volgrid.harness.ids import id_key

PARTITION_BYTES = 48 << 20


def partitions(
    left: Iterable[pl.DataFrame], right: Iterable[pl.DataFrame], scratch: Path
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Pairs of frames that between them hold every row, with all the rows of an `item_id` in one pair, by `line`.

    Each side has at least one piece. Small tables come back whole. polars splits large ones by a hash of the id, into
    files under `scratch`.
    """
    sides: tuple[list[pl.LazyFrame], ...] = [], []
    size = 0
    for side, pieces in enumerate((left, right)):
        for at, piece in enumerate(pieces):
            size += int(piece.estimated_size()) + 16 * len(piece)
            if size > PARTITION_BYTES:
                piece.write_parquet(path := scratch / f"piece-{side}-{at}.parquet", compression="lz4")
            sides[side].append(pl.scan_parquet(path, glob=False) if size > PARTITION_BYTES else piece.lazy())
    tables, count = [pl.concat(pieces) for pieces in sides], size // PARTITION_BYTES + 1
    if size <= PARTITION_BYTES:
        yield tables[0].collect(), tables[1].collect()
        return
    key = {"part": id_key(pl.col("item_id")).hash() % count}
    for side, table in enumerate(tables):
        target = pl.PartitionBy(scratch / f"side-{side}", key=key, include_key=False)
        table.sink_parquet(target, compression="lz4", row_group_size=1 << 14, mkdir=True)
    for part in range(count):
        first, second = (_read(scratch / f"side-{side}/part={part}", table) for side, table in enumerate(tables))
        yield first, second


def _read(folder: Path, table: pl.LazyFrame) -> pl.DataFrame:
    files = sorted(folder.glob("*.parquet"))
    if not files:
        return pl.DataFrame(schema=table.collect_schema())
    return pl.read_parquet(files, glob=False).sort("line")  # not every version of polars writes them in order
