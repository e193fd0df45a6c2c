from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.render.scenes import GRID, VIEWS, noise, plain_frames, worst_difference
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid.render import draw_boxes, frames
from volgrid.render.volumes import Renderable


@pytest.mark.parametrize("options", VIEWS)
@pytest.mark.parametrize("scan", [noise(), noise(">f4"), noise("int16", -0.7, 200)], ids=["int", "NaN", "scaled"])
def test_frames_are_within_a_grey_level_of_numpy_and_pillow(scan, options):
    view = View.of(GRID, **options)
    got = frames(scan, view)
    assert got.dtype == np.uint8 and got.std() > 10
    assert worst_difference(got, plain_frames(scan, view)) <= 1


@given(st.integers(1, 90), st.integers(1, 90), st.booleans(), st.sampled_from(["axial", "coronal", "sagittal"]))
def test_any_size_matches_pillow(width, height, pad, plane):
    view = View.of(GRID, plane, (width, height), pad=pad)
    assert worst_difference(frames(noise(), view), plain_frames(noise(), view)) <= 1


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal", (0.2, 1, 0.4)])
def test_a_lesion_looks_the_same_and_fills_its_box_in_all_48_layouts(plane):
    ras = np.zeros((16, 14, 12), np.int16)
    ras[9:14, 2:6, 3:6] = 1
    pictures = []
    for order, flips in product(permutations(range(3)), product((False, True), repeat=3)):
        mask = np.flip(ras.transpose(order), np.flatnonzero(flips))
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[:, order] * np.where(flips, -1, 1)
        affine[:3, 3] = np.eye(3)[:, order] @ (np.array(flips) * (np.array(mask.shape) - 1))
        view, voxels = View.of(Grid(mask.shape, affine), plane, (70, 64), window=(0, 1)), np.argwhere(mask)[:, ::-1]
        pictures.append(frames(mask, view))
        boxes = view.to_frames(Boxes([[*voxels.min(0), *voxels.max(0) + 1]]))
        lit = pictures[-1] >= 128
        assert set(np.flatnonzero(lit.any(axis=(1, 2))) + 1) <= set(boxes.frame)
        for corners, frame in zip(boxes.corners, boxes.frame, strict=True):
            pixels = np.argwhere(lit[frame - 1])[:, ::-1]
            if isinstance(plane, str):
                np.testing.assert_allclose([*pixels.min(0), *pixels.max(0) + 1], corners, atol=0.51)
            else:
                assert ((pixels + 1 >= corners[:2]) & (pixels <= corners[2:])).all()
    assert lit.any()
    assert max(worst_difference(picture, pictures[0]) for picture in pictures) <= (not isinstance(plane, str))


def test_three_scans_are_red_green_and_blue():
    scans, windows = [noise(seed=seed) for seed in range(3)], ["slice", (0, 80), "volume"]
    want = [frames(scan, View.of(GRID, window=window)) for scan, window in zip(scans, windows, strict=True)]
    np.testing.assert_array_equal(frames(scans, View.of(GRID, window=windows)), np.stack(want, axis=-1))


def test_odd_voxels_have_a_defined_look():
    view = View.stored(Grid.unoriented((1, 1, 400)))
    sparse = np.zeros((1, 1, 400), bool)
    sparse[0, 0, 7] = True
    np.testing.assert_array_equal(frames(sparse, view), sparse * 255)
    np.testing.assert_array_equal(frames((sparse * (3 + 4j)).astype(np.complex64), view), sparse * 255)
    np.testing.assert_array_equal(frames(np.stack([~sparse, sparse]), view, volume=1), sparse * 255)
    for window, value in product(["volume", "slice", "peak"], [0, np.nan, -np.inf]):
        assert not frames(np.full((1, 1, 400), value, np.float32), view.replace(windows=[window])).any()


def test_outlines_take_the_outermost_pixels_of_a_box():
    view = View.stored(Grid.unoriented((3, 8, 9)))
    got = frames(np.zeros((3, 8, 9), np.int16), view, boxes=Boxes([[2, 1, 1, 7, 5, 2]], label=["cyst"]))
    want = np.zeros((3, 8, 9), bool)
    want[1, 1:5, 2:7] = True
    want[1, 2:4, 3:6] = False
    np.testing.assert_array_equal(got.any(axis=-1), want)

    odd = Boxes([[-5, -5, 2, 1], [9, 8, 9, 8], [20, 0, 30, 4]])
    painted = draw_boxes(np.zeros((1, 8, 9), np.uint8), odd, colour=(9, 0, 0))
    assert np.argwhere(painted == 9).tolist() == [[0, 0, 0, 0], [0, 0, 1, 0], [0, 7, 8, 0]]
    assert not draw_boxes(got * 0, Boxes([])).any()
    with pytest.raises(InputError, match="not one of 1 to 3"):
        draw_boxes(got, odd)


@pytest.mark.torch
def test_a_scan_that_the_view_is_not_of_is_refused():
    view, moved = View.of(GRID), Grid(GRID.shape, GRID.affine + np.eye(4, k=3))
    for scan, options, message in [
        (noise().stored.T, {}, "The view is of"),
        (Renderable(noise().stored, grid=moved), {}, r"\.aligned"),
        ([noise()] * 2, {}, "or three"),
        (noise(), {"volume": 1}, "volumes 0 to 0"),
        (noise(), {"device": "abacus"}, "cannot use the device"),
    ]:
        with pytest.raises(InputError, match=message):
            frames(scan, view, **options)
    with pytest.raises(InputError, match="limit"):
        frames(noise(), View.of(GRID, "sagittal", 16_000))
