"""Collects a segmenter's windows into a mask, and its probabilities, on the scan's own voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.errors import InputError
from volgrid.geometry.labels import Labels
from volgrid.geometry.resampling import resample_indices
from volgrid.predict.masks.blend import Blend
from volgrid.predict.masks.canvas import Decision, DeviceCanvas, HostCanvas
from volgrid.predict.masks.largest import keep_largest, keep_largest_of_groups
from volgrid.predict.tiling import Part
from volgrid.predict.volumes import InputVolume
from volgrid_kernels import devices

CASE_BYTES = 640 << 20  # on the host, for a case's voxels, its mask and its unfinished sums together


class Segmentation(NamedTuple):
    """`probabilities` are (class or region, slice, row, column), without the first axis if there is one score."""

    mask: NDArray[Any]
    names: dict[int, str]
    probabilities: NDArray[np.float32] | None


@dataclass(frozen=True)
class MaskCollectorOptions:
    """Only the largest part is kept: of the labels of each of the `groups` together, and then of each of `largest`."""

    labels: Labels
    probabilities: bool = False
    largest: bool | Sequence[int] = False
    groups: Sequence[Sequence[int]] = ()

    def collector(self, volume: InputVolume, device: torch.device) -> "MaskCollector":
        return MaskCollector(self, volume, device)

    def host_bytes(self, volume: InputVolume) -> int:
        """Roughly what a case takes while it is read, or while it is written."""
        floats = 1 + self.labels.channels if self.probabilities else 1
        return max(volume.nbytes, 4 * floats * math.prod(volume.placement.shape))


class MaskCollector:
    """Scores are kept whole, on the host, only where probabilities are wanted."""

    def __init__(self, options: MaskCollectorOptions, volume: InputVolume, device: torch.device) -> None:
        self._options, self._placement, self._device = options, volume.placement, device
        self._tiling, self._room = volume.tiling, CASE_BYTES - volume.nbytes - math.prod(volume.placement.shape)
        self._blend: Blend | None = None
        self._canvas: HostCanvas | DeviceCanvas | None = None
        self._mask: NDArray[Any] = np.empty(0, np.uint8)
        self._scores: Tensor | None = None
        self._channels, self._logits = 0, True

    def add(self, start: Sequence[int], scores: Tensor, logits: bool) -> None:
        labels = self._options.labels
        painting = labels.painting(len(scores))
        if painting is None and labels.ignore == len(scores) - 1:
            scores = scores[:-1]
        if self._channels not in (0, len(scores)):
            raise InputError(
                f"The model gave {self._channels} scores a voxel, and then {len(scores)}. Give one number."
            )
        self._channels, self._logits = len(scores), logits
        decision = Decision(len(scores), painting, 0.0 if logits else 0.5)
        if self._blend is None or self._canvas is None:  # the first window tells how many classes there are
            self._blend = Blend(self._tiling, self._placement.interpolates, len(scores), self._device, self._room)
            self._canvas = self._new_canvas(decision)
        for blended in self._blend.add(start, scores.to(self._device)):
            if part := self._placement.from_windows(blended):
                self._canvas.paint(part, decision)
                self._keep(part)

    def finish(self) -> None:
        assert self._canvas is not None
        self._mask = self._canvas.mask()
        self._blend = self._canvas = None

    def result(self) -> Segmentation:
        mask = self._placement.onto_scan(self._mask)
        keep_largest_of_groups(mask, self._options.groups)
        keep_largest(mask, self._options.largest)
        return Segmentation(mask, self._options.labels.written(self._channels), self._probabilities())

    def _new_canvas(self, decision: Decision) -> HostCanvas | DeviceCanvas:
        if devices.uses_numba(self._device):
            return HostCanvas(self._placement, decision)
        return DeviceCanvas(self._placement, decision, self._device)

    def _keep(self, part: Part) -> None:
        if not self._options.probabilities:
            return
        if self._scores is None:
            self._scores = torch.from_numpy(np.empty((self._channels, *self._placement.scores_shape), np.float32))
        self._scores[:, *part.region] = part.scores

    def _probabilities(self) -> NDArray[np.float32] | None:
        if self._scores is None:
            return None
        placement = self._placement
        exclusive = self._options.labels.painting(self._channels) is None
        scores = resample_indices(self._scores.numpy(), np.linalg.inv(placement.matrix), placement.shape, "linear")
        self._scores = None
        if self._logits:
            for plane in torch.from_numpy(scores).unbind(1):
                plane.copy_(plane.softmax(0) if exclusive else plane.sigmoid())
        background = np.zeros((self._channels, 1, 1, 1), np.float32)
        background[0] = exclusive
        scores = placement.onto_scan(scores, background)
        return scores[0] if len(scores) == 1 else scores
