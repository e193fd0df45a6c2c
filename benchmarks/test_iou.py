"""Pairwise IoU of 2,000 × 2,000 float32 boxes on one thread, in CPU time. Each peer gets its own kind of input."""

import time

import numpy as np
import powerboxes
import pytest
import torch
import torchvision
from monai.data import box_utils

import volgrid
from benchmarks.random_boxes import random_corners

COUNT = 2_000


@pytest.mark.headline
def test_iou_in_2d(race, record, one_thread):
    a, b = (random_corners(COUNT, 2, seed) for seed in (0, 1))
    tensors = torch.from_numpy(a), torch.from_numpy(b)
    peers = {
        "torchvision": lambda: torchvision.ops.box_iou(*tensors),
        "MONAI": lambda: box_utils.box_iou(*tensors),
        "powerboxes": lambda: powerboxes.iou_distance(a, b),
    }
    np.testing.assert_allclose(volgrid.box_iou(a, b), peers["torchvision"](), atol=1e-6)
    seconds = race(lambda: volgrid.box_iou(a, b), peers, rounds=9, clock=time.process_time)
    best = min(seconds[name] for name in peers)
    record("IoU 2,000², 2D, against the best peer", best / seconds["volgrid"], at_least=10, detail=seconds)


@pytest.mark.headline
def test_iou_in_3d(race, record, one_thread):
    a, b = (random_corners(COUNT, 3, seed) for seed in (0, 1))
    tensors = torch.from_numpy(a), torch.from_numpy(b)
    peers = {"MONAI": lambda: box_utils.box_iou(*tensors)}
    np.testing.assert_allclose(volgrid.box_iou(a, b), peers["MONAI"](), atol=1e-6)
    seconds = race(lambda: volgrid.box_iou(a, b), peers, rounds=9, clock=time.process_time)
    record("IoU 2,000², 3D, against MONAI", seconds["MONAI"] / seconds["volgrid"], at_least=25, detail=seconds)
