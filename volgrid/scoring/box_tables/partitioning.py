"""Brings together the rows of each item from two tables in any order, in bounded memory."""

import math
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
    left, right = iter(left), iter(right)
    limit = PARTITION_BYTES if depth < _DEEPEST else math.inf
    left_held, size = _take(left, 0, limit)
    right_held, size = _take(right, size, limit)
    if size <= limit:
        yield pl.concat(left_held), pl.concat(right_held)
        return
    with TemporaryFile(dir=scratch) as file:
        left_spill = _Spill(file, _joined(left_held, left), depth)
        right_spill = _Spill(file, _joined(right_held, right), depth)
        sizes = [one + other for one, other in zip(left_spill.sizes, right_spill.sizes, strict=True)]
        for buckets in _groups(sizes):
            yield from partitions(left_spill.read(buckets), right_spill.read(buckets), scratch, depth + 1)


def _take(pieces: Iterator[pl.DataFrame], size: int, limit: float) -> tuple[list[pl.DataFrame], int]:
    """One piece or more, until their bytes added to `size` pass the `limit`; and that sum."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        size += _size(piece)
        if size > limit:
            break
    return taken, size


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
        self._file = file
        self._blocks: list[list[tuple[int, int]]] = [[] for _ in range(_BUCKETS)]  # each block's start and length
        self.sizes = [0] * _BUCKETS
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
            start = self._file.tell()
            length = self._file.write(block)
            self._blocks[bucket].append((start, length))
            self.sizes[bucket] += _size(part)

    def read(self, buckets: list[int]) -> Iterator[pl.DataFrame]:
        yield self._empty
        for bucket in buckets:
            for start, length in self._blocks[bucket]:
                self._file.seek(start)
                yield pl.read_ipc_stream(self._file.read(length))
