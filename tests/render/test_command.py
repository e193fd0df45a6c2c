import json

import nibabel
import numpy as np
import pytest
from PIL import Image

import volgrid
from tests.render.scenes import worst_difference
from tests.render.stores import fastmri_store, write_fastmri
from volgrid.geometry import View
from volgrid.ingest import ingest
from volgrid.render import frames

KEY = "p/1/T1"


def pictures(folder):
    return np.array([Image.open(path) for path in sorted(folder.glob("*.png"))])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("render")
    voxels = np.random.default_rng(0).integers(0, 900, (24, 20, 6, 2)).astype(np.int16)
    for name, image in (("T1", voxels[..., 0]), ("bold", voxels)):
        nibabel.Nifti1Image(image, np.diag([1, 1, 3, 1])).to_filename(folder / f"{name}.nii")
        ingest(folder / f"{name}.nii", folder / "store", key=f"p/1/{name}")
    (folder / "boxes.csv").write_text(f"key,slice,x1,y1,x2,y2,label\n{KEY},2,3,4,9,12,cyst\n")
    ingest([], folder / "store", annotations=[folder / "boxes.csv"])
    return folder / "store"


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_the_left_right_marker_pair_render_the_same(shared_data, cli, tmp_path, plane):
    for order in ("LR", "RL"):
        source = shared_data / f"scans/nifti-left-right/avg152T1_{order}_nifti.nii.gz"
        assert cli("ingest", source, "--store", tmp_path / "store", "--key", f"{order}/1/T1").status == 0
        assert (
            cli("render", tmp_path / "store", f"{order}/1/T1", "--out", tmp_path / order, "--plane", plane).status == 0
        )
    store = volgrid.open(tmp_path / "store")
    assert not np.array_equal(store["LR/1/T1"][...], store["RL/1/T1"][...])
    shown = pictures(tmp_path / "LR")
    np.testing.assert_array_equal(shown, pictures(tmp_path / "RL"))

    ras = np.asarray(nibabel.as_closest_canonical(nibabel.load(source)).dataobj, float)
    upright = ras.transpose({"axial": (2, 1, 0), "coronal": (1, 2, 0), "sagittal": (0, 2, 1)}[plane])[:, ::-1, ::-1]
    low, high = np.percentile(ras, [0.5, 99.5])
    assert worst_difference(shown, (np.clip((upright - low) / (high - low), 0, 1) * 255).round()) <= 1


def test_the_sgmri_vqa_preset_gives_the_benchmarks_pixels_and_boxes(cli, tmp_path):
    table = tmp_path / "knee.csv"
    table.write_text("file,slice,study_level,x,y,width,height,label\nfile7,2,No,5,20,8,10,Meniscus Tear\n")
    store, key = fastmri_store(tmp_path, {"file7": (4, 64, 48)}, table), "file7/1/rss"
    assert cli("render", store, key, "--out", tmp_path / "out", "--preset", "sgmri-vqa").status == 0
    names = sorted(path.name for path in (tmp_path / "out").glob("[!.]*"))
    assert names == [*(f"file7_slice_00{frame}.png" for frame in (1, 2, 3, 4)), "view.json"]
    shown = pictures(tmp_path / "out")
    assert not shown[0].any()
    for picture, plane in zip(shown[1:], write_fastmri(tmp_path / "again.h5", (4, 64, 48))[1:], strict=True):
        plane = np.clip(np.flipud(plane), 0, None)
        np.testing.assert_array_equal(picture, (plane / plane.max() * 255).astype(np.uint8))

    view = View.from_dict(json.loads((tmp_path / "out/view.json").read_text()))
    boxes = view.to_frames(volgrid.open(store)[key].boxes)
    assert (boxes.corners.tolist(), boxes.frame.tolist()) == ([[5, 20, 13, 30]], [3])


def test_options_reach_the_frames_the_gif_and_the_saved_view(store, cli, tmp_path):
    options = ["--plane", "coronal", "--size", "64x40", "--slices", "4:12:2", "--window", "0:800", "--slab", "2"]
    done = cli("render", store, KEY, "--out", tmp_path, *options, "--boxes", "--gif")
    assert done.status == 0 and "left edge is the patient's right, and its top is superior" in done.out
    scan = volgrid.open(store)[KEY]
    view = View.of(scan.grid, "coronal", (64, 40), slice(4, 12, 2), window=(0, 800), slab=2)
    assert View.from_dict(json.loads((tmp_path / "view.json").read_text())) == view
    shown = pictures(tmp_path)
    np.testing.assert_array_equal(shown, frames(scan, view, boxes=scan.boxes))
    assert (shown[..., 0] != shown[..., 2]).any(axis=(1, 2)).all()
    with Image.open(tmp_path / "frame.gif") as gif:
        assert (gif.n_frames, gif.size) == (4, (64, 40))


def test_a_second_render_leaves_no_old_frame(store, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    cli("render", store, KEY, "--out", tmp_path, "--gif")
    done = cli("render", store, "p/1/bold", "--out", tmp_path, "--slices", "1", "--volume", "1", "--boxes")
    assert "volume 1 of 0 to 1" in done.err and "has no boxes" in done.err
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["frame_001.png", "notes.txt", "view.json"]


@pytest.mark.torch
def test_a_torch_device_writes_the_same_frames(store, cli, tmp_path):
    for device in ("cpu", "cpu:0"):  # only the bare name means numba
        assert cli("render", store, KEY, "--out", tmp_path / device, "--size", "50", "--device", device).status == 0
    assert worst_difference(pictures(tmp_path / "cpu"), pictures(tmp_path / "cpu:0")) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--plane", "sideways"], "axial, coronal, sagittal"),
        (["--plane", "1,x,0"], "--plane is"),
        (["--size", "big"], "--size is N or WxH"),
        (["--size", "99999"], "16,384"),
        (["--slices", "3,99"], "Slice 99 is outside"),
        (["--slices", "0"], "at least one slice"),
        (["--slices", "1:4:0"], "--slices is"),
        (["--window", "9:1"], "from a low number"),
        (["--window", "lung,bone"], "three for RGB"),
        (["--preset", "gpt"], "no preset"),
        (["--preset", "sgmri-vqa", "--size", "64"], "fixes the plane"),
        (["--preset", "qwen2.5-vl", "--size", "320x256"], "Give 308x252"),
        (["--volume", "1"], "volumes 0 to 0"),
        pytest.param(["--device", "abacus"], "cannot use the device", marks=pytest.mark.torch),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(store, cli, tmp_path, options, message):
    done = cli("render", store, KEY, "--out", tmp_path / "out", *options)
    assert done.status == 2 and message in done.err
    assert not (tmp_path / "out").exists()
