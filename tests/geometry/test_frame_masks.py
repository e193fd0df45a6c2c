import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.lesion_cohort import GRID, balls
from volgrid import Boxes, Grid, View, render
from volgrid.errors import InputError


@st.composite
def views(draw):
    """Of a grid that is stored in any order and direction. No frame has fewer pixels than voxels."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[rng.permutation(3)] * rng.choice([-2, -1, 1, 2], 3)
    grid = Grid(tuple(rng.integers(4, 10, 3)), affine)
    view = View.of(grid, draw(st.sampled_from(["axial", "coronal", "sagittal"])))
    depth, height, width = view.shape
    crop = (*rng.integers(0, 2, 2), width - rng.integers(2), height - rng.integers(2))
    return view.replace(
        slices=rng.permutation(depth)[: rng.integers(1, depth + 1)],
        flips=rng.random(2) < 0.5,
        crop=crop,
        resized=rng.integers(10, 40, 2),
        padding=rng.integers(0, 5, 4),
    )


@given(views())
def test_each_voxel_takes_the_pixel_under_its_centre(view):
    """The boxes' own mapping says which pixel that is."""
    masks = np.random.default_rng(0).integers(1, 200, (len(view), *view.size[::-1]), np.uint8)
    voxels = np.argwhere(np.ones(view.grid.shape, bool))
    shown = view.to_frames(Boxes(np.hstack([voxels[:, ::-1], voxels[:, ::-1] + 1]), item=np.arange(len(voxels))))
    shown = shown[(shown.extents > 0).all(axis=1)]
    x, y = ((shown.corners[:, :2] + shown.corners[:, 2:]) / 2 + 1e-9).astype(int).T
    wanted = np.zeros(view.grid.shape, np.uint8)
    wanted[*voxels[shown.item].T] = masks[shown.frame - 1, y, x]
    np.testing.assert_array_equal(view.mask_to_voxels(masks), wanted, strict=True)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.mark.parametrize(
    ("options", "least"),
    [({}, 1), ({"plane": "sagittal", "size": (200, 130)}, 0.99), ({"size": 30}, 0.9), ({"plane": (1, 2, 3)}, 0.93)],
)
def test_a_rendered_mask_comes_back_where_it_was(options, least):
    turned = np.eye(4)
    turned[:3, :3] = Rotation.from_euler("xy", (10, 15), degrees=True).as_matrix()
    grid = GRID.with_affine(turned @ GRID.affine)
    mask = balls(grid.shape, [(5, 14, 34)], [(3.5, 8, 11)])
    view = View.of(grid, window=(0, 1), **options)
    back = view.mask_to_voxels(render.frames(mask.astype(np.float32), view) > 127)
    assert back.dtype == bool and dice(back, mask) >= least


@pytest.mark.parametrize("name", ["m3d", "radfm"])
def test_a_mask_on_a_whole_volume_models_array_comes_back(name):
    mask = balls(GRID.shape, [(5, 14, 34)], [(3.5, 8, 11)])
    scan = (mask * 100 + 10).astype(np.float32)
    view = render.VOLUME_PRESETS[name].view(render.volumes.Renderable(scan, grid=GRID))
    assert dice(view.mask_to_voxels(render.volume(scan, view)[0] > 0.5), mask) > 0.9


def test_a_mask_is_as_thick_as_its_frame():
    view = View.of(GRID, slices=[4, 5], slab=3)
    masks = np.zeros((2, *view.size[::-1]), bool)
    masks[0, 3, 3] = True
    assert np.flatnonzero(view.mask_to_voxels(masks).any(axis=(1, 2))).tolist() == [3, 4, 5]


def test_masks_of_another_size_are_refused_and_one_frame_needs_no_axis():
    view = View.of(GRID, slices=[4], size=64)
    assert view.mask_to_voxels(np.ones((64, 64), bool))[4].all()
    with pytest.raises(InputError, match=r"\(1, 64, 64\)"):
        view.mask_to_voxels(np.ones((1, 32, 32)))
