"""Chunks from slow storage: requested early, many at once, and only once.

A shard's index is kept in memory. Its chunks are kept in the disk cache if there is one with room, and otherwise only
for as long as somebody holds their download.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial
from typing import Any

from cachetools import LRUCache

from volgrid.background import in_background, overlapped
from volgrid.errors import DamageError
from volgrid.store.arrays.shard_file import (
    ChunkPlace,
    Shard,
    ShardIndex,
    checked_chunk,
    chunk_places,
    chunks_in_file,
    joined_reads,
    read_index,
)
from volgrid.store.storage.costs import LOCAL_DISK
from volgrid.store.storage.disk_cache import DiskCache, disk_cache

_INDEX_BYTES = 128 << 20  # of a process. A large shard's index has 32 KiB
_BOOKKEEPING_BYTES = 4 << 10  # of a shard


class Download:
    """A shard's bytes from `start` to before `end`, which are on their way."""

    def __init__(self, shard: Shard, start: int, end: int) -> None:
        self.start = start
        self.end = end
        self.content = in_background(partial(_read, shard, start, end))

    def holds(self, place: ChunkPlace) -> bool:
        start, length = place
        return self.start <= start and start + length <= self.end


class _SlowShard:
    """Making one requests its index."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.index = in_background(partial(_read_index, shard))
        self.copying = threading.Lock()
        self._prefetches = weakref.WeakSet[Future[list[Download]]]()
        self._downloads = weakref.WeakSet[Download]()
        self._lock = threading.Lock()

    def prefetch(self, entries: list[int]) -> Future[list[Download]]:
        started = in_background(lambda: _bring(self, entries))
        with self._lock:
            self._prefetches.add(started)
        return started

    def await_prefetches(self) -> None:
        """Until their downloads have started. A reader that came first would split them into more requests."""
        with self._lock:
            waited_for = list(self._prefetches)
        wait(waited_for)

    def downloads(self, places: list[ChunkPlace]) -> list[Download]:
        """The one that holds each chunk. Those that nobody holds already are started."""
        with self._lock:
            known = [one for one in self._downloads if not _has_failed(one.content)]
            by_start: dict[int, Download] = {}
            for download in known:
                by_start.update((place[0], download) for place in places if download.holds(place))
            missing = [place for place in places if place[0] not in by_start]
            for start, end, chunks in joined_reads(missing, self.shard.storage.costs):
                download = Download(self.shard, start, end)
                self._downloads.add(download)
                by_start.update((place[0], download) for place in chunks)
        return [by_start[start] for start, _ in places]


class _SlowShards:
    """Those that one process has read lately, by their addresses."""

    def __init__(self) -> None:
        self._shards = LRUCache[str, _SlowShard](_INDEX_BYTES, lambda one: one.shard.index_bytes + _BOOKKEEPING_BYTES)
        self._lock = threading.Lock()

    def find(self, shard: Shard) -> _SlowShard:
        with self._lock:
            found = self._shards.get(shard.url)
            if found is None or _has_failed(found.index):
                found = self._shards[shard.url] = _SlowShard(shard)
            return found

    def forget(self, shard: Shard) -> None:
        with self._lock:
            self._shards.pop(shard.url, None)


@cache
def _slow_shards(process: int) -> _SlowShards:
    """A forked child starts anew, since its parent's downloads would never end in it."""
    return _SlowShards()


@cache
def _turns(process: int, at_once: int) -> threading.Semaphore:
    return threading.Semaphore(at_once)


@cache
def _turns_to_copy(process: int, at_once: int) -> threading.Semaphore:
    """A copy holds a file open while it waits, and a large batch would ask for more than a process may have."""
    return threading.Semaphore(at_once)


def is_cached(shard: Shard) -> bool:
    copies = disk_cache()
    return copies is not None and shard.real_url in copies


def prefetch(shard: Shard, entries: list[int]) -> object:
    """Starts to download those chunks. Reads find them for as long as the result is held, and report any fault."""
    if is_cached(shard):
        return None
    return _slow_shards(os.getpid()).find(shard).prefetch(entries)


def downloaded_chunks(shard: Shard, entries: list[int]) -> Iterator[memoryview]:
    """Checked. After a DamageError nothing of the shard is kept."""
    try:
        yield from _chunks(shard, entries)
    except DamageError:
        _slow_shards(os.getpid()).forget(shard)
        if copies := disk_cache():
            copies.discard(shard.real_url)
        raise


def _chunks(shard: Shard, entries: list[int]) -> Iterator[memoryview]:
    copies = disk_cache()
    copy = copies and copies.open(shard.real_url)
    if not copy:
        slow = _slow_shards(os.getpid()).find(shard)
        slow.await_prefetches()
        downloads = _bring(slow, entries)
        copy = None if downloads or not copies else copies.open(shard.real_url)
    if copy:
        with copy:
            yield from chunks_in_file(copy, shard, entries, LOCAL_DISK)
        return
    places = chunk_places(shard, slow.index.result(), entries)
    for (start, length), download in zip(places, downloads or slow.downloads(places), strict=True):
        first = start - download.start
        yield checked_chunk(memoryview(download.content.result())[first : first + length], shard)


def _bring(slow: _SlowShard, entries: list[int]) -> list[Download]:
    """Copies the whole shard to the disk cache, or else starts a download for each of those chunks."""
    index = slow.index.result()
    places = chunk_places(slow.shard, index, entries)
    copies = disk_cache()
    if copies:
        with slow.copying:  # so that a shard takes one turn, however many patches need it
            if slow.shard.real_url in copies or _copied(slow.shard, index, copies):
                return []
    return slow.downloads(places)


def _copied(shard: Shard, index: ShardIndex, copies: DiskCache) -> bool:
    size = min(int(index.sum(axis=1).max()), shard.most_bytes)
    _, step, at_once = shard.storage.costs
    pieces = overlapped(lambda start: _read(shard, start, min(start + step, size)), range(0, size, step), at_once)
    # If the storage is at fault and not the cache's disk, the read itself says so.
    with _turns_to_copy(os.getpid(), at_once), suppress(OSError):
        return copies.add(shard.real_url, size, pieces)
    return False


def _read_index(shard: Shard) -> ShardIndex:
    with _turns(os.getpid(), shard.storage.costs.at_once), shard.storage.ranges(shard.name) as file:
        return read_index(file, shard)


def _read(shard: Shard, start: int, end: int) -> bytes:
    with _turns(os.getpid(), shard.storage.costs.at_once), shard.storage.ranges(shard.name) as file:
        return file.read(start, end - start)


def _has_failed(future: Future[Any]) -> bool:
    return future.done() and future.exception() is not None
