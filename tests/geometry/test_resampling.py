import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.data.plain import sampled
from volgrid import Grid, InputError, resample

pytestmark = pytest.mark.torch

SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 14), st.integers(1, 20))
GRID = Grid((2, 3, 4), np.eye(4))


def random_grid(shape, rng):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() @ (np.diag(rng.uniform(0.5, 2, 3)) + 0.2 * np.eye(3, k=1))
    affine[:3, 3] = rng.uniform(-1, 1, 3) - affine[:3, :3] @ shape / 2
    return Grid(shape, affine)


@given(shape=SHAPES, other=SHAPES, classes=st.sampled_from([1, 2, 5, 300]), seed=st.integers(0, 10**6))
def test_each_mode_agrees_with_scipy(shape, other, classes, seed):
    rng = np.random.default_rng(seed)
    grid, onto = random_grid(shape, rng), random_grid(other, rng)
    scores = ndimage.gaussian_filter(rng.normal(size=(classes, *shape)), (0, *[seed % 3] * 3))
    points = np.moveaxis(grid.to_indices(onto.to_mm(np.moveaxis(np.indices(other), 0, -1))), -1, 0)
    want = np.array([sampled(one, points, 1) for one in scores])
    np.testing.assert_allclose(resample(scores, grid, onto), want, atol=1e-5)
    np.testing.assert_array_equal(resample(scores[0], grid, onto, "nearest"), sampled(scores[0], points, 0))
    labels = resample(scores, grid, onto, "argmax")
    np.testing.assert_allclose(np.take_along_axis(want, labels[None].astype(int), 0)[0], want.max(axis=0), atol=1e-5)
    assert not labels[~want.any(axis=0)].any()


@given(shape=SHAPES, other=SHAPES, dtype=st.sampled_from(["i2", "f4"]), seed=st.integers(0, 10**6))
def test_maps_that_keep_rows_agree_with_scipy(shape, other, dtype, seed):
    """They have kernels of their own: any zoom, flip and shift, with a turn about the rows or without."""
    rng, affine = np.random.default_rng(seed), np.eye(4)
    turn = Rotation.from_rotvec([0, 0, rng.uniform(-3, 3) * (seed % 2)]).as_matrix()
    affine[:3, :3] = turn * rng.uniform(0.3, 3, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(0, 1.2, 3) * shape - affine[:3, :3] @ other / 2
    voxels, grid, onto = rng.normal(0, 99, shape).astype(dtype), Grid(shape, np.eye(4)), Grid(other, affine)
    points = np.moveaxis(onto.to_mm(np.moveaxis(np.indices(other), 0, -1)), -1, 0)
    np.testing.assert_allclose(
        resample(voxels, grid, onto, "linear"), sampled(voxels.astype(float), points, 1), atol=1e-3
    )
    np.testing.assert_array_equal(resample(voxels, grid, onto, "nearest"), sampled(voxels, points, 0))
    scores = ndimage.gaussian_filter(rng.normal(size=(4, *shape)), (0, *[seed % 3] * 3))
    want, labels = np.array([sampled(one, points, 1) for one in scores]), resample(scores, grid, onto, "argmax")
    np.testing.assert_allclose(np.take_along_axis(want, labels[None].astype(int), 0)[0], want.max(axis=0), atol=1e-5)
    assert not labels[~want.any(axis=0)].any()


def test_argmax_gives_torchs_labels_and_a_tensor_for_a_tensor():
    scores = torch.randn(7, 6, 9, 11, generator=torch.Generator().manual_seed(0))
    steps = np.array([6 / 15, 9 / 20, 11 / 7])
    onto = Grid((15, 20, 7), np.vstack([np.c_[np.diag(steps), (steps - 1) / 2], [0, 0, 0, 1]]))
    want = torch.nn.functional.interpolate(scores[None], onto.shape, mode="trilinear")[0].argmax(0)
    assert torch.equal(resample(scores, Grid((6, 9, 11), np.eye(4)), onto, "argmax"), want.to(torch.uint8))


def test_a_class_that_is_second_everywhere_can_win_between_voxels():
    scores, line = np.array([[1, 0], [0, 1], [0.9, 0.9]]).reshape(3, 1, 1, 2), Grid((1, 1, 2), np.eye(4))
    assert resample(scores, line, Grid((1, 1, 3), np.diag([1, 1, 0.5, 1])), "argmax").tolist() == [[[0, 2, 1]]]


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "f2", "i8"])
def test_nearest_keeps_any_dtype(dtype):
    voxels, flipped = (
        np.arange(24).reshape(2, 3, 4).astype(dtype),
        Grid((2, 3, 4), np.diag([1, 1, -1, 1]) + 3 * np.eye(4, k=1) * [0, 0, 0, 1]),
    )
    result = resample(voxels, GRID, flipped, "nearest")
    assert result.dtype == dtype and np.array_equal(result, voxels[..., ::-1])
    assert np.array_equal(resample(voxels, GRID, flipped), result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 3, 4)), GRID, GRID, "cubic"), "mode is"),
        ((np.zeros((4, 3, 2)), GRID, GRID), r"shape \(4, 3, 2\)"),
        ((np.zeros((2, 3, 4)), GRID, GRID, "argmax"), r"\(class, slice"),
        ((np.zeros((2, 3, 4)), GRID, np.eye(4)), "each a Grid"),
        ((np.zeros((2, 3, 4)), GRID, Grid.unoriented((2, 3, 4))), "Only one of"),
        ((np.full((2, 3, 4), np.nan), GRID, GRID), "24 values are NaN"),
        ((np.full((2, 2, 3, 4), np.nan), GRID, GRID, "argmax"), "48 class scores are NaN"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        resample(*arguments)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f8"])
def test_labels_stay_labels(dtype):
    mask, finer = np.zeros((2, 3, 4), dtype), Grid((2, 3, 7), np.diag([1, 1, 0.5, 1]))
    mask[..., 2:] = 2
    assert set(np.unique(resample(mask, GRID, finer))) == {0, 2}
    assert set(np.unique(resample(mask, GRID, finer, "linear"))) == {0, 1, 2}


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_the_caller_states_what_lies_outside(mode):
    moved = resample(np.ones((2, 3, 4), "i2"), GRID, Grid((2, 3, 6), np.eye(4)), mode, outside=-1000)
    assert moved[0, 0].tolist() == [1, 1, 1, 1, -1000, -1000]
    with pytest.raises(InputError, match="not a value that uint8 holds"):
        resample(np.ones((2, 3, 4), "u1"), GRID, GRID, "nearest", outside=-1)


def test_a_result_past_the_limit_is_refused():
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        resample(np.ones((2, 3, 4)), GRID, Grid((10**5,) * 3, np.eye(4)))
