"""Reads the sharded Zarr arrays that `writer.write_array` writes, and decompresses on the calling thread.

tests/store/test_reading.py holds this to zarr-python and tensorstore.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import cycle, groupby, product, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from blosc.blosc_extension import decompress_ptr  # its Python wrapper only checks the arguments' types
from blosc.blosc_extension import error as BloscError
from numpy.typing import NDArray

from volgrid.errors import DamageError
from volgrid.store.arrays import downloads
from volgrid.store.arrays.chunks import frame_of_slices
from volgrid.store.arrays.indexing import Positions
from volgrid.store.arrays.shard_file import Shard, chunks_in_file
from volgrid.store.records import Layout
from volgrid.store.storage import Storage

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
    shards = []
    for at in product(*axes):
        cuts = [axis[number] for axis, number in zip(axes, at, strict=True)]
        entries = list(map(sum, product(*(one.entries for one in cuts))))
        shards.append((Shard.of(storage, folder, layout, at), entries, cuts))
    held = _prefetched((shard, entries) for shard, entries, _ in shards[1:])
    for shard, entries, cuts in shards:
        *leading, last = cuts
        row = np.empty((len(last.entries), *layout.chunks), layout.dtype)  # chunks that differ only in the last axis
        copies = _row_copies(row, last, block)
        sources, targets = product(*(one.sources for one in leading)), product(*(one.targets for one in leading))
        slices = map(itemgetter(-3), product(*(one.spans for one in cuts)))
        with _naming_damage(shard):
            rows = _fill(row, _chunks(shard, entries), slices)
            for _, source, target in zip(rows, sources, targets, strict=True):
                for chunks, columns, place in copies:
                    place[target] = _outer(chunks, source)[..., columns] if listed else chunks[source]
    del held
    return block


def read_chunks(
    storage: Storage, folder: str, layout: Layout, places: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], NDArray[Any]]]:
    """The chunks at (n, axes) `places`, counted in chunks. Yields a few at a time: their rows, and their voxels.

    The voxels are overwritten by the next few.
    """
    shards = list(_by_shard(storage, folder, layout, places))
    held = _prefetched((shard, entries) for shard, entries, _ in shards[1:])
    few = np.empty((_CHUNKS_AT_ONCE, *layout.chunks), layout.dtype)
    for shard, entries, rows in shards:
        with _naming_damage(shard):
            fillings = _fill(few, _chunks(shard, entries), repeat(range(layout.chunks[-3])))
            for first in range(0, len(rows), len(few)):
                next(fillings, None)  # the last may not be full
                done = rows[first : first + len(few)]
                yield done, few[: len(done)]
    del held


def prefetch_chunks(storage: Storage, folder: str, layout: Layout, places: NDArray[np.int64]) -> object:
    """Starts to download the chunks at `places` from slow storage. Reads find them while the result is held."""
    return _prefetched((shard, entries) for shard, entries, _ in _by_shard(storage, folder, layout, places))


def is_at_hand(storage: Storage, folder: str, layout: Layout) -> bool:
    """Whether the whole array is on a local disk, so that no read waits."""
    if not storage.costs.is_slow:
        return True
    return all(downloads.is_cached(Shard.of(storage, folder, layout, at)) for at in layout.shard_places())


def verify_shard(storage: Storage, folder: str, layout: Layout, place: tuple[int, ...]) -> None:
    """Decompresses each of its chunks, from the storage itself and never from a cache. Raises DamageError."""
    shard = Shard.of(storage, folder, layout, place)
    per_shard = np.array(layout.shards) // layout.chunks
    chunks = -(-np.array(layout.shape) // layout.chunks)
    filled = np.minimum(per_shard, chunks - per_shard * place)
    entries = np.arange(shard.capacity).reshape(per_shard)[*map(slice, filled)].ravel().tolist()
    voxels = np.empty(layout.chunks, layout.dtype)
    with _naming_damage(shard):
        for frame in _stored_chunks(shard, entries):
            decompress_ptr(frame, voxels.ctypes.data)


def _by_shard(
    storage: Storage, folder: str, layout: Layout, places: NDArray[np.int64]
) -> Iterator[tuple[Shard, list[int], NDArray[np.int64]]]:
    """Each shard that has some of those chunks, their entries in its index, and their rows in `places`."""
    per_shard = np.array(layout.shards) // layout.chunks
    shards, within = np.divmod(places, per_shard)
    entries = np.ravel_multi_index(tuple(within.T), per_shard)
    for at in sorted(set(map(tuple, shards.tolist()))):
        rows = np.flatnonzero((shards == at).all(axis=1))
        yield Shard.of(storage, folder, layout, at), entries[rows].tolist(), rows


def _prefetched(shards: Iterable[tuple[Shard, list[int]]]) -> list[object]:
    return [downloads.prefetch(shard, entries) for shard, entries in shards if shard.storage.costs.is_slow]


def _chunks(shard: Shard, entries: list[int]) -> Iterator[memoryview]:
    """Their Blosc frames. If a download or a cached copy fails a check, the storage itself has the last word."""
    done = 0
    if shard.storage.costs.is_slow:
        with suppress(DamageError):
            for frame in downloads.downloaded_chunks(shard, entries):
                yield frame
                done += 1
            return
    yield from _stored_chunks(shard, entries[done:])


def _stored_chunks(shard: Shard, entries: list[int]) -> Iterator[memoryview]:
    with shard.storage.ranges(shard.name) as file:
        yield from chunks_in_file(file, shard, entries, shard.storage.costs)


@contextmanager
def _naming_damage(shard: Shard) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        raise DamageError(f"{shard.url} is damaged: {error}. Run `volgrid check` on the store.") from None
    except BloscError:
        raise DamageError(f"{shard.url} is damaged: a chunk is not Blosc. Run `volgrid check`.") from None
    except FileNotFoundError:
        raise DamageError(
            f"{shard.url} is missing. If the scan was replaced since it was looked up, look it up again; "
            "otherwise run `volgrid check` on the store."
        ) from None


def _fill(row: NDArray[Any], frames: Iterable[memoryview], spans: Iterable[range]) -> Iterator[None]:
    """Decompresses chunks into `row`, and yields each time that it is full. Outside a chunk's span of slices, `row` may
    hold anything."""
    first, chunk_bytes = row.ctypes.data, row.strides[0]
    depth, slice_bytes = row.shape[-3], row.strides[-3]
    addresses = range(first, first + row.nbytes, chunk_bytes)
    last = addresses[-1]
    for frame, address, span in zip(frames, cycle(addresses), spans):
        if len(span) < depth and (part := frame_of_slices(frame, span, slice_bytes)):
            decompress_ptr(part, address + span.start * slice_bytes)
        else:
            decompress_ptr(frame, address)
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
