"""One shard's file: its index, and its chunks in few reads.

It starts with an (offset, length) pair of uint64 for each chunk, in C order. The pairs, and each Blosc-compressed
chunk, end in a CRC-32C of their bytes.
"""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from volgrid.errors import DamageError
from volgrid.store.records import Layout
from volgrid.store.storage import RangeReader, Storage
from volgrid.store.storage.costs import ReadCosts

_INTACT = 0x48674BC7  # the CRC-32C of any bytes followed by their own CRC-32C
_FRAMING = 20  # Blosc's header and the checksum; Blosc copies a chunk that it cannot shrink
_SIZES = struct.Struct("<4xI4xI").unpack_from

ShardIndex = NDArray[np.int64]
"""A row of (offset, length) for each chunk. An *entry* is the number of a row."""

ChunkPlace = list[int]
"""One such row."""


class Shard(NamedTuple):
    """The file `name`, with room for `capacity` chunks that decompress to `chunk_bytes` each. It never changes."""

    storage: Storage
    name: str
    capacity: int
    chunk_bytes: int

    @classmethod
    def of(cls, storage: Storage, folder: str, layout: Layout, place: tuple[int, ...]) -> "Shard":
        chunk_voxels = math.prod(layout.chunks)
        name = f"{folder}/{layout.path}/{layout.shard_file(place)}"
        capacity = math.prod(layout.shards) // chunk_voxels
        return cls(storage, name, capacity, chunk_voxels * np.dtype(layout.dtype).itemsize)

    @property
    def url(self) -> str:
        return f"{self.storage.url}/{self.name}"

    @property
    def real_url(self) -> str:
        """What the disk cache knows it by."""
        return f"{self.storage.real_url}/{self.name}"

    @property
    def index_bytes(self) -> int:
        return 16 * self.capacity + 4

    @property
    def most_bytes(self) -> int:
        return self.index_bytes + self.capacity * (self.chunk_bytes + _FRAMING)


class JoinedRead(NamedTuple):
    """The bytes from `start` to before `end`, which hold the `chunks`."""

    start: int
    end: int
    chunks: list[ChunkPlace]


def read_index(file: RangeReader, shard: Shard) -> ShardIndex:
    content = file.read(0, shard.index_bytes)
    if len(content) != shard.index_bytes or google_crc32c.value(content) != _INTACT:
        raise DamageError("its index fails its checksum or is cut off")
    return np.frombuffer(content, "<i8", 2 * shard.capacity).reshape(shard.capacity, 2)


def chunk_places(shard: Shard, index: ShardIndex, entries: list[int]) -> list[ChunkPlace]:
    places: list[ChunkPlace] = index[entries].tolist()
    starts, lengths = zip(*places, strict=True)
    if min(starts) < 0:
        raise DamageError("a chunk is absent from its index")
    if min(lengths) < _FRAMING or max(lengths) > shard.chunk_bytes + _FRAMING or max(starts) >= shard.most_bytes:
        raise DamageError("its index gives a chunk an impossible place or length")
    return places


def joined_reads(places: list[ChunkPlace], costs: ReadCosts) -> Iterator[JoinedRead]:
    """The chunks stay in their order."""
    gap_bytes, read_bytes, _ = costs
    chunks: list[ChunkPlace] = []
    first = end = 0
    for place in places:
        start, length = place
        if chunks and not (end <= start <= end + gap_bytes and start + length - first <= read_bytes):
            yield JoinedRead(first, end, chunks)
            chunks = []
        if not chunks:
            first = start
        chunks.append(place)
        end = start + length
    if chunks:
        yield JoinedRead(first, end, chunks)


def chunks_in_file(file: RangeReader, shard: Shard, entries: list[int], costs: ReadCosts) -> Iterator[memoryview]:
    """Read one after another, and checked."""
    places = chunk_places(shard, read_index(file, shard), entries)
    for first, end, chunks in joined_reads(places, costs):
        content = memoryview(file.read(first, end - first))
        for start, length in chunks:
            yield checked_chunk(content[start - first : start - first + length], shard)


def checked_chunk(content: memoryview, shard: Shard) -> memoryview:
    """Its Blosc frame."""
    if google_crc32c.value(content) != _INTACT or len(content) < _FRAMING:
        raise DamageError("a chunk fails its checksum or is cut off")
    # Blosc writes and reads as many bytes as these two fields of its header say.
    if _SIZES(content) != (shard.chunk_bytes, len(content) - 4):
        raise DamageError("a chunk has the wrong size")
    return content[:-4]
