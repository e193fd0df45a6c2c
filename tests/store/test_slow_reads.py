"""Voxels from slow storage, with and without the disk cache. NumPy's own indexing is the peer."""

import multiprocessing
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from tests.ingest.files import noise
from tests.store.slow import SlowFolder
from volgrid import DamageError, InputError
from volgrid.background import overlapped
from volgrid.store.arrays import writer
from volgrid.store.arrays.shard_file import joined_reads
from volgrid.store.check import check
from volgrid.store.fast_reads import prefetch_voxels
from volgrid.store.storage import costs, disk_cache

SHAPE = (24, 130, 140)
VOXELS = noise(shape=SHAPE)
GRID = volgrid.Grid.unoriented(SHAPE)
KB = 4096


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Its scan has three shards."""
    monkeypatch.setattr(writer, "SHARD_VOXELS", 18 * 4 * 64 * 64)
    made = volgrid.create(tmp_path / "store")
    made.write("a/1/x", VOXELS, grid=GRID, kind="image")
    return made


@pytest.fixture
def slow(store, monkeypatch):
    return SlowFolder(monkeypatch)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VOLGRID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / f"volgrid-{os.getuid()}"


def copies(folder):
    return sorted(folder.glob("*.copy"))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 40)).map(list)), st.integers(0, 50), st.integers(1, 200))
def test_joined_reads_hold_their_chunks_in_order_and_within_the_costs(places, gap, most):
    for given_places in (places, sorted(places)):
        reads = list(joined_reads(given_places, costs.ReadCosts(gap, most, 1)))
        assert [chunk for read in reads for chunk in read.chunks] == given_places
        for start, end, chunks in reads:
            assert all(start <= first and first + length <= end for first, length in chunks)
            assert len(chunks) == 1 or end - start <= most
            assert end - start - sum(length for _, length in chunks) <= gap * (len(chunks) - 1)


def test_neighbouring_chunks_share_a_read():
    reads = joined_reads([[0, 10], [10, 10], [25, 5], [90, 5]], costs.ReadCosts(5, 100, 1))
    assert [read[:2] for read in reads] == [(0, 30), (90, 95)]


@pytest.mark.parametrize("cached", [False, True])
def test_any_index_gives_numpys_result(store, slow, cached, request):
    if cached:
        request.getfixturevalue("cache")
    scan, rng = store["a/1/x"], np.random.default_rng(0)
    for _ in range(40):
        index = tuple(slice(*sorted(rng.integers(0, side + 1, 2)), rng.choice([1, 1, 3, 70])) for side in SHAPE)
        np.testing.assert_array_equal(scan[index], VOXELS[index])
    np.testing.assert_array_equal(scan[[23, 0, 9], :, 5], VOXELS[[23, 0, 9], :, 5])
    assert len([read for read in slow.reads if read[1:] == (0, 16 * 18 + 4)]) == 3  # each index once


def test_prefetched_voxels_are_fetched_once_and_kept_only_while_held(store, slow):
    scan = store["a/1/x"]
    held = prefetch_voxels(scan)
    started = [weakref.ref(download) for future in held for download in future.result()]
    np.testing.assert_array_equal(np.stack([scan[at] for at in range(len(scan))]), VOXELS)
    assert sum(length for *_, length in slow.reads) == sum(path.stat().st_size for path in Path(scan.url).glob("c.*"))
    del held
    deadline = time.monotonic() + 60
    while any(download() for download in started):  # the thread that started them may not have ended yet
        assert time.monotonic() < deadline
        time.sleep(0.01)
    slow.clear()
    scan[0]
    assert slow.reads


def test_a_failed_download_is_not_remembered(store, slow):
    scan = store["a/1/x"]
    shard = Path(scan.url) / "c.0.0.0"
    shard.rename(shard.with_name("away"))
    held = prefetch_voxels(scan)
    with pytest.raises(DamageError, match="is missing"):
        scan[0]
    shard.with_name("away").rename(shard)
    np.testing.assert_array_equal(scan[0], VOXELS[0])
    del held


def test_a_filled_cache_serves_another_process_and_is_never_stale(store, slow, cache):
    store["a/1/x"][...]
    slow.forget()
    np.testing.assert_array_equal(store["a/1/x"][...], VOXELS)
    assert not slow.reads and len(copies(cache)) == 3
    store.write("a/1/x", VOXELS + 1)
    np.testing.assert_array_equal(store["a/1/x"][...], VOXELS + 1)


def test_a_removed_scan_leaves_no_copy_of_any_of_its_versions(store, slow, cache, cli, tmp_path):
    store.write("b/1/x", VOXELS, grid=GRID, kind="image")
    store["b/1/x"][...]
    others = copies(cache)
    store["a/1/x"][...]
    store.write("a/1/x", VOXELS + 1)
    (link := tmp_path / "link").symlink_to(store.url)
    volgrid.open(link)["a/1/x"][...]
    assert len(copies(cache)) == 9
    assert cli("rm", store.url, "a", "--force").status == 0
    assert copies(cache) == others


@pytest.mark.parametrize("command", [("rm", "a/1/x"), ("mv", "a/1/x", "b/1/x")])
def test_a_wrong_cache_setting_stops_a_change_before_it_begins(store, cache, cli, command, monkeypatch):
    monkeypatch.setenv("VOLGRID_CACHE_SIZE", "lots")
    done = cli(command[0], store.url, *command[1:])
    assert done.status == 2 and "VOLGRID_CACHE_SIZE" in done.err
    monkeypatch.delenv("VOLGRID_CACHE_SIZE")
    assert list(store) == ["a/1/x"] and cli("check", store.url).status == 0


@pytest.mark.parametrize("harm", [flip_a_byte, lambda path: path.write_bytes(b""), Path.unlink])
def test_a_damaged_copy_is_replaced(store, slow, cache, harm):
    scan = store["a/1/x"]
    scan[...]
    whole = [path.read_bytes() for path in copies(cache)]
    for path in copies(cache):
        harm(path)
    for _ in range(2):
        np.testing.assert_array_equal(scan[...], VOXELS)
    assert [path.read_bytes() for path in copies(cache)] == whole


def test_check_reads_the_store_and_not_the_cache_and_a_restored_file_is_seen(store, slow, cache):
    scan = store["a/1/x"]
    shard = Path(scan.url) / "c.0.0.0"
    whole = shard.read_bytes()
    scan[...]
    flip_a_byte(shard)
    assert "fails its checksum" in check(store).problems[0]
    for path in copies(cache):
        path.unlink()
    with pytest.raises(DamageError, match=r"c\.0\.0\.0 is damaged"):
        scan[...]
    shard.write_bytes(whole)
    np.testing.assert_array_equal(scan[...], VOXELS)


def test_a_cache_that_is_too_small_keeps_to_its_size_and_to_its_first_copies(store, slow, cache, monkeypatch):
    scan = store["a/1/x"]
    size = int(1.5 * (Path(scan.url) / "c.0.0.0").stat().st_size)
    monkeypatch.setenv("VOLGRID_CACHE_SIZE", str(size))
    scan[0]
    first = copies(cache)
    for _ in range(2):
        np.testing.assert_array_equal(scan[...], VOXELS)
    assert copies(cache) == first and len(first) == 1 and not list(cache.glob("*.partial"))


def test_idle_copies_make_room_the_longest_idle_first(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "RECOUNT_S", 0)
    cache = disk_cache.DiskCache(tmp_path / "c", 4 * KB)
    assert [cache.add(name, KB, [bytes(KB)]) for name in "abcde"] == [True] * 4 + [False]
    for hours, name in enumerate("abc", 2):
        os.utime(cache._path(name), (0, time.time() - 3600 * hours))
    with cache.open("c"):  # which makes it the latest
        assert cache.add("e", KB, [bytes(KB)])
    assert [name for name in "abcde" if name in cache] == ["c", "d", "e"]
    assert not disk_cache.DiskCache(tmp_path / "c", 2 * KB).add("f", KB, [bytes(KB)])
    assert len(copies(tmp_path / "c")) == 2  # a lowered size holds at once


def fill_in_turn(folder, seed):
    cache, written = disk_cache.DiskCache(folder, 20 * KB), []
    for number in np.random.default_rng(seed).permutation(40).tolist():
        pieces = (written.append(number) or bytes([number]) * KB for _ in range(1))
        cache.add(str(number), KB, pieces)
    return written


def test_processes_share_the_size_and_copy_each_file_once(tmp_path):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        written = sum(pool.starmap(fill_in_turn, [(tmp_path / "c", seed) for seed in range(4)]), [])  # noqa: RUF017
    assert len(written) == len(set(written)) == 20
    assert sorted(path.read_bytes() for path in copies(tmp_path / "c")) == [bytes([n]) * KB for n in sorted(written)]


class PausedCopy:
    """Has its room and its file, and writes its 4 KB once `go` is set."""

    def __init__(self, pool, cache, name):
        self.go, self._begun = threading.Event(), threading.Event()
        self.added = pool.submit(cache.add, name, KB, self._pieces())
        assert self._begun.wait(60)

    def _pieces(self):
        self._begun.set()
        assert self.go.wait(60)
        yield b"x" * KB


def test_a_copy_that_ends_during_a_count_is_counted(tmp_path, monkeypatch):
    cache, glob = disk_cache.DiskCache(tmp_path / "c", KB), Path.glob

    def end_the_copy_after_a_listing(folder, pattern):
        listed = list(glob(folder, pattern))
        first.go.set()
        wait([first.added], 0.3)  # long enough for it to end, unless it waits for the count
        return listed

    with ThreadPoolExecutor() as pool, monkeypatch.context() as patch:
        first = PausedCopy(pool, cache, "a")
        patch.setattr(Path, "glob", end_the_copy_after_a_listing)
        assert not cache.add("b", KB, [bytes(KB)])
        assert first.go.is_set() and first.added.result()
    assert [path.read_bytes() for path in copies(tmp_path / "c")] == [b"x" * KB]


def test_an_evicted_copier_leaves_the_next_ones_file_alone(tmp_path):
    cache = disk_cache.DiskCache(tmp_path / "c", 4 * KB)
    with ThreadPoolExecutor() as pool:
        stalled = PausedCopy(pool, cache, "a")
        next((tmp_path / "c").glob("*.partial")).unlink()
        second = PausedCopy(pool, cache, "a")
        stalled.go.set()
        wait([stalled.added])
        was_there_early = "a" in cache
        second.go.set()
    assert not was_there_early and not stalled.added.result() and second.added.result()
    assert [path.read_bytes() for path in copies(tmp_path / "c")] == [b"x" * KB]


def killed_while_copying(folder):
    def pieces():
        yield b"x" * 5 * KB
        os.kill(os.getpid(), signal.SIGKILL)

    disk_cache.DiskCache(folder, 10 * KB).add("a", 8 * KB, pieces())


def test_a_killed_copier_leaves_no_copy_and_holds_no_room(tmp_path):
    child = multiprocessing.get_context("fork").Process(target=killed_while_copying, args=(tmp_path / "c",))
    child.start()
    child.join(30)
    cache = disk_cache.DiskCache(tmp_path / "c", 10 * KB)
    assert child.exitcode == -signal.SIGKILL and cache.open("a") is None
    assert cache.add("a", 8 * KB, [b"y" * 8 * KB])
    assert [path.read_bytes() for path in copies(tmp_path / "c")] == [b"y" * 8 * KB]


def test_the_cache_is_private(store, slow, cache):
    store["a/1/x"][0]
    assert cache.stat().st_mode & 0o777 == 0o700 and copies(cache)[0].stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("fault", ["open to others", "a link", "a file", "size"])
def test_an_unusable_cache_is_refused(store, slow, cache, fault, monkeypatch, tmp_path):
    cache.parent.mkdir()
    if fault == "open to others":
        cache.mkdir()
        cache.chmod(0o755)
    elif fault == "a link":
        (tmp_path / "elsewhere").mkdir(0o700)
        cache.symlink_to(tmp_path / "elsewhere")
    elif fault == "a file":
        cache.touch()
    else:
        monkeypatch.setenv("VOLGRID_CACHE_SIZE", "plenty")
    with pytest.raises(InputError, match="VOLGRID_CACHE_"):
        store["a/1/x"][0]


def test_a_forked_child_does_not_wait_for_its_parents_downloads(store, slow):
    scan = store["a/1/x"]
    held = prefetch_voxels(scan)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(np.asarray, [scan]).get(30), VOXELS)
    del held


def test_a_folder_is_slow_by_its_innermost_mount():
    mounts = "a / ext4 rw 0 0\nb /my\\040scans nfs4 rw 0 0\nc /my\\040scans/tmp tmpfs rw 0 0\n"
    kinds = [costs.file_system_of(Path(path), mounts) for path in ("/my", "/my scans/x", "/my scans/tmp/x")]
    assert kinds == ["ext4", "nfs4", "tmpfs"]


def test_overlapped_keeps_the_order_and_the_limit_and_raises_in_turn():
    running, most = set(), []

    def work(number):
        running.add(number)
        most.append(len(running))
        time.sleep(0.001 * (number % 3))
        running.discard(number)
        return 20 // (20 - number)

    results = overlapped(work, range(30), 3)
    assert [next(results) for _ in range(20)] == [20 // (20 - number) for number in range(20)] and max(most) <= 3
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_large_batch_fills_the_cache_with_few_files_open(store, slow, cache, monkeypatch):
    """Each copy under way, and each wait for one, holds a file open. A process may have about a thousand."""
    voxels = np.arange(512, dtype=np.float32).reshape(8, 8, 8)
    grid = volgrid.Grid.unoriented(voxels.shape)
    scans = [store.write(f"b/{number}/x", voxels + number, grid=grid, kind="image") for number in range(12)]
    add, adding, seen = disk_cache.DiskCache.add, [], []

    def slow_add(copies, url, *arguments):
        adding.append(url)
        seen.append(list(adding))
        time.sleep(0.05)
        try:
            return add(copies, url, *arguments)
        finally:
            adding.remove(url)

    monkeypatch.setattr(disk_cache.DiskCache, "add", slow_add)
    held = [prefetch_voxels(scan) for scan in scans for _ in range(3)]
    for number, scan in enumerate(scans):
        np.testing.assert_array_equal(scan[...], voxels + number)
    del held
    assert 1 < max(map(len, seen)) <= store._storage.costs.at_once
    assert all(len(urls) == len(set(urls)) for urls in seen)
