"""Brings together the rows of each item from two tables in any order, in bounded memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import polars as pl

from volgrid.scoring.item_ids import id_key

PARTITION_BYTES = 48 << 20
_BUCKETS = 128
_DEEPEST = 3  # what is still too large by then is a single item's


def partitions(
    left: Iterable[pl.DataFrame], right: Iterable[pl.DataFrame], scratch: Path, depth: int = 0
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Pairs of frames that between them hold every row, with all the rows of an `item_id` in one pair, in order.

    Each side has at least one piece. Small tables come back whole. Large ones are dealt by a hash of the id into
    buckets in a file under `scratch`, and read back a few buckets at a time.
    """
    streams, held, size = (iter(left), iter(right)), (list[pl.DataFrame](), list[pl.DataFrame]()), 0
    for stream, pieces in zip(streams, held, strict=True):
        for piece in stream:
            pieces.append(piece)
            size += _size(piece)
            if size > PARTITION_BYTES and depth < _DEEPEST:
                break
    if size <= PARTITION_BYTES or depth == _DEEPEST:
        yield pl.concat(held[0]), pl.concat(held[1])
        return
    with TemporaryFile(dir=scratch) as file:
        first, second = (_Spill(file, _joined(*side), depth) for side in zip(held, streams, strict=True))
        for buckets in _groups([one + other for one, other in zip(first.sizes, second.sizes, strict=True)]):
            yield from partitions(first.read(buckets), second.read(buckets), scratch, depth + 1)


def _size(frame: pl.DataFrame) -> int:
    return int(frame.estimated_size()) + 16 * len(frame)


def _joined(pieces: list[pl.DataFrame], rest: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The pieces, let go of one by one and joined into frames large enough to be worth dealing."""
    waiting, size = [], 0
    for piece in chain((pieces.pop(0) for _ in range(len(pieces))), rest):
        waiting.append(piece)
        size += _size(piece)
        if size > PARTITION_BYTES:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)


def _groups(sizes: list[int]) -> Iterator[list[int]]:
    """Neighbouring buckets, in groups well under the limit, whose arrays stay in the processor's cache for longer."""
    group, total = list[int](), 0
    for bucket, size in enumerate(sizes):
        if total and size and total + size > PARTITION_BYTES / 4:
            yield group
            group, total = [], 0
        group.append(bucket)
        total += size
    yield group


class _Spill:
    """One table as Arrow blocks at the end of a file, and where each bucket's are."""

    def __init__(self, file: IO[bytes], frames: Iterable[pl.DataFrame], seed: int) -> None:
        self._file, self._blocks, self.sizes = file, [list[tuple[int, int]]() for _ in range(_BUCKETS)], [0] * _BUCKETS
        with ThreadPoolExecutor(1) as writer:  # a frame is written while the next is read
            written = writer.submit(lambda: None)
            for frame in frames:
                self._empty = frame.clear()
                written.result()
                written = writer.submit(self._write, frame, seed)
            written.result()

    def _write(self, frame: pl.DataFrame, seed: int) -> None:
        dealt = frame.with_columns(__bucket=id_key(pl.col("item_id")).hash(seed) % _BUCKETS)
        for (bucket,), part in dealt.partition_by("__bucket", as_dict=True, include_key=False).items():
            block = part.write_ipc_stream(None, compression="lz4").getbuffer()
            self._blocks[bucket].append((self._file.tell(), self._file.write(block)))
            self.sizes[bucket] += _size(part)

    def read(self, buckets: list[int]) -> Iterator[pl.DataFrame]:
        yield self._empty
        for start, length in (block for bucket in buckets for block in self._blocks[bucket]):
            self._file.seek(start)
            yield pl.read_ipc_stream(self._file.read(length))
