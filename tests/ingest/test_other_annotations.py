"""Annotations that are not in voxels: millimetres, Slicer's markups and COCO."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from pycocotools.coco import COCO

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import InputError
from volgrid.ingest import ingest

AFFINE = np.array([[0, -0.5, 0, 30], [2, 0, 0, -8], [0, 0, 4, 100], [0, 0, 0, 1]])
KEY = "p/1/1.3.6.77"


@pytest.fixture
def store(tmp_path):
    ingest(write_nifti(tmp_path / "in/p/1.3.6.77.nii", noise(shape=(6, 20, 12)), AFFINE), tmp_path / "store")
    return volgrid.open(tmp_path / "store")


@pytest.fixture
def lps(store, tmp_path):
    """ITK's millimetres of a (column, row, slice)."""
    return lambda *index: list(sitk.ReadImage(tmp_path / "in/p/1.3.6.77.nii").TransformIndexToPhysicalPoint(index))


@pytest.mark.parametrize(("coordinates", "sign"), [("LPS", 1), ("ras", -1)])
@pytest.mark.parametrize(
    ("heading", "name"), [("key,x,y,z,diameter", KEY), ("seriesuid,coordX,coordY,coordZ,diameter_mm", "1.3.6.77")]
)
def test_centres_and_diameters(store, lps, coordinates, sign, heading, name, tmp_path):
    x, y, z = lps(3, 10, 2)
    table = write_table(tmp_path / "nodules.csv", heading, f"{name},{sign * x},{sign * y},{z},4")
    ingest([], store.url, annotations=table, coordinates=coordinates)
    np.testing.assert_allclose(store[KEY].boxes.corners, [[2.5, 6.5, 2, 4.5, 14.5, 3]])
    with pytest.raises(InputError, match="--coordinates LPS"):
        ingest([], store.url, annotations=table)
    with pytest.raises(InputError, match=r"line 2: it lies wholly outside.*LPS or RAS"):
        ingest([], store.url, annotations=table, coordinates="RAS" if sign == 1 else "LPS")


def test_slicer_markups(store, lps, tmp_path):
    turned = [0, -1, 0, 1, 0, 0, 0, 0, 1]
    markups = [
        {"type": "ROI", "coordinateSystem": "LPS", "center": lps(3, 10, 2), "size": [8, 1, 4], "orientation": turned},
        {"type": "Fiducial", "controlPoints": [{"label": "tip", "position": lps(1, 2, 3)}, {"position": ""}]},
        {
            "type": "Line",
            "name": "long axis",
            "controlPoints": [{"position": lps(*at)} for at in ((2, 9, 1), (5, 3, 1))],
        },
    ]
    (path := tmp_path / "in/p/lesion.mrk.json").write_text(json.dumps({"@schema": "", "markups": markups}))
    with pytest.raises(InputError, match="--key"):
        ingest([], store.url, annotations=path)
    assert ingest([], store.url, annotations=path, key=KEY).annotated == [KEY]
    assert ingest(tmp_path / "in", store.url, annotations=path).annotated == [KEY]
    want = [[1.5, 9.5, 2, 5.5, 11.5, 3], [1, 2, 3, 2, 3, 4], [2, 3, 1, 6, 10, 2]]
    np.testing.assert_allclose(store[KEY].boxes.corners, want)
    assert store[KEY].boxes.label.tolist() == ["lesion", "tip", "long axis"]


@pytest.mark.parametrize("rendered", [(), ("--size", 64), ("--plane", "coronal")])
def test_coco_goes_out_and_comes_back(store, rendered, tmp_path, cli):
    table = write_table(tmp_path / "boxes.csv", "key,slice,x1,y1,x2,y2,label", f"{KEY},2,3,4,4,9,cyst")
    ingest([], store.url, annotations=table)
    if rendered:
        assert cli("render", store.url, KEY, "--out", tmp_path / "frames", *rendered).status == 0
    path = tmp_path / "frames/coco.json"
    assert cli("export", store.url, KEY, path).status == 0
    coco = COCO(path)
    (box,) = coco.anns.values()
    assert coco.cats[box["category_id"]]["name"] == "cyst"
    assert (path.parent / coco.imgs[box["image_id"]]["file_name"]).exists()
    content = json.loads(path.read_text())
    content["images"] = [{name: one[name] for name in one if name != "key"} for one in content["images"]]
    content["categories"][0]["name"] = "edited"
    path.write_text(json.dumps(content))  # as a labelling tool saves it
    ingest([], store.url, annotations=path)
    np.testing.assert_allclose(store[KEY].boxes.corners, [[3, 4, 2, 4, 9, 3]], atol=1e-9)
    assert store[KEY].boxes.label.tolist() == ["edited"]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ({"file_name": "elsewhere/frame_001.png"}, "view.json is missing"),
        ({"file_name": "frame_007.png"}, "from 1 to 6"),
        ({"file_name": "frame_001.png", "width": 999}, "unscaled"),
        ({"file_name": "frame_001.png", "key": "p/1/other"}, "its frames show"),
    ],
)
def test_coco_on_other_frames_is_refused(store, image, message, tmp_path, cli):
    store.write("p/1/other", noise(), grid=volgrid.Grid((6, 10, 12), np.eye(4)))
    cli("render", store.url, KEY, "--out", tmp_path / "frames")
    (path := tmp_path / "frames/coco.json").write_text(json.dumps({"images": [{"id": 1, **image}]}))
    with pytest.raises(InputError, match=message):
        ingest([], store.url, annotations=path)


def test_coco_in_a_folder_of_several_renders_is_refused(store, tmp_path):
    other = store.write("p/1/other", noise(), grid=volgrid.Grid((6, 10, 12), np.eye(4)))
    for stem, scan in (("a", store[KEY]), ("b", other)):
        volgrid.render.write(scan, volgrid.View.of(scan.grid), tmp_path / "frames", stem=stem)
    (path := tmp_path / "frames/coco.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a_002.png"}]}))
    with pytest.raises(InputError, match="several renders"):
        ingest([], store.url, annotations=path)
