"""Writes arrays with zarr-python, each under a fresh path. Nothing points to one until its scan is committed."""

import math
import os
from typing import Any

import google_crc32c
import zarr
from msgspec.structs import replace
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec
from zarr.storage import MemoryStore

from volgrid.store.records import Layout
from volgrid.store.shards import shard_regions
from volgrid.store.storage import Storage

CHUNK = (4, 64, 64)  # thin enough for one slice, narrow enough for a patch, large enough to compress
SHARD_VOXELS = 1 << 25


def write_array(storage: Storage, folder: str, voxels: NDArray[Any], axis_names: list[str]) -> Layout:
    """Shards are encoded in memory one at a time and handed to `storage`, which makes them durable."""
    chunks, shards = _partition(voxels.shape)
    layout = Layout(os.urandom(8).hex(), voxels.shape, voxels.dtype.name, chunks, shards, 0)
    blosc = BloscCodec(cname="lz4hc", clevel=5, shuffle="shuffle", typesize=voxels.itemsize)
    files: dict[str, Any] = {}
    array = zarr.create_array(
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
        config={"write_empty_chunks": True},  # so that an absent chunk always means damage
    )
    metadata = files.pop("zarr.json").to_bytes()
    try:
        for region in shard_regions(layout):
            index = tuple(slice(along.start, along.stop) for along in region)
            array[index] = voxels[index]
            name, content = files.popitem()
            storage.put(f"{folder}/{layout.path}/{name}", content.to_bytes())
        storage.put(f"{folder}/{layout.path}/zarr.json", metadata)
    except OSError:
        delete_array(storage, folder, layout.path)  # give the space back to a full disk
        raise
    return replace(layout, metadata_crc32c=google_crc32c.value(metadata))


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
