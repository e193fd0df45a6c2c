"""Brings together the rows of each item from two tables in any order, in bounded memory."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

PARTITION_BYTES = 48 << 20
_FAN_OUT = 128
_DEEPEST = 3  # what is still too large by then is a single item's

Pair = tuple[pl.DataFrame, pl.DataFrame]


def partitions(
    left: Iterable[pl.DataFrame], right: Iterable[pl.DataFrame], scratch: Path, depth: int = 0
) -> Iterator[Pair]:
    """Pairs of frames that between them hold every row, with all the rows of an `item_id` in one pair, in order.

    Each side has at least one piece. Small tables come back whole. Large ones are dealt by hash into files under
    `scratch` and read back a few at a time, so time and disk are linear in their size.
    """
    streams, held, size = (iter(left), iter(right)), ([], []), 0  # type: ignore[var-annotated]
    for stream, pieces in zip(streams, held, strict=True):
        for piece in stream:
            pieces.append(piece)
            size += _size(piece)
            if size > PARTITION_BYTES and depth < _DEEPEST:
                break
    if size <= PARTITION_BYTES or depth == _DEEPEST:
        yield pl.concat(held[0]), pl.concat(held[1])
        return
    folder, sizes = Path(tempfile.mkdtemp(dir=scratch)), [0] * _FAN_OUT
    spills = [
        _Spill(folder / str(side), _drained(pieces, streams[side]), depth, sizes) for side, pieces in enumerate(held)
    ]
    for buckets in _groups(sizes):
        yield from partitions(spills[0].read(buckets), spills[1].read(buckets), scratch, depth + 1)
    shutil.rmtree(folder)


def _size(frame: pl.DataFrame) -> int:
    return int(frame.estimated_size()) + 16 * len(frame)


def _drained(pieces: list[pl.DataFrame], rest: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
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
    """Neighbouring buckets that fit one partition together."""
    group, total = list[int](), 0
    for bucket, size in enumerate(sizes):
        if group and total + size > 0.9 * PARTITION_BYTES:
            yield group
            group, total = [], 0
        group.append(bucket)
        total += size
    yield group


class _Spill:
    """One table on disk: a single file of Arrow blocks, and where each bucket's are."""

    def __init__(self, path: Path, frames: Iterable[pl.DataFrame], seed: int, sizes: list[int]) -> None:
        self._path, self._blocks = path, [list[tuple[int, int]]() for _ in sizes]
        with path.open("wb") as file:
            for frame in frames:
                self._empty = frame.clear()
                dealt = frame.with_columns(__bucket=pl.col("item_id").hash(seed) % len(sizes))
                for (bucket,), part in dealt.partition_by("__bucket", as_dict=True, include_key=False).items():
                    block = part.write_ipc_stream(None, compression="lz4").getbuffer()
                    self._blocks[bucket].append((file.tell(), file.write(block)))
                    sizes[bucket] += _size(part)

    def read(self, buckets: list[int]) -> Iterator[pl.DataFrame]:
        yield self._empty
        with self._path.open("rb") as file:
            for start, length in (block for bucket in buckets for block in self._blocks[bucket]):
                file.seek(start)
                yield pl.read_ipc_stream(file.read(length))
