"""Brings together the rows of each item from two tables in any order, in bounded memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from volgrid.harness.ids import id_key

PARTITION_BYTES = 48 << 20
_BUCKETS = 1 << 16
_ROW_GROUPS = 64  # in each spilled file, so that a partition reads little more than its own rows


def partitions(
    left: Iterable[pl.DataFrame], right: Iterable[pl.DataFrame], scratch: Path
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Pairs of frames that between them hold every row, with all the rows of an `item_id` in one pair, in order.

    Each side has at least one piece. Small tables come back whole. Large ones are written under `scratch`, sorted by
    a hash of the id, and polars reads them back a range of hashes at a time.
    """
    held: list[list[pl.DataFrame]] = [[], []]
    files: list[list[Path]] = [[], []]

    def spill() -> None:
        for side, pieces in enumerate(held):
            if pieces:
                bucket = (id_key(pl.col("item_id")).hash() % _BUCKETS).alias("__bucket")
                frame = pl.concat(pieces).with_columns(bucket).sort("__bucket", maintain_order=True)
                files[side].append(scratch / f"spill-{side}-{len(files[side])}.parquet")
                frame.write_parquet(files[side][-1], compression="lz4", row_group_size=len(frame) // _ROW_GROUPS + 1)
                pieces.clear()

    total = spilled = 0
    for side, stream in enumerate((left, right)):
        for piece in stream:
            held[side].append(piece)
            total += int(piece.estimated_size()) + 16 * len(piece)
            if total - spilled > 2 * PARTITION_BYTES:
                spill()
                spilled = total
    if total <= PARTITION_BYTES:
        yield pl.concat(held[0]), pl.concat(held[1])
        return
    spill()
    tables, step = [pl.scan_parquet(paths, glob=False) for paths in files], _BUCKETS * PARTITION_BYTES // total + 1
    for low in range(0, _BUCKETS, step):
        within = pl.col("__bucket").is_between(low, low + step, closed="left")
        first, second = (table.filter(within).drop("__bucket").collect() for table in tables)
        yield first, second
