"""`format-1` is a store that the first release wrote from synthetic voxels. Every later release must read it."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pytest

import volgrid
from tests.ingest.files import write_nifti
from volgrid.ingest import ingest
from volgrid.store import layout
from volgrid.store.check import check

FIXTURE = Path(__file__).with_name("format-1")
RAMP = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)


def test_format_1_is_read():
    store = volgrid.open(FIXTURE)
    assert list(store) == ["a/1/CT", "a/1/mask", "a/2/CT"] and not check(store).problems
    first, later = store["a/1/CT"], store["a/2/CT"]
    np.testing.assert_array_equal(first[...], RAMP * 2 - 1000)
    assert first.grid.to_mm([1, 2, 4]).tolist() == [12, 22, 33]
    assert (first.date, first.modality, first.stats.max) == (datetime.date(2020, 1, 2), "CT", -582)
    assert (first.boxes.corners.tolist(), first.boxes.label.tolist()) == ([[1, 2, 3, 4, 5, 4]], ["cyst"])
    assert store["a/1/mask"].components.corners.tolist() == [[1, 2, 3, 4, 5, 4]]
    assert later.registration.method == "given"
    np.testing.assert_array_equal(later.aligned[:4], RAMP[1:])


def test_format_1_is_added_to(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "store")
    ingest(write_nifti(tmp_path / "x.nii"), tmp_path / "store", key="b/1/x")
    checkup = check(volgrid.open(tmp_path / "store"))
    assert (checkup.scans, checkup.problems) == (4, [])


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_format_1_is_unchanged_by_reading_and_migrated_by_writing(tmp_path, monkeypatch):
    store = volgrid.create(shutil.copytree(FIXTURE, tmp_path / "store"))
    assert store.select(kind="mask") == ["a/1/mask"] and (store["a/1/mask"].meta, store["a/1/mask"].names) == ({}, {})
    assert files(tmp_path / "store") == files(FIXTURE)
    store.write("b/1/x", RAMP, like="a/1/CT", meta={"site": "A"})
    assert files(tmp_path / "store/a") == files(FIXTURE / "a") and not list(tmp_path.rglob("*.stored"))
    assert store.select(site=None, modality="CT") == ["a/1/CT", "a/2/CT"]
    store.rename("a/1/CT", "a/1/plain")
    assert store["a/1/mask"].mask_of == "a/1/plain" and len(store["a/1/plain"].boxes) == 1
    assert len(store) == 4 and not check(store).problems
    monkeypatch.setattr(layout, "FORMAT", 1)
    with pytest.raises(volgrid.InputError, match="store format 2"):
        volgrid.open(store.url)
