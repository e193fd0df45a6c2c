"""Writes sharded Zarr arrays, each under a fresh path. Nothing points to one until its scan is committed."""

import json
import math
import os
from itertools import chain, product
from typing import Any

import google_crc32c
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from volgrid.store.arrays.chunks import CODEC, LEVEL, compress
from volgrid.store.arrays.shard_file import Shard
from volgrid.store.records import Layout
from volgrid.store.storage import Storage
from volgrid_kernels.threads import run_blocks

CHUNK = (4, 64, 64)  # thin enough for one slice, narrow enough for a patch, large enough to compress
SHARD_VOXELS = 1 << 25
_THREAD_CHUNKS = 32


def write_array(storage: Storage, folder: str, voxels: NDArray[Any], axis_names: list[str]) -> Layout:
    """Shards are encoded in memory one at a time and handed to `storage`, which makes them durable."""
    chunks, shards = _partition(voxels.shape)
    layout = Layout(os.urandom(8).hex(), voxels.shape, voxels.dtype.name, chunks, shards, 0, "".join(axis_names))
    metadata = _metadata(layout, axis_names)
    try:
        for place in layout.shard_places():
            part = voxels[tuple(slice(at * side, (at + 1) * side) for at, side in zip(place, shards, strict=True))]
            storage.put(Shard.of(storage, folder, layout, place).name, *_shard(part, chunks, shards))
        storage.put(f"{folder}/{layout.path}/zarr.json", metadata)
    except OSError:
        delete_array(storage, folder, layout.path)  # give the space back to a full disk
        raise
    return replace(layout, metadata_crc32c=google_crc32c.value(metadata))


def _metadata(layout: Layout, axis_names: list[str]) -> bytes:
    """The array's zarr.json. Importing zarr to write it would take as long as storing a brain does."""

    def named(name: str, **configuration: Any) -> dict[str, Any]:
        return {"name": name, "configuration": configuration}

    dtype, numbers, checksum = np.dtype(layout.dtype), named("bytes", endian="little"), {"name": "crc32c"}
    blosc = named("blosc", typesize=dtype.itemsize, cname=CODEC, clevel=LEVEL, shuffle="shuffle", blocksize=0)
    sharding = {"codecs": [numbers, blosc, checksum], "index_codecs": [numbers, checksum], "index_location": "start"}
    described = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": layout.shape,
        "dimension_names": axis_names,
        "data_type": layout.dtype,
        "fill_value": [0, 0] if dtype.kind == "c" else 0,
        "chunk_grid": named("regular", chunk_shape=layout.shards),
        "chunk_key_encoding": named("default", separator="."),
        "codecs": [named("sharding_indexed", chunk_shape=layout.chunks, **sharding)],
    }
    return json.dumps(described, indent=2).encode()


def _shard(voxels: NDArray[Any], chunks: tuple[int, ...], shards: tuple[int, ...]) -> list[bytes]:
    """The index, then every chunk that has a voxel, so that an absent one means damage. Blosc releases the GIL."""
    counts = [-(-length // chunk) for length, chunk in zip(voxels.shape, chunks, strict=True)]

    def encoded(place: tuple[int, ...]) -> bytes:
        part = voxels[tuple(slice(at * length, (at + 1) * length) for at, length in zip(place, chunks, strict=True))]
        if part.shape != chunks:
            part = np.pad(part, [(0, missing) for missing in np.subtract(chunks, part.shape)])
        return _with_checksum(compress(part))

    places = list(product(*map(range, counts)))
    blocks = run_blocks(
        lambda start, stop: list(map(encoded, places[start:stop])), len(places), min_block=_THREAD_CHUNKS
    )
    stored = list(chain.from_iterable(blocks))
    index = np.full((*np.floor_divide(shards, chunks), 2), -1, "<i8")
    lengths = np.array(list(map(len, stored)))
    starts = index.nbytes + 4 + lengths.cumsum() - lengths
    index[tuple(map(slice, counts))] = np.column_stack([starts, lengths]).reshape(*counts, 2)
    return [_with_checksum(index.tobytes()), *stored]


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
