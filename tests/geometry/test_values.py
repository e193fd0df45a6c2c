import pickle

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from volgrid import Boxes, Grid, InputError


@pytest.mark.parametrize("seed", range(20))
def test_a_grid_agrees_with_nibabel(seed):
    rng, affine = np.random.default_rng(seed), np.eye(4)
    tilt = Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3)).as_matrix()
    affine[:3] = np.c_[
        tilt[:, rng.permutation(3)] * rng.uniform(0.5, 5, 3) * rng.choice([-1, 1], 3), rng.normal(0, 50, 3)
    ]
    grid, indices = Grid((4, 5, 6), affine), rng.uniform(0, 4, (7, 3))
    assert grid.axis_codes == "".join(nibabel.aff2axcodes(affine))
    np.testing.assert_allclose(grid.spacing_mm, nibabel.affines.voxel_sizes(affine))
    np.testing.assert_allclose(grid.to_mm(indices), nibabel.affines.apply_affine(affine, indices))
    np.testing.assert_allclose(grid.to_indices(grid.to_mm(indices)), indices)
    assert pickle.dumps(grid) == pickle.dumps(Grid(**grid.to_dict()))


@pytest.mark.parametrize(("shift_mm", "same"), [(0.0003, True), (0.5, False)])
def test_grids_match_within_rounding_only(shift_mm, same):
    moved = np.eye(4)
    moved[0, 3] = shift_mm
    first, second = Grid((9, 9, 9), np.eye(4)), Grid((9, 9, 9), moved)
    assert (first.matches(second), first.offset_mm(second)) == (same, pytest.approx(shift_mm))


def test_a_grid_without_an_orientation_has_no_plane():
    grid = Grid.unoriented((2, 3, 4), (5, 1, 2))
    assert (grid.plane, grid.axis_codes, grid.spacing_mm.tolist()) == (None, None, [5, 1, 2])


@pytest.mark.parametrize(
    ("shape", "affine"), [((0, 1, 1), np.eye(4)), ((1, 1, 1), np.diag([1, 0, 1, 1])), ((1, 1, 1), np.eye(4) * np.nan)]
)
def test_a_bad_grid_is_refused(shape, affine):
    with pytest.raises(InputError):
        Grid(shape, affine)


@pytest.mark.parametrize("before", [0, 300_000])
@pytest.mark.parametrize(
    ("box", "fault"), [([3, 0, 2, 1], "reversed"), ([0, np.nan, 1, 1], "not finite"), ([0, 0, np.inf, 1], "not finite")]
)
def test_a_bad_box_is_named_among_few_or_many(before, box, fault):
    with pytest.raises(InputError, match=f"Box {before}, .* is {fault}"):
        Boxes(np.vstack([np.zeros((before, 4)), box, box]))


@pytest.mark.parametrize("columns", [{"frame": [-1]}, {"frame": [1.5]}, {"item": [1, 2]}, {"score": [np.nan]}])
def test_a_bad_column_is_refused(columns):
    with pytest.raises(InputError):
        Boxes([[0, 0, 1, 1]], **columns)


def test_boxes_select_join_and_clip():
    boxes = Boxes.from_xywh([[-2, 0, 4, 4], [9, 0, 2, 2], [8, 8, 0, 0]], item=["a", "b", "c"], frame=[1, 2, 3])
    assert boxes.outside((8, 8)).tolist() == [False, True, False]
    assert boxes[0].clip((8, 8)).corners.tolist() == [[0, 0, 2, 4]]
    assert Boxes.concatenate([boxes[2], boxes[:0], boxes[:1]]).item.tolist() == ["c", "a"]
    assert not boxes.corners.flags.writeable
    with pytest.raises(InputError, match="Only some"):
        Boxes.concatenate([boxes, boxes.replace(item=None)])
