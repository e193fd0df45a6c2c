import numpy as np
import pytest
import torch
from monai.apps.detection.transforms.box_ops import convert_mask_to_box

from volgrid.errors import InputError
from volgrid.geometry import Boxes, from_monai, from_nndetection, to_monai, to_nndetection

pytestmark = pytest.mark.torch

BOX = Boxes([[30, 10, 3, 41, 17, 6]])
MASK = np.zeros((20, 48, 64), np.int16)
MASK[3:6, 10:17, 30:41] = 1


@pytest.mark.parametrize(("axes", "mask"), [("zyx", MASK), ("xyz", MASK.T), ("yxz", MASK.transpose(1, 2, 0))])
def test_orders_match_the_box_of_the_mask(axes, mask):
    monai, _ = convert_mask_to_box(mask[None] - 1)
    np.testing.assert_array_equal(to_monai(BOX, axes=axes), monai)
    np.testing.assert_array_equal(from_monai(monai, axes=axes).corners, BOX.corners)

    a, b, c = np.nonzero(mask)
    nndetection = [[a.min() - 1, b.min() - 1, a.max() + 1, b.max() + 1, c.min() - 1, c.max() + 1]]
    np.testing.assert_array_equal(to_nndetection(BOX, axes=axes), nndetection)
    np.testing.assert_array_equal(from_nndetection(nndetection, axes=axes).corners, BOX.corners)


def test_tensors_stay_tensors_and_wrong_axes_are_refused():
    boxes = from_nndetection(torch.tensor([[1.0, 2, 5, 9]]), axes="yx", label=["cyst"])
    assert torch.equal(to_monai(boxes, axes="xy"), torch.tensor([[3.0, 2, 9, 5]], dtype=torch.float64))
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        to_monai(BOX, axes="yx")
    with pytest.raises(InputError, match="an order of x, y"):
        to_monai(BOX, axes="ijk")
