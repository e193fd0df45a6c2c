"""A slow store's records come from the catalog's packs. The records' own files are the peer."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import volgrid
from tests.lesion_cohort import lesion_store
from tests.store.slow import SlowFolder
from volgrid.store import catalog, changes, record_packs
from volgrid.store.check import check
from volgrid.store.listing import preloaded
from volgrid.store.storage.costs import S3


@pytest.fixture
def store(tmp_path):
    return lesion_store(tmp_path / "store", 4)


@pytest.fixture
def slow(store, monkeypatch):
    return SlowFolder(monkeypatch)


def records(store):
    sessions = [session for subject in store.subjects for session in store.sessions(subject)]
    return {scan.key: scan._record for session in sessions for scan in session.values()}


def packs(store):
    return list(Path(store.url, record_packs.FOLDER).iterdir())


def test_commands_ask_for_no_scans_own_record(store, slow, cli, monkeypatch, tmp_path):
    for command in (["ls"], ["ls", "--subjects", "p[12]"], ["describe"]):
        slow.clear()
        outcome = cli(command[0], store.url, *command[1:])
        assert outcome.status == 0 and not slow.scan_requests, command
        with monkeypatch.context() as patch:
            patch.setattr("volgrid.store.listing.PreloadedStorage.load", lambda *_: None)
            assert cli(command[0], store.url, *command[1:]) == outcome and slow.scan_requests


def test_scoring_asks_for_no_record_and_reads_each_mask_once_in_the_background(store, monkeypatch, tmp_path):
    for subject in store.subjects:
        mask = store[f"{subject}/1/mask"]
        store.write(f"{subject}/1/guess", np.roll(mask[...], 2, 2), like=mask, names=mask.names, maker="prediction")
    options = {"truth": "mask", "store": store, "suite": "masks"}
    want = volgrid.score("guess", tmp_path / "local", **options).summary["scores"]
    slow = SlowFolder(monkeypatch)
    assert volgrid.score("guess", tmp_path / "slow", **options).summary["scores"] == want
    assert not slow.scan_requests and len(slow.reads) == len(set(slow.reads)) == 2 * 8


def test_a_change_whose_writer_was_killed_is_seen(store, slow, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "confirm", lambda *_: None)
        store.annotate("p1/1/T1", [volgrid.store.Finding("cyst")])
        store.set_meta("p2", site="A")
        store.remove("p3/1/T2")
    store = volgrid.open(store.url)
    assert records(preloaded(store)) == records(store)
    assert preloaded(store)._storage.get("p2/zarr.json") == store._storage.get("p2/zarr.json")
    assert not check(store, repair=True, grace_hours=0).problems
    want = records(store)
    slow.clear()
    assert records(preloaded(store)) == want and not slow.scan_requests


def test_a_commit_that_outlasts_the_announcement_that_it_joined_is_packed(store, slow):
    first, second = (changes.changing(store._storage, ["p1/1/T1"]) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        store.set_meta("p1/1/T1", site="A")
        assert preloaded(store)["p1/1/T1"].meta == {"site": "A"}
    slow.clear()
    assert preloaded(store)["p1/1/T1"].meta == {"site": "A"} and not slow.scan_requests


def test_racing_writers_leave_the_latest_records(store, slow):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: store.set_meta(f"p{at % 2}/1/T1", **{f"f{at}": at}), range(24)))
    assert records(preloaded(store)) == records(store) and len(store["p0/1/T1"].meta) == 12


def test_what_is_removed_stays_in_no_pack(store):
    store.set_meta("p1", secret="Mustermann")
    store.set_meta("p2/1/T2", secret="Musterfrau")
    assert all(any(name in pack.read_bytes() for pack in packs(store)) for name in (b"Mustermann", b"Musterfrau"))
    store.set_meta("p1", secret=None)
    store.remove("p2/1/T2")
    assert not any(b"Muster" in pack.read_bytes() for pack in packs(store))


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.touch])
def test_lost_packs_cost_only_time_and_repair_makes_them(store, slow, harm):
    want = records(store)
    for pack in packs(store):
        harm(pack)
    assert records(preloaded(store)) == want and not check(store, repair=True).problems
    slow.clear()
    assert records(preloaded(store)) == want and not slow.scan_requests


def test_a_record_that_was_copied_in_by_hand_is_found_by_check(store, slow, tmp_path):
    other = volgrid.open(shutil.copytree(store.url, tmp_path / "other"))
    other.annotate("p1/1/T1", [volgrid.store.Finding("cyst")])
    shutil.copy(f"{other.url}/p1/1/T1/zarr.json", f"{store.url}/p1/1/T1")
    assert check(store).problems == ["p1/1/T1: the catalog has another record of it. Run this with --repair."]
    assert not check(store, subjects=["p1"], repair=True).problems and preloaded(store)["p1/1/T1"].labels == ("cyst",)


def test_a_large_record_is_read_from_its_own_file(store, slow):
    store.annotate("p1/1/T1", [volgrid.store.Finding(f"finding {number}") for number in range(5000)])
    slow.clear()
    assert len(preloaded(store)["p1/1/T1"].labels) == 5000 and slow.scan_requests == ["p1/1/T1/zarr.json"]


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_earlier_formats_are_preloaded_without_a_write(number, monkeypatch):
    store = volgrid.open(Path(__file__).with_name(f"format-{number}"))
    want = records(store)
    SlowFolder(monkeypatch)
    monkeypatch.setattr("volgrid.store.storage.local.LocalStorage.put", None)
    assert preloaded(store) is not store and records(preloaded(store)) == want


def test_a_preloaded_store_refuses_changes_and_travels_as_the_store_itself(store, slow):
    known = preloaded(store)
    with pytest.raises(RuntimeError, match="only for reading"):
        known.set_meta("p1", site="A")
    store.set_meta("p1", site="B")
    assert pickle.loads(pickle.dumps(known))["p1/1/T1"].meta == {"site": "B"}  # noqa: S301


def test_preloading_ends_when_a_writer_replaces_format_1s_catalog(tmp_path, monkeypatch):
    store = volgrid.open(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old"))
    want = records(store)
    SlowFolder(monkeypatch)
    read_first, tries = catalog._read_first, []

    def overtaken(*arguments):
        tries.append(arguments)
        assert len(tries) < 10
        if len(tries) == 1:
            catalog.prepare(store._storage)
        return read_first(*arguments)

    monkeypatch.setattr(catalog, "_read_first", overtaken)
    assert records(preloaded(store)) == want


def test_packing_many_pages_keeps_to_few_requests_at_once():
    """Each has a thread and a connection, of which a process may have about a thousand."""
    waiting, most = [], []

    class Distant:
        url, costs = "distant", S3

        def get(self, name):
            waiting.append(name)
            most.append(len(waiting))
            time.sleep(0.05)
            waiting.remove(name)

        def update(self, name, change):
            if name.startswith(record_packs.FOLDER):
                change(None)

    catalog.confirm(Distant(), "token", [f"p{number}/1/T1" for number in range(2000)])
    assert len(most) == 2000 and max(most) <= 2 * S3.at_once
