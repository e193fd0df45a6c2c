"""What the store offers to the rest of volgrid."""

import msgspec
import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid import Boxes, Grid
from volgrid.errors import InputError
from volgrid.ingest import ingest
from volgrid.store import Finding, annotations
from volgrid.store.box_sets import Thresholds
from volgrid.store.check import check
from volgrid.store.fast_reads import Snapshot, StoredArray, coarse_copy, with_fourth_axis

GRID = Grid((6, 10, 12), np.eye(4))


@pytest.fixture
def store(tmp_path):
    store = volgrid.create(tmp_path / "store")
    store.write("a/1/T1", noise(), grid=GRID, kind="image")
    return store


def packed(value):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=type(value))


def test_a_packed_array_and_a_snapshot_read_the_voxels_of_their_time(store):
    array, snapshot = packed(StoredArray.of(store["a/1/T1"])), packed(Snapshot.of(store["a/1/T1"]))
    store.write("a/1/T1", noise(1))
    assert array.name != StoredArray.of(store["a/1/T1"]).name
    assert (array.shape, array.dtype) == (GRID.shape, "int16")
    np.testing.assert_array_equal(array.read_block(store, [range(2, 4), range(10), range(12)]), noise()[2:4])
    ((rows, chunks),) = array.read_chunks(store, np.zeros((1, 3), np.int64))
    assert rows.tolist() == [0]
    np.testing.assert_array_equal(chunks[0], noise()[*map(slice, array.chunks)])
    np.testing.assert_array_equal(snapshot.scan_in(store)[...], noise())


def test_a_coarse_copy_comes_with_its_grid(store):
    assert coarse_copy(store["a/1/T1"]) is None
    store.coarsen(2)
    array, grid = coarse_copy(store["a/1/T1"])
    assert array.shape == grid.shape == (3, 5, 6)


def test_a_fourth_axis_is_taken_otherwise_only_in_memory(store):
    scan = store.write("a/1/DCE", noise(shape=(2, 6, 10, 12)), grid=GRID, fourth_axis="time")
    assert with_fourth_axis(scan, "channel").fourth_axis == "channel" and store["a/1/DCE"].fourth_axis == "time"


def test_a_predicted_box_set_is_stored_read_and_removed(store):
    scan = store["a/1/T1"]
    boxes = Boxes([[1, 1, 2, 4, 4, 3]], score=[0.7])
    with pytest.raises(InputError, match="is a scan"):
        annotations.require_free_name(store, "a/1", "T1")
    made = annotations.predicted_box_set(scan.key, scan.grid, boxes, 0, Thresholds(0.6), {"run": "x"})
    annotations.put_box_set(scan, "net", made)
    read = annotations.box_set_of(store[scan.key], "net")
    assert (read.maker, read.slice_axis, read.threshold, read.meta) == ("prediction", 0, 0.6, {"run": "x"})
    np.testing.assert_array_equal(read.boxes.corners, boxes.corners)
    annotations.remove_box_set(scan, "net")
    assert not store[scan.key].box_sets


@pytest.mark.parametrize(("writer", "modality"), [("person", "CT"), ("file", None)])
def test_what_survives_an_overwrite(writer, modality, store, tmp_path):
    key = "b/1/x"
    ingest(write_nifti(tmp_path / "x.nii", noise()), store, key=key)
    store.write(key, noise(), modality="CT", meta={"site": "A"})
    store.annotate(key, [Finding("cyst")])
    store.annotate(key, Boxes([[1, 1, 2, 4, 4, 3]]), name="reader2")
    if writer == "person":
        store.write(key, noise(1))
    else:
        assert ingest(write_nifti(tmp_path / "x.nii", noise(1)), store, key=key, force=True).replaced == [key]
    scan = store[key]
    np.testing.assert_array_equal(scan[...], noise(1))
    assert (scan.meta["site"], scan.labels, list(scan.box_sets)) == ("A", ("cyst",), ["reader2"])
    assert (scan.maker, scan.modality) == (writer, modality)


def test_ingest_takes_a_store_which_then_lists_the_new_scans(store, tmp_path):
    assert list(store) == ["a/1/T1"]
    steps = []
    path = write_nifti(tmp_path / "x.nii")
    assert ingest(path, store, key="b/1/x", progress=lambda *step: steps.append(step)).added == ["b/1/x"]
    assert list(store) == ["a/1/T1", "b/1/x"] and steps == [(1, 1)]

    volgrid.open(store.url).write("c/1/x", noise(), grid=GRID, kind="image")  # which `store` has not listed
    ingest([], store, sequences={"T2": "x"}, progress=True)
    assert list(store) == ["a/1/T1", "b/1/T2", "c/1/T2"]


def test_check_takes_a_path_and_reports_its_progress(store):
    steps = []
    assert check(store.url, progress=lambda *step: steps.append(step)).scans == 1 and steps == [(1, 1)]
    assert check(store, progress=True).scans == 1
