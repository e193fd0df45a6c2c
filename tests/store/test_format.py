"""`format-1` is a store that the first release wrote from synthetic voxels. Every later release must read it."""

import datetime
import shutil
from pathlib import Path

import numpy as np

import volgrid
from tests.ingest.files import write_nifti
from volgrid.ingest import ingest
from volgrid.store.checking import check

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
