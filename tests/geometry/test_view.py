import json
from copy import deepcopy
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View, Window

LAYOUTS = list(product(permutations(range(3)), product((1, -1), repeat=3)))
RAS_SPACING = np.array([1.0, 2.0, 3.0])
# From an array whose axes run to the right, anterior and superior: what a radiologist expects to see.
DISPLAYS = {
    "axial": lambda ras: ras.transpose(2, 1, 0)[:, ::-1, ::-1],
    "coronal": lambda ras: ras.transpose(1, 2, 0)[:, ::-1, ::-1],
    "sagittal": lambda ras: ras.transpose(0, 2, 1)[:, ::-1, ::-1],
}
SIDES = {
    "axial": ("right", "left", "anterior", "posterior"),
    "coronal": ("right", "left", "superior", "inferior"),
    "sagittal": ("anterior", "posterior", "superior", "inferior"),
}


def lesion():
    ras = np.zeros((12, 10, 9), np.uint8)
    ras[7:11, 1:4, 2:4] = 1
    return ras


def stored_as(ras, order, signs):
    image = nibabel.Nifti1Image(ras, np.diag([*RAS_SPACING, 1])).as_reoriented(np.column_stack([order, signs]))
    return np.asarray(image.dataobj), Grid(image.shape, image.affine)


def box_of(mask):
    (spans,) = ndimage.find_objects(mask.astype(np.uint8))
    return [span.start for span in spans[::-1]] + [span.stop for span in spans[::-1]]


@pytest.mark.parametrize("plane", DISPLAYS)
def test_boxes_land_on_the_mask_in_all_48_layouts(plane):
    shown = DISPLAYS[plane](lesion())
    for order, signs in LAYOUTS:
        mask, grid = stored_as(lesion(), order, signs)
        view = View.of(grid, plane)
        x1, y1, z1, x2, y2, z2 = box_of(shown)
        scale = np.tile(np.divide(view.size, shown.shape[:0:-1]), 2)
        flat = view.to_frames(Boxes([box_of(mask)], label=["cyst"]))
        assert flat.frame.tolist() == list(range(z1 + 1, z2 + 1))
        assert set(flat.label) == {"cyst"}
        np.testing.assert_allclose(flat.corners, np.tile([x1, y1, x2, y2] * scale, (z2 - z1, 1)))
        assert view.sides == SIDES[plane]

        back = view.to_voxels(flat).corners
        np.testing.assert_allclose([*back[:, :3].min(0), *back[:, 3:].max(0)], box_of(mask))
        mm = view.to_mm(flat).corners
        np.testing.assert_allclose([*mm[:, :3].min(0), *mm[:, 3:].max(0)], [6.5, 1, 4.5, 10.5, 7, 10.5])


def test_the_default_is_the_acquired_plane_with_square_pixels():
    _, grid = stored_as(lesion(), (0, 1, 2), (1, 1, 1))
    view = View.of(grid)
    assert (view.plane, len(view), view.size) == ("sagittal", 12, (10, 14))
    assert View.of(grid, size=(100, 54)).padding == (30, 0, 30, 0)
    assert View.of(grid, size=54, pad=False).size == (40, 54)


@pytest.mark.parametrize(("order", "signs"), LAYOUTS[::5])
def test_one_voxel_is_the_same_box_however_it_is_flipped(order, signs):
    view = View.of(stored_as(np.ones((1, 1, 1), np.uint8), order, signs)[1])
    flat = view.to_frames(Boxes([[0, 0, 0, 1, 1, 1]]))
    assert flat.corners.tolist() == [[0, 0, *view.size]]
    assert view.to_voxels(flat).corners.tolist() == [[0, 0, 0, 1, 1, 1]]


@given(st.integers(0, 2**32), st.sampled_from(LAYOUTS), st.sampled_from(list(DISPLAYS)))
def test_chosen_slices_slabs_crops_and_padding_follow_the_mask(seed, layout, plane):
    rng = np.random.default_rng(seed)
    mask, grid = stored_as(lesion(), *layout)
    whole = View.of(grid, plane)
    depth, height, width = whole.shape
    left, top = rng.integers(0, 4, 2)
    crop = (left, top, width - rng.integers(4), height - rng.integers(4))
    slices, slab = rng.permutation(depth)[:5], int(rng.integers(1, 5))
    view = View.of(grid, plane, tuple(rng.integers(20, 90, 2)), slices, slab=slab, crop=crop)

    turned = mask.transpose(view.axes)[:, :: -1 if view.flips[0] else 1, :: -1 if view.flips[1] else 1]
    want = {}
    for frame, index in enumerate(slices, 1):
        picture = turned[max(index - (slab - 1) // 2, 0) : index + slab // 2 + 1].max(0)[top : crop[3], left : crop[2]]
        if picture.any():
            scale = np.tile(np.divide(view.resized, picture.shape[::-1]), 2)
            want[frame] = box_of(picture) * scale + np.tile(view.padding[:2], 2)
    got = view.to_frames(Boxes([box_of(mask)]))
    assert got.frame.tolist() == list(want)
    np.testing.assert_allclose(got.corners, np.reshape(list(want.values()), (-1, 4)))


def test_oblique_boxes_hug_the_points_of_the_box():
    rng = np.random.default_rng(0)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", [10, 25, -15], degrees=True).as_matrix() * [2, 1, 1]
    grid = Grid((20, 40, 30), affine)
    view = View.of(grid, (0.3, -0.4, -1))
    assert view.sides == SIDES["axial"]
    corners = np.array([5, 12, 4, 14, 30, 9])
    flat = view.to_frames(Boxes([corners]))

    inside = corners[:3] + np.clip(rng.uniform(-0.3, 1.3, (400_000, 3)), 1e-4, 1 - 1e-4) * (corners[3:] - corners[:3])
    points = view.resliced.to_indices(grid.to_mm(inside[:, ::-1] - 0.5))[:, ::-1] + 0.5
    frames = points[:, 2].astype(int) + 1
    assert flat.frame.tolist() == np.unique(frames).tolist()
    for box, frame in zip(flat.corners, flat.frame, strict=True):
        seen = points[frames == frame, :2]
        np.testing.assert_allclose(box, [*seen.min(0), *seen.max(0)], atol=0.1)  # the points are a sample
    back = view.to_voxels(flat)
    np.testing.assert_allclose(grid.to_mm(back.centres[:, ::-1] - 0.5), view.to_mm(flat).centres, atol=1e-9)
    assert (back.corners[:, :3].min(0) <= corners[:3]).all() and (back.corners[:, 3:].max(0) >= corners[3:]).all()


def test_slices_are_counted_spread_or_listed():
    grid = stored_as(lesion(), (2, 1, 0), (1, 1, -1))[1]  # stored from superior to inferior
    assert View.of(grid).slices == tuple(range(8, -1, -1))
    assert View.of(grid, slices=3).slices == (7, 4, 1)
    assert View.of(grid, slices=99).slices == View.of(grid).slices
    assert View.of(grid, slices=slice(2, 5)).slices == (4, 3, 2)
    assert View.of(grid, slices=[2, 5]).slices == (2, 5)


def test_a_scan_without_orientation_has_no_sides_or_planes():
    grid = Grid.unoriented((4, 320, 320))
    view = View.of(grid)
    assert (view.sides, view.plane, view) == (None, None, View.stored(grid))
    flipped = view.replace(flips=(True, False)).to_voxels(Boxes.from_xywh([[5, 20, 4, 10]], frame=[2]))
    assert flipped.corners.tolist() == [[5, 290, 1, 9, 300, 2]]
    for plane in ("axial", (0, 1, 1)):
        with pytest.raises(InputError, match="no patient orientation"):
            View.of(grid, plane)


def test_flat_empty_and_unseen_boxes():
    view = View.stored(Grid.unoriented((4, 8, 8)))
    boxes = Boxes([[1, 1, 2, 1, 3, 2], [1, 1, 4, 2, 2, 4], [9, 1, 0, 12, 2, 1], [1, 1, 4, 2, 2, 6]], item=range(4))
    flat = view.to_frames(boxes)
    assert (flat.item.tolist(), flat.frame.tolist()) == ([0, 1], [3, 4])
    assert (view.to_frames(Boxes([])).ndim, view.to_voxels(Boxes([])).ndim) == (2, 3)
    assert view.replace(slices=[2]).to_voxels(Boxes([[1, 1, 2, 2]])).corners.tolist() == [[1, 1, 2, 2, 2, 3]]
    for frame in (0, 5):
        with pytest.raises(InputError, match=f"frame {frame}, but this view has frames 1 to 4"):
            view.to_voxels(Boxes([[1, 1, 2, 2]], frame=[frame]))
    with pytest.raises(InputError, match="these are 2D"):
        view.to_frames(flat)


@pytest.mark.parametrize("plane", ["coronal", (1, 2, 3)])
def test_a_view_survives_json_and_copying(plane):
    view = View.of(stored_as(lesion(), *LAYOUTS[13])[1], plane, 64, 4, window=["lung", (0, 80), "slice:1:99"], slab=2)
    assert view.windows == (Window(-1350, 150, "values"), Window(0, 80, "values"), Window(1, 99, "slice"))
    for copy in (View.from_dict(json.loads(json.dumps(view.to_dict()))), deepcopy(view)):
        assert copy == view and hash(copy) == hash(view)
    with pytest.raises(InputError, match="not a saved view"):
        View.from_dict({"version": 1})
    with pytest.raises(InputError, match="version 2"):
        View.from_dict(view.to_dict() | {"version": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plane": "transverse"}, "axial, coronal"),
        ({"plane": (0, 0, 0)}, "not all zero"),
        ({"size": 0}, "from 1 to"),
        ({"size": 10**6}, "from 1 to"),
        ({"size": 1.5}, "whole numbers"),
        ({"slices": [12]}, "slices 0 to 11"),
        ({"slices": [1, 1]}, "none twice"),
        ({"slices": 0}, "at least one"),
        ({"slab": 0}, "slab"),
        ({"crop": (0, 0, 99, 5)}, "inside the slice"),
        ({"window": "lungs"}, "not a window"),
        ({"window": (5, 5)}, "higher one"),
        ({"window": "slice:1:101"}, "Percentiles"),
        ({"window": ["lung", "bone"]}, "three for RGB"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        View.of(stored_as(lesion(), *LAYOUTS[0])[1], **options)
