import csv
import shutil

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import Boxes, InputError
from volgrid.ingest import ingest
from volgrid.store.check import check

KEY = "a/1/x"
FOUND = Boxes([[1, 2, 0, 5, 6, 1], [1, 2, 1, 6, 6, 2], [8, 7, 4, 11, 9, 5]], label="cyst", score=[0.9, 0.8, 0.2])


@pytest.fixture
def store(tmp_path):
    reference = write_table(tmp_path / "truth.csv", "key,slice,x1,y1,x2,y2,label", f"{KEY},1,1,2,6,6,cyst")
    source = write_nifti(tmp_path / "x.nii", affine=np.diag([2.0, 3, 4, 1]))
    ingest(source, tmp_path / "store", key=KEY, annotations=reference)
    opened = volgrid.open(tmp_path / "store")
    opened.annotate(KEY, FOUND, name="net", maker="prediction")
    return opened


def assert_whole(store, key=KEY, name="net"):
    boxes = store[key].box_sets[name]
    assert boxes.corners.tolist() == FOUND.corners.tolist() and boxes.score.tolist() == [0.9, 0.8, 0.2]
    assert boxes.item.tolist() == [0, 0, 1] and set(boxes.label) == {"cyst"}
    assert not check(store).problems


def test_a_set_lies_beside_the_findings(store, cli):
    assert_whole(store)
    assert store[KEY].boxes.corners.tolist() == [[1, 2, 1, 6, 6, 2]]
    assert len(store[KEY].box_sets.counted("net")) == 2 and "net" in cli("ls", store.url).out
    with pytest.raises(InputError, match="would replace its findings"):
        store.annotate(KEY, FOUND)


def test_a_table_with_confidences_never_joins_the_reference(store, tmp_path):
    table = write_table(tmp_path / "yolo.csv", "key,slice,x1,y1,x2,y2,score", f"{KEY},2,1,1,3,3,0.4")
    ingest([], store.url, annotations=table)
    ingest([], store.url, annotations=tmp_path / "truth.csv", box_set="reader2")
    scan = store[KEY]
    assert list(scan.box_sets) == ["net", "reader2", "yolo"] and len(scan.boxes) == 1
    assert scan.box_sets["yolo"].corners.tolist() == [[1, 1, 2, 3, 3, 3]] and scan.box_sets["reader2"].score is None


@pytest.mark.parametrize("boxes", [Boxes([]), FOUND.replace(score=None), FOUND.replace(score=1.0)])
def test_a_sets_own_table_never_replaces_the_reference(store, cli, tmp_path, boxes):
    store.annotate(KEY, boxes, name="net")
    cli("export", store.url, "*:net", tmp_path / "back.csv")
    ingest([], store.url, annotations=tmp_path / "back.csv")
    assert (len(store[KEY].boxes), len(store[KEY].box_sets["back"])) == (1, len(boxes))


def test_scores_that_are_neither_confidences_nor_grades_are_refused(store, tmp_path):
    table = write_table(tmp_path / "yolo.csv", "key,slice,x1,y1,x2,y2,score", f"{KEY},2,1,1,3,3,85")
    with pytest.raises(InputError, match="from 0 to 1"):
        ingest([], store.url, annotations=table)
    assert store[KEY].boxes.corners.tolist() == [[1, 2, 1, 6, 6, 2]]


def test_boxes_on_the_slices_of_another_axis_are_linked(store):
    store.annotate(KEY, Boxes([[3, 1, 1, 4, 6, 5], [4, 1, 1, 5, 6, 4]]), name="sagittal")
    summary = store[KEY].box_sets.summary("sagittal")
    assert (summary.on_slices, summary.lesions) == (True, 1)


def test_check_names_a_scan_that_took_a_sets_name(store):
    store.write("a/1/net", noise(), like=KEY, kind="image")
    assert "name of a scan" in check(store).problems[0]


def test_a_set_survives_what_a_scan_survives(store, tmp_path):
    ingest(tmp_path / "x.nii", store.url, key=KEY, force=True)
    assert_whole(store)
    ingest(write_nifti(tmp_path / "x.nii", noise(5), np.diag([2.0, 3, 4, 1])), store.url, key=KEY)
    assert_whole(store)
    store.write(KEY, noise(6), like=KEY, kind="image")
    store.annotate(KEY, [])
    store.set_meta(KEY, site="A")
    assert_whole(store)
    store.rename("a", "b")
    shutil.rmtree(tmp_path / "store/_volgrid/catalog")
    assert_whole(volgrid.open(shutil.copytree(store.url, tmp_path / "copy")), "b/1/x")


def test_a_set_is_not_laid_on_another_grid_and_is_not_lost(store, tmp_path):
    ingest(write_nifti(tmp_path / "other.nii", noise(1, (4, 4, 4))), store.url, key=KEY, force=True)
    with pytest.raises(InputError, match="another grid"):
        store[KEY].box_sets["net"]
    checkup = check(store)
    assert any("net" in line for line in (*checkup.problems, *checkup.warnings))
    ingest(tmp_path / "x.nii", store.url, key=KEY, force=True)
    assert_whole(store)


def test_a_persons_set_is_never_replaced_by_a_prediction_or_a_file(store, tmp_path):
    store.annotate(KEY, FOUND, name="net")
    with pytest.raises(InputError, match="made by a person"):
        store.annotate(KEY, FOUND[:1], name="net", maker="prediction")
    with pytest.raises(InputError, match="made by a person"):
        ingest([], store.url, annotations=tmp_path / "truth.csv", box_set="net")
    assert_whole(store)


def test_sets_are_renamed_and_removed(store, cli):
    store.annotate(KEY, FOUND[:1], name="other")
    assert "exists already" in cli("mv", store.url, "*:net", "other").err
    assert "is a scan" in cli("mv", store.url, "*:net", "x").err
    assert cli("mv", store.url, "*:net", "fcos").status == 0
    assert_whole(store, name="fcos")
    assert cli("rm", store.url, f"{KEY}:fcos").status == 0
    assert list(store[KEY].box_sets) == ["other"] and len(store[KEY].boxes) == 1


def test_an_exported_table_has_millimetres_and_comes_back_whole(store, cli, tmp_path):
    assert cli("export", store.url, "*:net", tmp_path / "out.csv").status == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    # Its voxels are columns 1 to 4, rows 2 to 5 and slice 0, and NIfTI's affine places their centres.
    assert [float(first[name]) for name in ("x_mm", "y_mm", "z_mm")] == [2 * 2.5, 3 * 3.5, 0]
    assert [float(first[name]) for name in ("width_mm", "height_mm", "depth_mm")] == [8, 12, 4]
    ingest([], store.url, annotations=tmp_path / "out.csv", box_set="back")
    assert_whole(store, name="back")


@pytest.mark.parametrize(
    ("boxes", "name", "message"),
    [
        (Boxes([[0, 0, 2, 2]]), "new", "six corners"),
        (Boxes([[50, 0, 0, 52, 2, 1]]), "new", "wholly outside"),
        (FOUND.replace(score=[3, 2, 1]), "new", "from 0 to 1"),
        (FOUND, "../new", "cannot name"),
        (FOUND, "x", "is a scan"),
        (FOUND[np.zeros(100_001, int)], "new", "limit"),
    ],
)
def test_bad_sets_are_refused(store, boxes, name, message):
    with pytest.raises(InputError, match=message):
        store.annotate(KEY, boxes, name=name)
    assert list(store[KEY].box_sets) == ["net"]
