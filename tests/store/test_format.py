"""The `format-N` folders are stores that releases wrote from synthetic voxels. Every later one must read them."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import volgrid
from tests.ingest.files import assert_same_forms, noise, write_nifti, write_series, write_two_forms
from volgrid.formats.scans import nifti
from volgrid.formats.scans.nifti_placement import nifti_placement
from volgrid.ingest import ingest
from volgrid.store import Finding, MaskLabel, SliceBoxes, layout, require_placed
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
    with pytest.raises(volgrid.InputError, match="store format 4"):
        volgrid.open(store.url)


SECOND = Path(__file__).with_name("format-2")
LABELS = np.zeros(RAMP.shape, np.uint8)
LABELS[1:4, 2:5, 1:4], LABELS[4, 0, 6] = 1, 2
DICOM = "97a6f7bb40cd/day0-7f5452/plain_1"
SECOND_SCANS = {
    DICOM: (RAMP, "file"),
    "a/1/CT": (RAMP * 2 - 1000, "file"),
    "a/1/mask": (LABELS, "file"),
    "a/2/CT": (RAMP, "file"),
    "a/2/prediction": (LABELS, "person"),  # nothing tells it from a correction
    "b/1/T1": (noise(0, (12, 16, 16)), "file"),
    "b/2/T1": (noise(1, (12, 16, 16)), "file"),
    "c/1/cine": (np.stack([RAMP, RAMP + 1]), "person"),
}


@pytest.fixture
def second(tmp_path):
    return volgrid.open(shutil.copytree(SECOND, tmp_path / "store"))


def assert_whole(store):
    for key, (voxels, maker) in SECOND_SCANS.items():
        np.testing.assert_array_equal(store[key][...], voxels)
        assert store[key].maker == maker
    assert not check(store).problems


def test_format_2_is_read_whole_and_unchanged(second):
    assert list(second) == list(SECOND_SCANS)
    assert_whole(second)
    image, mask, later = second["a/1/CT"], second["a/1/mask"], second["a/2/CT"]
    assert (mask.names, mask.mask_of, mask.meta) == ({1: "liver", 2: "cyst"}, "a/1/CT", {"site": "A"})
    assert image.boxes.corners.tolist() == [[1, 2, 1, 4, 5, 4], [6, 0, 4, 7, 1, 5]] and image.units == "HU"
    assert later.findings == [Finding("cyst", None, SliceBoxes([1, 2, 3, 4, 5, 4])), Finding("oedema")]
    np.testing.assert_array_equal(later.aligned[:4], RAMP[1:])
    assert later.placed.to_mm([1, 0, 0]).tolist() == image.grid.to_mm([0, 0, 0]).tolist()
    assert second["a/2/prediction"].placed == later.placed and second[DICOM].meta == {"manufacturer": "Acme"}
    cine = second["c/1/cine"]
    assert cine.fourth_axis == "channel" and [stats.max for stats in cine.channel_stats] == [209, 210]
    assert files(Path(second.url)) == files(SECOND)


def test_a_doubtful_transform_of_format_2_is_used_only_once_accepted(second):
    first, later = second["b/1/T1"], second["b/2/T1"]
    transform = np.array(later.registration.transform)
    assert later.placed == later.grid and second["b/2"].placed(["T1"]) == later.grid
    for use in (lambda: require_placed(first, later), lambda: second["b/2"].read(["T1"])):
        with pytest.raises(volgrid.InputError, match="doubtful"):
            use()
    second.undo_transform("b/2/T1")
    assert second["b/2/T1"].placed == later.grid and second["b/2"].read(["T1"]).any()
    second.accept_transform("b/2/T1")
    np.testing.assert_allclose(transform @ second["b/2/T1"].placed.affine, later.grid.affine, atol=1e-9)
    assert_whole(second)


def test_format_2_is_brought_up_to_date_by_the_usual_commands(second, tmp_path, monkeypatch):
    monkeypatch.setenv("VOLGRID_SALT", "format 2")
    write_series(tmp_path / "in", RAMP, SeriesDescription="plain", Manufacturer="Acme")
    assert ingest(tmp_path / "in", second.url).unchanged == [DICOM]
    ingest([], second.url, boxes_from="mask")
    assert [finding.place for finding in second["a/1/CT"].findings] == [MaskLabel("a/1/mask", n) for n in (1, 2)]
    assert second["a/1/CT"].box_kinds == ("mask", "mask")
    with pytest.raises(volgrid.InputError, match="person"):
        second.write("a/2/prediction", LABELS * 0, like="a/2/CT", maker="prediction")
    assert any("c/1/gone: it has voxels but no scan" in warning for warning in check(second).warnings)
    second.remove("c/1/gone")
    assert not files(Path(second.url, "c/1/gone"))
    assert_whole(second)


def test_format_3_is_read_whole():
    store = volgrid.open(FIXTURE.with_name("format-3"))
    assert list(store) == ["a/1/T1", "a/1/prediction"] and not check(store).problems
    np.testing.assert_array_equal(store["a/1/T1"][...], RAMP)
    mask = store["a/1/prediction"]
    assert (mask[...] == (RAMP > 100)).all() and (mask.maker, mask.names) == ("prediction", {1: "bright"})


@pytest.mark.parametrize(("number", "key"), [(1, "a/1/CT"), (2, "a/1/CT"), (3, "a/1/T1")])
def test_every_earlier_format_takes_a_box_set_and_stays_whole(tmp_path, number, key):
    earlier = volgrid.open(FIXTURE.with_name(f"format-{number}"))
    store = volgrid.open(shutil.copytree(earlier.url, tmp_path / "store"))
    assert not store[key].box_sets
    store.annotate(key, volgrid.Boxes([[1, 2, 0, 5, 6, 1]]), name="reader")
    assert len(store[key].box_sets["reader"]) == 1 and not check(store).problems
    for name, scan in earlier.items():
        np.testing.assert_array_equal(store[name][...], scan[...])
        assert (store[name].findings, store[name].meta, store[name].maker) == (scan.findings, scan.meta, scan.maker)


def test_format_4_is_read_whole():
    store = volgrid.open(FIXTURE.with_name("format-4"))
    sets = store["a/1/T1"].box_sets
    assert sets["net"].corners.tolist() == [[1, 2, 0, 5, 6, 1], [1, 2, 1, 6, 6, 2], [0, 0, 4, 2, 2, 5]]
    assert (sets["net"].score.tolist(), sets["net"].item.tolist()) == ([0.9, 0.8, 0.2], [0, 0, 1])
    assert (sets.summary("net").maker, sets.summary("net").threshold) == ("prediction", 0.51)
    assert (sets.summary("reader").maker, sets["reader"].label.tolist()) == ("person", ["cyst"])
    assert (store["a/1/T1"][...] == RAMP).all() and not check(store).problems


def test_a_picture_of_an_earlier_format_has_no_spacing(tmp_path, monkeypatch):
    Image.fromarray(noise(dtype=np.uint8)[0]).save(tmp_path / "x.png")
    with monkeypatch.context() as earlier:
        earlier.setattr(layout, "FORMAT", 3)
        ingest(tmp_path / "x.png", tmp_path / "store", key="a/1/x", spacing=(1, 1, 1))
    store = volgrid.open(tmp_path / "store")
    assert not store["a/1/x"].grid.has_spacing and not check(store).problems


def test_a_record_without_nifti_forms_gains_them_from_its_unchanged_file(tmp_path, monkeypatch):
    source = write_two_forms(tmp_path / "x.nii", RAMP)
    with monkeypatch.context() as earlier:
        earlier.setattr(nifti, "nifti_placement", lambda *given: nifti_placement(*given)._replace(forms=None))
        ingest(source, tmp_path / "store", key="a/1/x")
    assert ingest(source, tmp_path / "store", key="a/1/x").unchanged == ["a/1/x"]
    assert_same_forms(volgrid.open(tmp_path / "store").export("a/1/x", tmp_path / "out.nii")[0], source)
