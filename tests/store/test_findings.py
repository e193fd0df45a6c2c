import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from tests.store.test_workspace import GRID, LABELS, fill
from volgrid import InputError
from volgrid.ingest import ingest
from volgrid.store import Finding, MaskLabel, SliceBoxes, VolumeBox
from volgrid.store.check import check

DRAWN = [
    Finding("cyst", "A cyst, =left.", SliceBoxes([[1, 1, 2, 4, 4, 3], [1, 1, 3, 5, 5, 4]])),
    Finding("mass", None, VolumeBox([2, 2, 1, 6, 6, 5])),
    Finding("", "No oedema."),
]
MASKED = [Finding("liver", None, MaskLabel("a/1/mask", 1)), Finding("2", None, MaskLabel("a/1/mask", 2))]
ROWS = ['a/1/T1,1,1,2,4,4,3,cyst,"A cyst, =left."', 'a/1/T1,1,1,3,5,5,4,cyst,"A cyst, =left."']
ROWS += ["a/1/T1,2,2,1,6,6,5,mass,", "a/1/T1,,,,,,,,No oedema."]


@pytest.fixture
def store(tmp_path):
    return fill(volgrid.create(tmp_path / "store"))


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 1, 0)])
def test_drawn_boxes_and_a_mask_both_stay(store, tmp_path, order):
    table = write_table(tmp_path / "b.csv", "key,x1,y1,z1,x2,y2,z2,label,Text", *ROWS)
    for step in order:
        ingest([], store.url, **[{"annotations": table}, {"boxes_from": "mask"}][step])
    assert store["a/1/T1"].findings == MASKED + DRAWN
    assert store["a/1/T1"].box_kinds == ("slice", "slice", "volume", "mask", "mask")


def test_findings_from_python_come_back_and_bad_ones_change_nothing(store):
    findings = [Finding("cyst", "A small cyst.", MaskLabel("a/1/mask", 2)), *DRAWN]
    assert store.annotate("a/1/T1", findings).findings == findings
    assert (store["a/1/mask"].names, store["a/1/mask"].sentences) == ({1: "liver", 2: "cyst"}, {2: "A small cyst."})
    for place in (MaskLabel("a/1/mask", 7), MaskLabel("b/1/T1", 1), VolumeBox([50, 0, 0, 60, 1, 1]), [0, 0, 1, 1]):
        with pytest.raises(InputError, match="a/1/T1"):
            store.annotate("a/1/T1", [Finding("x", None, place)])
    assert store["a/1/T1"].findings == findings
    assert store.annotate("b/1/T1", []).reviewed


def test_findings_follow_their_mask(store):
    store.write("a/1/mask", LABELS, sentences={1: "The liver."})
    store.write("a/1/mask", np.roll(LABELS == 1, 1, axis=2))
    store.rename("a/1/mask", "a/1/organs")
    store.rename("a", "c")
    assert store["c/1/T1"].findings == [Finding("liver", "The liver.", MaskLabel("c/1/organs", 1))]
    store.remove("c/1/organs")
    assert store["c/1/T1"].findings == [Finding("liver", None, VolumeBox([4, 2, 1, 10, 5, 3]))]
    assert not check(store).problems


def test_a_table_without_boxes_and_one_in_millimetres_keep_their_sentences(store, tmp_path):
    ingest([], store.url, annotations=write_table(tmp_path / "a.csv", "key,label,text", "a/1/T1,normal,All is well."))
    table = write_table(tmp_path / "b.csv", "key,x,y,z,diameter,text", "b/1/T1,4,10,9,2,A nodule.")
    ingest([], store.url, annotations=table, coordinates="RAS")
    assert store["a/1/T1"].findings == [Finding("normal", "All is well.")]
    assert [(one.sentence, type(one.place)) for one in store["b/1/T1"].findings] == [("A nodule.", VolumeBox)]


def test_a_decathlon_file_has_channels_and_its_mask_has_regions(tmp_path):
    write_nifti(tmp_path / "in/imagesTr/c.nii", np.stack([noise(), noise() + 1000]))
    write_nifti(tmp_path / "in/labelsTr/c.nii", LABELS)
    (tmp_path / "in/dataset.json").write_text('{"labels": {"background": 0, "all": [1, 2], "core": 2, "ignore": 3}}')
    ingest(tmp_path / "in", tmp_path / "store")
    image, mask = volgrid.open(tmp_path / "store").values()
    assert image.fourth_axis == "channel" and [stats.min for stats in image.channel_stats] == [1, 1001]
    assert (mask.label_set.regions, mask.label_set.ignore) == ({"all": (1, 2), "core": (2,)}, 3)
    assert mask.grid.shape == GRID.shape and mask.fourth_axis is None
