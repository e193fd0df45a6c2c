import json

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from volgrid.errors import InputError
from volgrid.geometry import Grid, View
from volgrid.geometry.tracking import frame_ranges, track, track_boxes
from volgrid.metrics.masks.boxes import mask_boxes, mask_tracks

pytestmark = pytest.mark.torch


def recovered(path):
    """Over three planes: the multi-slice lesions whose boxes `track` groups exactly, and how many there are."""
    image = nibabel.load(path)
    mask, grid = np.asarray(image.dataobj).T, Grid(image.shape[::-1], image.affine[:, [2, 1, 0, 3]])
    exact = total = 0
    for plane in ("axial", "coronal", "sagittal"):
        boxes, lesions = mask_tracks(mask, View.of(grid, plane))
        ids, (first, last) = track(boxes), frame_ranges(boxes, lesions).T
        for lesion in np.flatnonzero(last > first):
            own = lesions == lesion
            exact += np.array_equal(own, ids == ids[own][0])
            total += 1
    return exact, total


@pytest.mark.parametrize("name", ["ms-longitudinal/gt.nii.gz", "ct-organs/labels.nii.gz"])
def test_track_recovers_real_lesions_from_their_boxes(shared_data, name):
    exact, total = recovered(shared_data / "scans" / name)
    assert total > 20 and exact / total >= 0.95


def test_the_real_mask_has_its_known_number_of_lesions(shared_data):
    name = "ms-longitudinal/gt.nii.gz"
    expected = json.loads((shared_data / "scans/expected.json").read_text())[name]
    assert len(mask_boxes(nibabel.load(shared_data / "scans" / name).dataobj)) == expected["components_26"]


@given(st.integers(0, 2**32), st.sampled_from(["axial", "coronal", "sagittal"]))
def test_boxes_and_tracks_agree_with_scipy(seed, plane):
    rng = np.random.default_rng(seed)
    mask = rng.choice([0, 3, 700], (5, 8, 11), p=[0.86, 0.07, 0.07])
    want = []
    for value in (3, 700):
        lesions, count = ndimage.label(mask == value, np.ones((3, 3, 3)))
        for lesion in range(1, count + 1):
            voxels = np.argwhere(lesions == lesion)[:, ::-1]
            want.append([value, *voxels.min(0), *voxels.max(0) + 1])
    solid = mask_boxes(mask)
    assert sorted(np.column_stack([solid.label, solid.corners]).tolist()) == sorted(want)

    view = View.of(Grid(mask.shape, np.diag([2, -1, 1, 1])), plane, size=50)
    joined = track_boxes(*mask_tracks(mask, view), view)
    np.testing.assert_allclose(joined.corners, solid.corners, atol=1e-9)
    np.testing.assert_array_equal(joined.label, solid.label)


def test_a_forked_lesion_has_a_box_for_each_branch():
    mask = torch.zeros(3, 4, 9, dtype=torch.bool)
    mask[1, 1, 2:8] = mask[2, 1:3, 2] = mask[2, 1, 7] = True
    boxes, ids = mask_tracks(mask)
    assert boxes.corners.tolist() == [[2, 1, 8, 2], [2, 1, 3, 3], [7, 1, 8, 2]]
    assert boxes.frame.tolist() == [2, 3, 3] and torch.equal(ids, torch.zeros(3, dtype=torch.int64))


def test_empty_and_wrong_masks():
    empty = np.zeros((2, 3, 4))
    assert (mask_boxes(empty).corners.shape, mask_tracks(empty)[0].corners.shape) == ((0, 6), (0, 4))
    for arguments, message in [
        ((empty[0],), "slice, row, column"),
        ((empty + 0.5,), "Threshold it"),
        ((empty, View.of(Grid.unoriented((4, 3, 2)))), "the view is of a scan"),
        ((empty, View.of(Grid(empty.shape, np.eye(4)), (1, 1, 1))), "oblique"),
    ]:
        with pytest.raises(InputError, match=message):
            mask_tracks(*arguments)
