"""Reads the sharded Zarr arrays that `writer.write_array` writes, on the calling thread.

A shard starts with an (offset, length) pair of uint64 for each chunk, in C order. The pairs, and each Blosc-compressed
chunk, end in a CRC-32C of their bytes. tests/store/test_reading.py holds this to zarr-python and tensorstore.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import cycle, groupby, product, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from blosc.blosc_extension import decompress_ptr  # its Python wrapper only checks the arguments' types
from blosc.blosc_extension import error as BloscError
from numpy.typing import NDArray

from volgrid.errors import DamageError
from volgrid.store.arrays.chunks import frame_of_slices
from volgrid.store.arrays.indexing import Positions
from volgrid.store.records import Layout
from volgrid.store.storage import RangeReader, Storage

_INTACT = 0x48674BC7  # the CRC-32C of any bytes followed by their own CRC-32C
_FRAMING = 20  # Blosc's header and the checksum; Blosc copies a chunk that it cannot shrink
_SIZES = struct.Struct("<4xI4xI").unpack_from
_MAX_OFFSET = 1 << 40
_CHUNKS_AT_ONCE = 8  # they stay in the processor's cache until they are copied


class _Cuts(NamedTuple):
    """Along one axis of one shard, for each chunk touched: its place in the index, what to take, the span from the
    first of that to the last, and where it goes."""

    entries: list[int]
    sources: list[Any]
    spans: list[range]
    targets: list[slice]


def read_block(storage: Storage, folder: str, layout: Layout, positions: list[Positions]) -> NDArray[Any]:
    """The outer product of ascending positions, one set for each axis."""
    block = np.empty([len(wanted) for wanted in positions], layout.dtype)
    per_shard = [shard // chunk for shard, chunk in zip(layout.shards, layout.chunks, strict=True)]
    listed = not all(isinstance(wanted, range) for wanted in positions)
    cuts_of = _cuts_by_shard if listed else _cuts_of_a_range
    axes = [
        cuts_of(wanted, layout.chunks[axis], per_shard[axis], math.prod(per_shard[axis + 1 :]))
        for axis, wanted in enumerate(positions)
    ]
    chunk_bytes = math.prod(layout.chunks) * block.itemsize
    for shard in product(*axes):
        *leading, last = cuts = [axis[at] for axis, at in zip(axes, shard, strict=True)]
        row = np.empty((len(last.entries), *layout.chunks), layout.dtype)  # chunks that differ only in the last axis
        copies = _row_copies(row, last, block)
        entries = list(map(sum, product(*(one.entries for one in cuts))))
        sources, targets = product(*(one.sources for one in leading)), product(*(one.targets for one in leading))
        slices = map(itemgetter(-3), product(*(one.spans for one in cuts)))
        with _opened(storage, folder, layout, shard) as file:
            rows = _fill(row, _chunks(file, math.prod(per_shard), entries, chunk_bytes), slices)
            for _, source, target in zip(rows, sources, targets, strict=True):
                for chunks, columns, place in copies:
                    place[target] = _outer(chunks, source)[..., columns] if listed else chunks[source]
    return block


def read_chunks(
    storage: Storage, folder: str, layout: Layout, places: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], NDArray[Any]]]:
    """The chunks at (n, axes) `places`, counted in chunks. Yields a few at a time: their rows, and their voxels.

    The voxels are overwritten by the next few.
    """
    per_shard = np.array(layout.shards) // layout.chunks
    shards, within = np.divmod(places, per_shard)
    entries = np.ravel_multi_index(tuple(within.T), per_shard)
    few = np.empty((_CHUNKS_AT_ONCE, *layout.chunks), layout.dtype)
    for shard in set(map(tuple, shards.tolist())):
        rows = np.flatnonzero((shards == shard).all(axis=1))
        with _opened(storage, folder, layout, shard) as file:
            stored = _chunks(file, int(per_shard.prod()), entries[rows].tolist(), few.strides[0])
            fillings = _fill(few, stored, repeat(range(layout.chunks[-3])))
            for first in range(0, len(rows), len(few)):
                next(fillings, None)  # the last may not be full
                done = rows[first : first + len(few)]
                yield done, few[: len(done)]


@contextmanager
def _opened(storage: Storage, folder: str, layout: Layout, shard: tuple[int, ...]) -> Iterator[RangeReader]:
    name = f"{folder}/{layout.path}/c.{'.'.join(map(str, shard))}"
    try:
        with storage.ranges(name) as file:
            yield file
    except DamageError as error:
        raise DamageError(f"{storage.url}/{name} is damaged: {error}. Run `volgrid check` on the store.") from None
    except BloscError:
        raise DamageError(f"{storage.url}/{name} is damaged: a chunk is not Blosc. Run `volgrid check`.") from None
    except FileNotFoundError:
        raise DamageError(
            f"{storage.url}/{name} is missing. If the scan was replaced since it was looked up, look it up again; "
            "otherwise run `volgrid check` on the store."
        ) from None


def shard_regions(layout: Layout) -> Iterator[list[range]]:
    """The positions that each shard holds."""
    axes = [
        [range(length)[start : start + step] for start in range(0, length, step)]
        for length, step in zip(layout.shape, layout.shards, strict=True)
    ]
    return map(list, product(*axes))


def _chunks(file: RangeReader, count: int, entries: list[int], chunk_bytes: int) -> Iterable[bytes]:
    (index,) = file.read([0], [16 * count + 4])
    if len(index) != 16 * count + 4 or google_crc32c.value(index) != _INTACT:
        raise DamageError("its index fails its checksum or is cut off")
    starts, lengths = np.frombuffer(index, "<i8", 2 * count).reshape(count, 2)[entries].T.tolist()
    if min(starts) < 0:
        raise DamageError("a chunk is absent from its index")
    if min(lengths) < _FRAMING or max(lengths) > chunk_bytes + _FRAMING or max(starts) >= _MAX_OFFSET:
        raise DamageError("its index gives a chunk an impossible place or length")
    return file.read(starts, lengths)


def _fill(row: NDArray[Any], stored: Iterable[bytes], spans: Iterable[range]) -> Iterator[None]:
    """Decompresses chunks into `row`, and yields each time that it is full. Outside a chunk's span of slices, `row` may
    hold anything."""
    first, chunk_bytes = row.ctypes.data, row.strides[0]
    depth, slice_bytes = row.shape[-3], row.strides[-3]
    addresses = range(first, first + row.nbytes, chunk_bytes)
    last = addresses[-1]
    for content, address, span in zip(stored, cycle(addresses), spans):
        if google_crc32c.value(content) != _INTACT or len(content) < _FRAMING:
            raise DamageError("a chunk fails its checksum or is cut off")
        # Blosc writes and reads as many bytes as these two fields of its header say.
        if _SIZES(content) != (chunk_bytes, len(content) - 4):
            raise DamageError("a chunk has the wrong size")
        if len(span) < depth and (frame := frame_of_slices(content, span, slice_bytes)):
            decompress_ptr(frame, address + span.start * slice_bytes)
        else:
            decompress_ptr(memoryview(content)[:-4], address)
        if address == last:
            yield


def _row_copies(row: NDArray[Any], cuts: _Cuts, block: NDArray[Any]) -> list[tuple[NDArray[Any], Any, NDArray[Any]]]:
    """Views of `row` and of `block` as (..., chunk, column), one pair for each run of chunks that are cut alike.

    Copying a run at once writes the block in long stretches. Listed columns cannot be a view, so they are given apart.
    """
    chunks, copies = row.transpose(*range(1, row.ndim - 1), 0, -1), []
    sliced = isinstance(cuts.sources[0], slice)
    for _, alike in groupby(range(len(row)), cuts.sources.__getitem__ if sliced else None):
        places = list(alike)
        first, last = places[0], places[-1]
        run, columns = chunks[..., first : last + 1, :], cuts.sources[first]
        place = block[..., cuts.targets[first].start : cuts.targets[last].stop]
        place = place.reshape(*block.shape[:-1], len(places), -1)
        copies.append((run[..., columns], slice(None), place) if sliced else (run, columns, place))
    return copies


def _cuts_by_shard(wanted: Positions, chunk_length: int, per_shard: int, stride: int) -> dict[int, _Cuts]:
    shards: dict[int, _Cuts] = {}
    done = 0
    while done < len(wanted):
        chunk, first = divmod(int(wanted[done]), chunk_length)
        source: Any
        if isinstance(wanted, range):
            count = min(len(range(first, chunk_length, wanted.step)), len(wanted) - done)
            source = slice(first, first + count * wanted.step, wanted.step)
        else:
            count = int(np.searchsorted(wanted, (chunk + 1) * chunk_length)) - done
            source = wanted[done : done + count] - chunk * chunk_length
        shard, within = divmod(chunk, per_shard)
        cuts = shards.get(shard) or shards.setdefault(shard, _Cuts([], [], [], []))
        cuts.entries.append(within * stride)
        cuts.sources.append(source)
        cuts.spans.append(range(first, int(wanted[done + count - 1]) % chunk_length + 1))
        cuts.targets.append(slice(done, done + count))
        done += count
    return shards


_cuts_of_a_range: Callable[..., dict[int, _Cuts]] = lru_cache(1024)(_cuts_by_shard)


def _outer(chunk: NDArray[Any], source: tuple[Any, ...]) -> NDArray[Any]:
    for axis, along in enumerate(source):
        chunk = chunk[(slice(None),) * axis + (along,)]
    return chunk
