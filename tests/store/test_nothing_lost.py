"""Who may replace a scan, what a write keeps, and what a removal leaves."""

import copy
import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_series
from tests.store.test_workspace import GRID, LABELS, registered, store  # noqa: F401
from volgrid import InputError
from volgrid.ingest import ingest
from volgrid.store import commits
from volgrid.store.check import check
from volgrid.store.edits import removal
from volgrid.store.storage.local import LocalStorage

# ruff: noqa: F811 - the fixtures


def shards(store, name=""):
    return list(Path(store.url, name).rglob("c.*"))


def before_first(monkeypatch, owner, name, interruption, when=lambda *_: True):
    """Runs `interruption` just before the first call of a function for which `when` holds."""
    function, waiting = getattr(owner, name), [True]

    def interrupted(*arguments):
        if waiting and when(*arguments):
            waiting.clear()
            interruption()
        return function(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


def kill():
    raise KeyboardInterrupt


def test_a_write_changes_the_voxels_and_nothing_else(registered):
    store = registered
    store.write("a/2/m", LABELS, names={1: "liver"}, sentences={1: "The liver."}, meta={"reader": "B"})
    store.set_meta("a/2/x", reader="A")
    store.coarsen(2)
    for key, like in (("a/2/m", "a/2/m"), ("a/2/m", "a/2/x"), ("a/2/x", None), ("a/1/x", "a/1/x")):
        old = store[key]
        new = store.write(key, voxels := old[::-1], like=like)
        for name in ("kind", "names", "sentences", "mask_of", "meta", "registration", "format", "date", "findings"):
            assert getattr(new, name) == getattr(old, name), name
        assert new.maker == "person" and new._record.coarse and (new[...] == voxels).all()
    np.testing.assert_array_equal(store["a/2/x"].aligned[:5], noise()[::-1][1:])
    assert not check(store).problems


def test_only_a_prediction_is_replaced_by_one(store, monkeypatch):
    def predict(key="a/1/p", **options):
        return store.write(key, LABELS, like="a/1/T1", maker="prediction", **options)

    predict(names={1: "old"}, meta={"model": "first"}, sentences={1: "A sentence."})
    assert (predict().names, predict().meta.get("model"), store["a/1/T1"].findings) == ({}, None, [])
    before_first(monkeypatch, commits, "commit", lambda: store.write("a/1/p", LABELS * 0))
    for key in ("a/1/p", "a/1/mask"):
        with pytest.raises(InputError, match="by a person"):
            predict(key)
    assert not store["a/1/p"][...].any()
    scores = store.write("a/1/s", np.random.default_rng(0).random((2, *GRID.shape)), like="a/1/T1", maker="prediction")
    assert (scores.kind, scores.fourth_axis, scores.modality) == ("image", "channel", None)


def test_only_the_same_file_replaces_a_scan_unasked(tmp_path):
    first, other = (write_nifti(tmp_path / f"{site}/p1/T1.nii", noise(seed)) for seed, site in enumerate("AB"))
    ingest(tmp_path / "A", url := tmp_path / "store")
    assert "another source" in ingest(tmp_path / "B", url).failed[0]
    assert "another source" in ingest(other, url, key="p1/1/T1").failed[0]
    (store := volgrid.open(url)).write("p1/1/T1", noise(5))
    first.touch()
    assert ingest(tmp_path / "A", url).unchanged == ["p1/1/T1"]
    write_nifti(first, noise(6))
    assert "by a person" in ingest(tmp_path / "A", url).failed[0] and (store["p1/1/T1"][...] == noise(5)).all()
    assert "--force replaced it" in ingest(tmp_path / "B", url, force=True).notes[0]
    assert ingest((tmp_path / "B").rename(tmp_path / "C"), url).unchanged == ["p1/1/T1"]


def test_a_part_of_a_series_does_not_replace_the_whole(tmp_path):
    paths = write_series(tmp_path / "in", noise())
    ingest(paths[:4], tmp_path / "store")
    assert len(ingest(paths, tmp_path / "store").replaced) == 1
    assert "more slices" in ingest(paths[3:], tmp_path / "store").failed[0]


@pytest.mark.parametrize(
    ("voxels", "kind"),
    [
        *((LABELS.astype(dtype), "mask") for dtype in ("u1", "i8", "f4")),
        (noise() % 3, "mask"),
        (LABELS * 0, "mask"),
        (noise(), "image"),
        (LABELS / 3, "image"),
        (LABELS * np.int16(500), "image"),
    ],
)
def test_the_voxels_tell_the_kind_of_a_new_scan(store, voxels, kind):
    assert store.write("a/1/new", voxels, like="a/1/T1").kind == kind


def test_the_voxels_prevail_over_a_files_name(tmp_path):
    for name, voxels in {"T1_roi": noise(), "PET_roi": noise() / 9, "tumour": LABELS, "T1_roi_mask": LABELS}.items():
        write_nifti(tmp_path / f"in/p/{name}.nii", voxels)
    assert len(ingest(tmp_path / "in", tmp_path / "store").notes) == 3
    store = volgrid.open(tmp_path / "store")
    assert store.select(kind="mask") == ["p/1/T1_roi_mask", "p/1/tumour"] and store["p/1/T1_roi"].modality == "MR"
    assert store["p/1/T1_roi_mask"].mask_of == "p/1/T1_roi"
    ingest(tmp_path / "in/p/tumour.nii", store.url, key="p/1/tumour", kind="image")
    assert not ingest(tmp_path / "in", store.url).replaced and store["p/1/tumour"].kind == "image"


def test_the_real_cohort_is_linked_typed_and_quiet(shared_data, tmp_path):
    report = ingest([shared_data / "sarcoma/nifti" / name for name in ("STS_002", "STS_009")], tmp_path)
    store = volgrid.open(tmp_path)
    assert not report.notes and not check(store).warnings and len(store) == 8
    for key, scan in store.items():
        if key.endswith("mask"):
            assert scan.mask_of == key.replace("mask", "image")
        else:
            assert scan.modality == {"C": "CT", "M": "MR", "P": "PT"}[key.rpartition("/")[2][0]]
            assert scan.background == (-1000 if scan.modality == "CT" else 0)


def test_metadata_is_stored_or_the_attempt_is_an_error(store):
    with pytest.raises(TypeError, match="set_meta"):
        store["a/1/T1"].meta["y"] = 1
    for plain in (
        copy.copy(meta := store["a/1/T1"].meta),
        copy.deepcopy(meta),
        json.loads(json.dumps(meta)),
    ):
        assert type(plain) is dict and plain == meta
    assert store.set_meta({"a": {"fold": np.int64(0)}, "b/1": {"fold": 1, "code": None}}) == list(store)
    store.write("a/2/T1", noise(), grid=GRID)
    assert store.select(fold=0) == ["a/1/T1", "a/1/mask", "a/2/T1"] and "code" not in store["b/1/T1"].meta
    with pytest.raises(KeyError, match="no subject 'c'"):
        store.set_meta({"a": {"fold": 3}, "c": {"fold": 3}})
    assert not store.select(fold=3)


@pytest.mark.parametrize("change", ["remove", "rename"])
def test_no_earlier_voxels_stay_under_a_key_that_is_gone(store, change):
    store.write("b/1/T1", noise(3))
    store.remove("b", force=True) if change == "remove" else store.rename("b", "c")
    assert not shards(store, "b") and len(shards(store, "c")) == (change == "rename")


@pytest.mark.parametrize("at", ["a/1/mask/", "b/1/T1/zarr.json", "b/1/T1/.*/c.0"])
def test_an_interrupted_removal_finishes_when_it_is_run_again(store, monkeypatch, cli, at):
    before_first(monkeypatch, LocalStorage, "delete", kill, lambda _, name: re.match(at, name))
    with pytest.raises(KeyboardInterrupt):
        store.remove("a/1/mask", "b/1/T1")
    assert "its removal has not ended" in " ".join(check(store).warnings)
    assert cli("rm", store.url, "a/1/mask", "b/1/T1").status == 0
    assert len(shards(store)) == len(volgrid.open(store.url)) == 1 and not check(store).warnings
    assert cli("rm", store.url, "a/1/mask", "a/1/T1").status == 2


@pytest.mark.parametrize("moment", ["before the commit", "between its check and its swap"])
@pytest.mark.parametrize("change", ["write", "rename", "ingest"])
def test_a_sweep_during_a_change_destroys_nothing(store, tmp_path, monkeypatch, change, moment):
    key = "b/1/T2" if change == "rename" else "b/1/T1"

    def sweep():
        assert commits.sweep_scan(store._storage, key, 0)

    if moment == "before the commit":
        before_first(monkeypatch, commits, "commit", sweep)
    else:
        before_first(monkeypatch, LocalStorage, "put", sweep, lambda _, name, *parts: name == f"{key}/zarr.json")
    if change == "write":
        store.write(key, noise(2))
    elif change == "rename":
        store.rename("b/1/T1", key)
    else:
        assert not ingest(write_nifti(tmp_path / "x.nii", noise(2)), store.url, key=key, force=True).failed
    assert (store[key][...] == noise(2)).all() and not check(store).problems


def test_a_link_to_nothing_is_refused_and_found(store, cli):
    held = store["b/1/T1"]
    store.rename("b/1/T1", "b/1/T2")
    with pytest.raises(InputError, match="renamed or removed"):
        store.write("b/1/m", LABELS, like=held)
    assert not shards(store, "b/1/m")
    commits.swap(store._storage, "a/1/T1", type(held._record), lambda _: None)
    assert "it is drawn on a/1/T1, which is not in the store" in cli("check", store.url).out
    assert cli("check", store.url, "--repair").status == 0 and store["a/1/mask"].mask_of is None


def test_one_scan_is_not_renamed_twice_at_once(store, monkeypatch):
    def rival():
        with pytest.raises(InputError, match="being renamed to b/1/T2"):
            store.rename("b/1/T1", "b/1/T3")

    before_first(monkeypatch, removal, "relink", rival)
    store.rename("b/1/T1", "b/1/T2")
    assert store.select(subject="b") == ["b/1/T2"]


def test_a_rename_copies_no_voxels(store):
    (before,) = (path.stat().st_ino for path in shards(store, "b"))
    store.rename("b", "c")
    assert [path.stat().st_ino for path in shards(store, "c")] == [before]


def test_old_copies_expire_one_by_one_from_when_they_were_replaced(store):
    held = []
    for seed in range(6):  # a write every 10 hours
        held.append(store.write("b/1/T1", noise(seed)))
        for path in Path(store.url, "b/1/T1").rglob("*"):
            os.utime(path, (time.time(), path.stat().st_mtime - 10 * 3600))
    assert len(shards(store, "b")) == 4 and (held[2][...] == noise(2)).all()


def test_removing_a_scan_takes_what_an_interrupted_rename_had_copied(store, monkeypatch):
    before_first(monkeypatch, commits, "commit", kill)
    with pytest.raises(KeyboardInterrupt):
        store.rename("b/1/T1", "c/1/T1")
    assert shards(store, "c") and store.remove("b/1/T1") == [] and not shards(store, "c")


@pytest.mark.parametrize("at", ["c/1/mask/zarr.json", "c/zarr.json", "a/zarr.json"])
def test_an_interrupted_rename_of_a_subject_finishes_when_it_is_run_again(store, monkeypatch, at):
    store.write("a/1/mask", LABELS, sentences={1: "The liver."})
    before_first(monkeypatch, LocalStorage, "put", kill, lambda _, name, *parts: name == at)
    with pytest.raises(KeyboardInterrupt):
        store.rename("a", "c")
    assert not check(volgrid.open(store.url), repair=True, grace_hours=0).problems
    store.rename("a", "c")
    assert store["c/1/T1"].findings[0].place.key == "c/1/mask" and store["c/1/mask"].mask_of == "c/1/T1"
    assert not shards(store, "a") and len(shards(store, "c")) == 2 and not check(store).warnings
