"""IoU, GIoU and DIoU in plain torch: for gradients, and for devices without a fused kernel."""

from functools import reduce

import torch
from torch import Tensor

from volgrid_kernels.measures import DIOU, GIOU


def overlap(a: Tensor, b: Tensor, measure: int) -> Tensor:
    """Of boxes (..., 4 or 6) that broadcast together. No operation here is one that autocast narrows."""
    (a_low, a_high), (b_low, b_high) = a.chunk(2, dim=-1), b.chunk(2, dim=-1)
    shared = _product((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).clamp(min=0))
    union = _product(a_high - a_low) + _product(b_high - b_low) - shared
    iou = _ratio(shared, union)
    if measure not in (GIOU, DIOU):
        return iou
    hull = torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)
    if measure == GIOU:
        return iou - _ratio(_product(hull) - union, _product(hull))
    apart = ((a_low - b_low) + (a_high - b_high)) / 2
    return iou - _ratio((apart * apart).sum(dim=-1), (hull * hull).sum(dim=-1))


def any_bad(corners: Tensor) -> Tensor:
    """Whether a box is reversed or not finite, as a tensor, so that the caller chooses when to wait for it."""
    low, high = corners.detach().chunk(2, dim=-1)
    extents = high - low
    return ~((extents >= 0) & (extents < torch.inf)).all()


def _product(extents: Tensor) -> Tensor:
    return reduce(torch.mul, extents.unbind(dim=-1))  # the gradient of `prod` waits for the device, to look for zeros


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    """0 / 0 is 0, and so is its gradient."""
    defined = whole > 0
    return torch.where(defined, part / torch.where(defined, whole, 1), 0)
