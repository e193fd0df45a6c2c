"""A stand-in for a trained network. It has a module of its own, so that loading it imports nothing else."""

import os
import time
from pathlib import Path

import torch


class Bands(torch.nn.Module):
    """A network whose classes are bands of the mean value in blocks of 8 voxels a side.

    Filling its output takes seconds all the same, so it adds its CPU time to the file that BANDS_SECONDS names, if any.
    """

    def __init__(self, input_channels, num_classes, **_):
        super().__init__()
        self.levels = torch.nn.Parameter(torch.linspace(-28, 8, num_classes).view(-1, 1, 1, 1))

    def forward(self, windows):
        start = time.thread_time()
        scores = -(torch.nn.functional.avg_pool3d(windows, 8) - self.levels).abs()
        count, classes, z, y, x = scores.shape
        blocks = scores.view(count, classes, z, 1, y, 1, x, 1).expand(-1, -1, -1, 8, -1, 8, -1, 8)
        scores = blocks.reshape(count, classes, *windows.shape[2:])
        if "BANDS_SECONDS" in os.environ:
            with Path(os.environ["BANDS_SECONDS"]).open("a") as file:
                print(time.thread_time() - start, file=file)
        return scores
