import csv

import numpy as np
import pytest

import volgrid
from tests.ingest.files import write_fastmri, write_nifti, write_table
from volgrid import InputError
from volgrid.ingest import ingest

HEADER = "key,slice,x1,y1,x2,y2,label"


@pytest.fixture
def annotate(tmp_path):
    """Annotates a store of three scans of 12 columns, 10 rows and 6 slices."""
    for name in "xyz":
        write_nifti(tmp_path / f"in/a/{name}.nii")
    ingest(tmp_path / "in", tmp_path / "store")
    return lambda *lines: ingest([], tmp_path / "store", annotations=write_table(tmp_path / "boxes.csv", *lines))


def test_boxes_are_stored_in_voxels_and_odd_ones_counted(annotate, tmp_path):
    report = annotate(
        HEADER, "a/1/x,2,1,2,3,4.5,cyst", "a/1/x,5,-1,2,30,4,tear", "a/1/x,0,5,5,5,5,", "a/1/y,,,,,,normal"
    )
    x, y, z = volgrid.open(tmp_path / "store").values()
    assert x.boxes.corners.tolist() == [[1, 2, 2, 3, 4.5, 3], [0, 2, 5, 12, 4, 6], [5, 5, 0, 5, 5, 1]]
    assert x.boxes.label.tolist() == ["cyst", "tear", ""]
    assert (y.reviewed, len(y.boxes), y.labels, z.reviewed) == (True, 0, ("normal",), False)
    assert "clipped: 1" in report.notes[0] and "no area, and kept: 1" in report.notes[1]


def test_a_table_replaces_only_the_scans_that_it_names(annotate, tmp_path):
    annotate(HEADER, "a/1/x,2,1,2,3,4,cyst", "a/1/y,2,1,2,3,4,cyst")
    annotate("key,x,y,width,height,z1,z2,score", "a/1/x,1,1,2,3,0,4,4")
    x, y, _ = volgrid.open(tmp_path / "store").values()
    assert (x.boxes.corners.tolist(), x.boxes.score.tolist(), len(y.boxes)) == ([[1, 1, 0, 3, 4, 4]], [4], 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a/1/y,6,1,2,3,4,", "wholly outside.*subtract 1"),
        ("a/1/y,1,3,2,1,4,", "reversed"),
        ("a/1/y,1,nan,2,3,4,", "x1"),
        ("a/1/y,1.5,1,2,3,4,", "slice"),
        ("a/1/w,1,1,2,3,4,", "no scan 'a/1/w'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_stored(annotate, row, message, tmp_path):
    with pytest.raises(InputError, match=rf"boxes\.csv, line 3.*{message}"):
        annotate(HEADER, "a/1/x,2,1,2,3,4,cyst", row)
    assert not volgrid.open(tmp_path / "store")["a/1/x"].reviewed


def test_fastmri_plus_rows_are_flipped_once(tmp_path):
    for name in ("file1", "file2", "file3"):
        write_fastmri(tmp_path / f"in/{name}.h5", np.ones((2, 320, 16), np.float32))
    rows = ["file1,1,No,3,20,5,10,Mass ", "file1,0,Yes,,,,,Motion", "file9,0,No,1,1,1,1,Mass"]
    table = write_table(tmp_path / "brain.csv", "file,slice,study_level,x,y,width,height,label", *rows)
    write_table(tmp_path / "brain_file_list.csv", "file1", "file2")
    for _ in range(2):
        ingest(tmp_path / "in", tmp_path / "store", annotations=table)
        found, healthy, unseen = volgrid.open(tmp_path / "store").values()
        assert found.boxes.corners.tolist() == [[3, 290, 1, 8, 300, 2]]
        assert (found.boxes.label.tolist(), found.labels) == (["Mass"], ("Motion",))
        assert healthy.reviewed and not unseen.reviewed


@pytest.mark.parametrize("part", ["brain", "knee"])
def test_the_real_fastmri_plus_tables(part, shared_data, tmp_path):
    table = shared_data / f"fastmri-plus/{part}.csv"
    rows = [row for row in csv.DictReader(table.read_text().splitlines()) if row["study_level"] == "No"]
    name = min(rows, key=lambda row: int(row["y"]))["file"]
    ingest(
        write_fastmri(tmp_path / f"{name}.h5", np.ones((50, 320, 320), np.float32)), tmp_path / "s", annotations=table
    )
    own = [
        [int(row[column]) for column in ("x", "y", "width", "height", "slice")] for row in rows if row["file"] == name
    ]
    want = [[x, 320 - y - height, z, x + width, min(320 - y, 320), z + 1] for x, y, width, height, z in own]
    assert volgrid.open(tmp_path / "s")[f"{name}/1/rss"].boxes.corners.tolist() == want
