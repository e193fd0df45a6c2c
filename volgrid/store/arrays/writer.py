"""Writes sharded Zarr arrays, each under a fresh path. Nothing points to one until its scan is committed."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import google_crc32c
import numpy as np
import zarr
from msgspec.structs import replace
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec
from zarr.storage import MemoryStore

from volgrid.store.arrays.chunks import CODEC, LEVEL, compress
from volgrid.store.arrays.shards import shard_regions
from volgrid.store.records import Layout
from volgrid.store.storage import Storage

CHUNK = (4, 64, 64)  # thin enough for one slice, narrow enough for a patch, large enough to compress
SHARD_VOXELS = 1 << 25


def write_array(storage: Storage, folder: str, voxels: NDArray[Any], axis_names: list[str]) -> Layout:
    """Shards are encoded in memory one at a time and handed to `storage`, which makes them durable."""
    chunks, shards = _partition(voxels.shape)
    layout = Layout(os.urandom(8).hex(), voxels.shape, voxels.dtype.name, chunks, shards, 0)
    blosc = BloscCodec(cname=CODEC, clevel=LEVEL, shuffle="shuffle", typesize=voxels.itemsize)
    files: dict[str, Any] = {}
    zarr.create_array(
        MemoryStore(files),
        shape=voxels.shape,
        dtype=layout.dtype,
        chunks=shards,
        serializer=ShardingCodec(
            chunk_shape=chunks, codecs=[BytesCodec(), blosc, Crc32cCodec()], index_location="start"
        ),
        compressors=None,
        fill_value=0,
        dimension_names=axis_names,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    metadata = files.pop("zarr.json").to_bytes()
    try:
        for region in shard_regions(layout):
            place = ".".join(str(along.start // length) for along, length in zip(region, shards, strict=True))
            part = voxels[tuple(slice(along.start, along.stop) for along in region)]
            storage.put(f"{folder}/{layout.path}/c.{place}", _shard(part, chunks, shards))
        storage.put(f"{folder}/{layout.path}/zarr.json", metadata)
    except OSError:
        delete_array(storage, folder, layout.path)  # give the space back to a full disk
        raise
    return replace(layout, metadata_crc32c=google_crc32c.value(metadata))


def _shard(voxels: NDArray[Any], chunks: tuple[int, ...], shards: tuple[int, ...]) -> bytes:
    """Every chunk that has a voxel is written, so that an absent one means damage. Blosc releases the GIL."""
    counts = [-(-length // chunk) for length, chunk in zip(voxels.shape, chunks, strict=True)]

    def encoded(place: tuple[int, ...]) -> bytes:
        part = voxels[tuple(slice(at * length, (at + 1) * length) for at, length in zip(place, chunks, strict=True))]
        if part.shape != chunks:
            part = np.pad(part, [(0, missing) for missing in np.subtract(chunks, part.shape)])
        return _with_checksum(compress(part))

    def layer(leading: tuple[int, ...]) -> list[bytes]:
        return [encoded((*leading, *place)) for place in np.ndindex(*counts[-2:])]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        stored = list(chain.from_iterable(pool.map(layer, np.ndindex(*counts[:-2]))))
    index = np.full((*np.floor_divide(shards, chunks), 2), -1, "<i8")
    lengths = np.array(list(map(len, stored)))
    starts = index.nbytes + 4 + lengths.cumsum() - lengths
    index[tuple(map(slice, counts))] = np.column_stack([starts, lengths]).reshape(*counts, 2)
    return b"".join([_with_checksum(index.tobytes()), *stored])


def _with_checksum(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(4, "little")


def delete_array(storage: Storage, folder: str, path: str) -> None:
    for name in storage.files(f"{folder}/{path}"):
        storage.delete(f"{folder}/{path}/{name}")


def _partition(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Chunk and shard shapes. Shards fill from the last axis, so most scans are one file."""
    chunks = tuple(map(min, shape, (1, *CHUNK)[-len(shape) :]))
    room, counts = SHARD_VOXELS // math.prod(chunks), []
    for length, chunk in zip(shape[::-1], chunks[::-1], strict=True):
        counts.append(min(-(-length // chunk), room))
        room //= counts[-1]
    return chunks, tuple(chunk * count for chunk, count in zip(chunks, counts[::-1], strict=True))
