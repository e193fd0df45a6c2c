import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from torchvision.ops import box_iou

from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid.geometry.tracking import frame_boxes, frame_ranges, sizes_mm, track, track_boxes

pytestmark = pytest.mark.torch


def random_boxes(rng, count, items):
    return Boxes.from_xywh(
        np.hstack([rng.integers(0, 40, (count, 2)), rng.integers(0, 7, (count, 2))]),
        item=rng.integers(0, items, count) * 1000,
        frame=rng.integers(0, 7, count),
        label=rng.choice(["cyst", "tear"], count),
    )


def plain_track(boxes, gap, min_iou):
    low, high, frame = boxes.corners[:, :2], boxes.corners[:, 2:], boxes.frame
    apart = np.abs(frame[:, None] - frame)
    linked = ((low[:, None] <= high) & (high[:, None] >= low)).all(axis=2) & (apart >= 1) & (apart <= gap + 1)
    linked &= (boxes.item[:, None] == boxes.item) & (boxes.label[:, None] == boxes.label) & (frame[:, None] * frame > 0)
    if min_iou:
        linked &= box_iou(torch.tensor(boxes.corners), torch.tensor(boxes.corners)).numpy() >= min_iou
    return connected_components(linked)[1]


@given(st.integers(0, 2**32), st.sampled_from([1, 9, 60, 500]), st.integers(0, 2), st.sampled_from([0, 0, 0.11]))
def test_track_agrees_with_a_table_of_all_pairs(seed, count, gap, min_iou):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, count, items=rng.integers(1, 4))
    np.testing.assert_array_equal(track(boxes, gap, min_iou=min_iou), plain_track(boxes, gap, min_iou))


def test_threads_do_not_change_the_ids(monkeypatch):
    boxes = random_boxes(np.random.default_rng(0), 120_000, items=700)
    monkeypatch.setenv("VOLGRID_THREADS", "1")
    alone = track(boxes)
    monkeypatch.setenv("VOLGRID_THREADS", "3")
    np.testing.assert_array_equal(track(boxes), alone)
    assert alone.max() + 1 < len(boxes)


def test_a_lesion_that_splits_and_skips_a_frame():
    corners = [[0, 0, 10, 4], [0, 0, 2, 4], [8, 0, 11, 4], [8, 1, 9, 6], [50, 50, 52, 52]]
    boxes = Boxes(corners, item="a", frame=[2, 3, 3, 5, 3], label="cyst", score=[0.1, 0.7, 0.2, 0.3, 0.4])
    assert track(boxes, link=0).tolist() == track(boxes.replace(score=None)).tolist() == [0, 0, 0, 1, 2]
    ids = track(boxes, gap=1, link=0)
    lesions = track_boxes(boxes, ids)
    assert lesions.corners.tolist() == [[0, 0, 1, 11, 6, 5], [50, 50, 2, 52, 52, 3]]
    assert (lesions.item.tolist(), lesions.label.tolist()) == (["a"] * 2, ["cyst"] * 2)
    assert (lesions.score.tolist(), lesions.frame.tolist()) == ([0.7, 0.4], [0, 0])
    assert frame_ranges(boxes, ids).tolist() == [[2, 5], [3, 3]]
    assert frame_ranges(boxes, 70 - 9 * ids).tolist() == [[3, 3], [2, 5]]
    assert frame_boxes(lesions).frame.tolist() == [2, 3, 4, 5, 3]


def test_tracks_through_a_view_give_back_voxels_and_millimetres():
    grid = Grid((10, 20, 30), [[0, 0, 0.5, 0], [0, 1, 0, 0], [-3, 0, 0, 0], [0, 0, 0, 1]])
    lesions = Boxes([[2, 3, 1, 8, 7, 4], [20, 10, 6, 22, 15, 9]])
    view = View.of(grid, "coronal", size=224)
    flat = view.to_frames(lesions)
    back = track_boxes(flat, track(flat), view)
    np.testing.assert_allclose(back.corners, lesions.corners)
    np.testing.assert_allclose(sizes_mm(back, grid), [[3, 4, 9], [1, 5, 9]])


def test_tensors_and_no_boxes():
    boxes = Boxes(torch.tensor([[0.0, 0, 2, 2]] * 2), frame=torch.tensor([1, 2]))
    assert torch.equal(track(boxes), torch.tensor([0, 0]))
    assert track_boxes(boxes, track(boxes)).device == boxes.device
    empty = Boxes([], item=[], score=[])
    assert track_boxes(empty, track(empty)).corners.shape == (0, 6)
    assert (frame_boxes(empty).corners.shape, frame_ranges(empty, []).shape) == ((0, 4), (0, 2))


def test_bad_input_is_refused():
    flat = Boxes([[0, 0, 1, 1]] * 2, item=[1, 2], frame=[1, 2])
    for call, message in [
        (lambda: track(Boxes([[0, 0, 0, 1, 1, 1]])), "these are 3D"),
        (lambda: track(flat.corners), "takes Boxes"),
        (lambda: track(flat, gap=-1), "whole number"),
        (lambda: track(flat, min_iou=2), "between 0 and 1"),
        (lambda: track_boxes(flat, [0]), "one id per box"),
        (lambda: track_boxes(flat, [0, 0]), "another item"),
        (lambda: frame_boxes(Boxes([[0, 0, 0, 1, 1, 1e15]])), "limit"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_faint_false_box_does_not_lengthen_a_lesion():
    lesion, false = [[20, 20, 40, 40]] * 11, [[38, 38, 46, 46]] * 9
    boxes = Boxes(false + lesion, frame=np.arange(2, 22), score=[0.15] * 9 + [0.3, *[0.9] * 9, 0.3])
    assert frame_ranges(boxes, track(boxes)).tolist() == [[2, 10], [11, 21]]
    assert frame_ranges(boxes, track(boxes, link=0)).tolist() == [[2, 21]]
    touching = Boxes([[0, 0, 4, 4], [4, 4, 8, 8]], frame=[1, 2], score=[0.67, 0.66])
    assert track(touching).tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(10))
def test_equal_confidences_link_as_none_do(seed):
    """Each item's boxes share a confidence, so the path that weighs them must agree with the one that does not."""
    rng = np.random.default_rng(seed)
    low, items = rng.integers(0, 30, (200, 2)), rng.integers(0, 3, 200)
    boxes = Boxes(np.hstack([low, low + 5]), items, rng.integers(0, 9, 200), rng.integers(0, 2, 200), (items + 1) / 4)
    options = {"gap": seed % 3, "min_iou": 0.1 * (seed % 2)}
    assert track(boxes, **options).tolist() == track(boxes.replace(score=None), **options).tolist()


@given(st.integers(0, 2**32), st.sampled_from([0, 0.5, 1]), st.sampled_from([0.2, 0.5, 0.8]))
def test_boxes_below_the_threshold_do_not_change_the_tracks_of_the_others(seed, link, threshold):
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 12, (80, 2))
    boxes = Boxes(np.hstack([low, low + 8]), frame=rng.integers(1, 12, 80), score=rng.integers(1, 11, 80) / 10)
    kept = boxes.score >= threshold
    among_all, alone = track(boxes, link=link, threshold=threshold)[kept], track(boxes[kept], link=link)
    np.testing.assert_array_equal(among_all[:, None] == among_all, alone[:, None] == alone)
