"""Folders of numbered pictures. What is right comes from Pillow's reading of each file."""

import datetime

import numpy as np
import pytest
from PIL import Image

import volgrid
from tests.ingest.files import noise
from volgrid.ingest import ingest
from volgrid.store import Finding, VolumeBox

VOXELS = noise(0, (12, 10, 14), np.uint8)
MASK = (VOXELS > 100).astype(np.uint8) * 255


def write_slices(root, pattern, voxels=VOXELS, first=1):
    for number, pixels in enumerate(voxels, first):
        path = root / pattern.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def test_the_glioma_cohort_is_read_as_it_is(shared_data, cli, tmp_path):
    data = shared_data / "glioma"
    outcome = cli("ingest", data, "--store", tmp_path, "--spacing", "5,1,1", "--channels", "T1,FLAIR,T1c")
    assert outcome.status == 0, outcome.err
    store = volgrid.open(tmp_path)
    assert (len(store.subjects), len(store)) == (10, 40)
    for folder in data.glob("TCGA_*"):
        subject, _, day = folder.name.rpartition("_")
        session, numbers = store[f"{subject}/{day}"], range(1, len(list(folder.glob("*_mask.tif"))) + 1)
        colours = np.stack([Image.open(folder / f"{folder.name}_{number}.tif") for number in numbers])
        masks = np.stack([Image.open(folder / f"{folder.name}_{number}_mask.tif") for number in numbers])
        for channel, name in enumerate(["T1", "FLAIR", "T1c"]):
            np.testing.assert_array_equal(session[name][...], colours[..., channel])
        np.testing.assert_array_equal(session["mask"][...], masks)
        flair = session["FLAIR"]
        assert session["mask"].kind == "mask" and not flair.grid.oriented
        assert flair.grid.spacing_mm.tolist() == [5, 1, 1] and flair.date == datetime.date.fromisoformat(day)
        assert "rnaseqcluster" in map(str.lower, flair.meta) or "mirnacluster" in map(str.lower, flair.meta)


@pytest.mark.parametrize(
    ("images", "masks", "first", "image_key", "mask_key"),
    [
        ("p1/p1_{}.tif", "p1/p1_{}_mask.tif", 1, "p1/1/image", "p1/1/mask"),
        ("p1/images/{:03}.png", "p1/masks/{:03}.png", 0, "p1/1/image", "p1/1/mask"),
        ("images/case7_slice{}.PNG", "masks/case7_slice{}.PNG", 95, "case7/1/image", "case7/1/mask"),
        ("Images_png/01_02/{}.png", "Masks_png/01_02/{}.png", 101, "01_02/1/image", "01_02/1/mask"),
        ("p1/n0/images/slice-{}.png", "p1/n0/mask-2/slice-{}.png", 0, "p1/n0/image", "p1/n0/mask_2"),
        ("p1/T2/images/{}.png", "p1/T2/Ground/{}.png", 1, "p1/1/T2", "p1/1/T2_mask"),
        ("p1/visit2/T2/{}.tiff", "p1/visit2/mask/{}.tiff", 1, "p1/visit2/T2", "p1/visit2/mask"),
    ],
)
def test_slices_are_stacked_in_numeric_order(tmp_path, images, masks, first, image_key, mask_key):
    write_slices(tmp_path / "in", images, first=first)
    write_slices(tmp_path / "in", masks, MASK, first)
    assert not ingest(tmp_path / "in", tmp_path / "store", spacing=(3, 0.5, 0.25)).failed
    store = volgrid.open(tmp_path / "store")
    assert set(store) == {image_key, mask_key} and store[mask_key].kind == "mask"
    np.testing.assert_array_equal(store[image_key][...], VOXELS)
    np.testing.assert_array_equal(store[mask_key][...], MASK)
    assert store[mask_key].grid.spacing_mm.tolist() == [3, 0.5, 0.25]
    assert len(ingest(tmp_path / "in", tmp_path / "store", spacing=(3, 0.5, 0.25)).unchanged) == 2


def test_deep_slices_keep_their_values(tmp_path):
    deep = VOXELS.astype(np.uint16) * 500
    write_slices(tmp_path / "in", "a1/{}.png", deep)
    write_slices(tmp_path / "in", "b1/{}.tif", deep / np.float32(7))
    assert not ingest(tmp_path / "in", tmp_path / "store", spacing=(1, 1, 1)).failed
    first, second = volgrid.open(tmp_path / "store").values()
    np.testing.assert_array_equal(first[...], deep)
    np.testing.assert_array_equal(second[...], deep / np.float32(7))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "7.png").unlink(), "slice 7 is missing"),
        (lambda folder: write_slices(folder, "0{}.png", VOXELS[:1], 7), "both slice 7"),
        (lambda folder: write_slices(folder, "{}.png", VOXELS[:1, :5], 7), "7.png"),
        (lambda folder: (folder / "7.png").write_bytes(b"\x89PNG"), "7.png"),
    ],
)
def test_a_stack_that_is_not_whole_fails_alone(tmp_path, spoil, message):
    for patient in ("p1", "p2"):
        write_slices(tmp_path / "in" / patient, "{}.png")
    spoil(tmp_path / "in/p1")
    report = ingest(tmp_path / "in", tmp_path / "store", spacing=(1, 1, 1))
    assert len(report.failed) == 1 and message in report.failed[0]
    assert list(volgrid.open(tmp_path / "store")) == ["p2/1/image"]


@pytest.mark.parametrize("last", [5, 8])
def test_a_mask_of_only_some_slices_is_refused(tmp_path, last):
    write_slices(tmp_path / "in", "p1/{}.tif")
    write_slices(tmp_path / "in", "p1/{}_mask.tif", MASK[3:last], 4)
    (failure,) = ingest(tmp_path / "in", tmp_path / "store").failed
    assert f"slices 4 to {last}" in failure


@pytest.mark.parametrize("spacing", [None, (1, 1, 1)])
@pytest.mark.parametrize("pattern", ["xray/patient{:03}.png", "images/case_{}.tif"])
def test_patients_are_never_stacked(tmp_path, pattern, spacing):
    write_slices(tmp_path / "in", pattern, VOXELS[:4])
    assert not ingest(tmp_path / "in", tmp_path / "store", spacing=spacing).failed
    assert [scan.shape[0] for scan in volgrid.open(tmp_path / "store").values()] == [1] * 4


def test_pictures_that_may_be_slices_or_scans_need_a_word(tmp_path):
    write_slices(tmp_path / "in", "chest/IMG_{}.png", VOXELS[:4])
    (failure,) = ingest(tmp_path / "in", tmp_path / "store").failed
    assert "--spacing" in failure and "--separate-pictures" in failure
    first, *_ = ingest(tmp_path / "in", tmp_path / "store", separate_pictures=True).added
    store = volgrid.open(tmp_path / "store")
    store.rename(first, "a/1/chest")
    ingest(tmp_path / "in", tmp_path / "store", spacing=(1, 1, 1))
    assert store["a/1/chest"].shape[0] == 1


def test_a_corrected_spacing_is_taken_and_pictures_can_stay_apart(tmp_path):
    write_slices(tmp_path / "in", "p1/p1_{}.png")
    assert "no spacing" in ingest(tmp_path / "in", tmp_path / "store").notes[-1]
    store, box = volgrid.open(tmp_path / "store"), [1, 2, 3, 4, 5, 6]
    store.annotate("p1/1/image", [Finding("cyst", None, VolumeBox(box))])
    store.annotate("p1/1/image", volgrid.Boxes([box]), name="reader")
    assert ingest(tmp_path / "in", tmp_path / "store", spacing=(4, 2, 2)).notes == []
    scan = store["p1/1/image"]
    assert scan.grid.spacing_mm.tolist() == [4, 2, 2]
    assert scan.boxes.corners.tolist() == scan.box_sets["reader"].corners.tolist() == [box]
    ingest(tmp_path / "in", tmp_path / "apart", separate_pictures=True)
    assert [scan.shape[0] for scan in volgrid.open(tmp_path / "apart").values()] == [1] * len(VOXELS)


def test_channels_must_be_as_many_as_the_pictures_have(tmp_path):
    write_slices(tmp_path / "in", "p1/{}.png", np.stack([VOXELS, VOXELS + 1, VOXELS + 2], axis=-1))
    report = ingest(tmp_path / "in", tmp_path / "store", spacing=(1, 1, 1), channels=["T1", "T2"])
    assert report.failed and all("--channels" in failure for failure in report.failed)


def test_boxes_from_obeys_mask_of_with_no_files(cli, tmp_path):
    write_slices(tmp_path / "in", "p1/{}.png", np.stack([VOXELS, VOXELS + 1, VOXELS + 2], axis=-1))
    write_slices(tmp_path / "in", "p1/{}_mask.png", MASK)
    ingest(tmp_path / "in", tmp_path / "store", spacing=(1, 1, 1), channels=["T1", "FLAIR", "T1c"])
    assert cli("ingest", "--store", tmp_path / "store", "--boxes-from", "mask", "--mask-of", "FLAIR").status == 0
    assert [key for key, scan in volgrid.open(tmp_path / "store").items() if scan.reviewed] == ["p1/1/FLAIR"]


def test_a_hospitals_folder_is_no_patient(tmp_path):
    for folder in ("hospital_a/p1", "hospital_a/p2", "hospital_b/p1"):
        write_slices(tmp_path / "in", folder + "/slice{}.png")
    assert not ingest(tmp_path / "in", tmp_path / "store").failed
    store = volgrid.open(tmp_path / "store")
    assert list(store) == ["hospital_a_p1/1/image", "hospital_b_p1/1/image", "p2/1/image"]
    assert store["p2/1/image"].meta["folder"] == "hospital_a"
