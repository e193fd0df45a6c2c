"""Collects a detector's windows into boxes on the scan's own voxels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch

from volgrid.geometry import Boxes
from volgrid.geometry.box_mapping import moved_boxes, on_slices
from volgrid.metrics.boxes.merging import Windows, merge_windows
from volgrid.predict.networks.detections import WindowDetections
from volgrid.predict.volumes import InputVolume
from volgrid.store.box_sets import Thresholds
from volgrid.store.fields import Axis


class FoundBoxes(NamedTuple):
    """With a `slice_axis`, each box lies on one of the scan's slices along it. They are not linked into lesions yet."""

    boxes: Boxes
    slice_axis: Axis | None


@dataclass(frozen=True)
class BoxCollectorOptions:
    """The counterpart of `MaskOptions`. Its fields are what a run's stamp must tell apart, beside the model."""

    names: Mapping[int, str] | None
    thresholds: Thresholds | None

    def collector(self, volume: InputVolume, device: torch.device) -> "BoxCollector":
        return BoxCollector(volume)

    def host_bytes(self, volume: InputVolume) -> int:
        return volume.nbytes


class BoxCollector:
    def __init__(self, volume: InputVolume) -> None:
        self._tiling, self._placement = volume.tiling, volume.placement
        self._starts, self._passes = list[Sequence[int]](), list[WindowDetections]()

    def add(self, start: Sequence[int], output: Sequence[WindowDetections], logits: bool) -> None:
        self._starts.append(start)
        self._passes += output

    def finish(self) -> None:
        """The boxes are on the host already."""

    def result(self) -> FoundBoxes:
        pass_count = len(self._passes) // len(self._starts)
        numbers = np.repeat(np.arange(len(self._passes)), [len(one.scores) for one in self._passes])
        windows, passes = np.divmod(numbers, pass_count)
        corners, scores, labels = map(np.concatenate, zip(*self._passes, strict=True))
        tiling = Windows(np.array(self._starts), self._tiling.size, self._tiling.shape)
        merged = merge_windows(Boxes(corners, windows, None, labels, scores), passes, pass_count, tiling)

        boxes = moved_boxes(merged, self._placement.matrix, self._placement.shape)
        boxes = boxes[(boxes.extents > 0).all(axis=1)]
        if self._tiling.size[0] > 1:
            return FoundBoxes(boxes, None)
        axis = cast(Axis, int(np.abs(self._placement.matrix[:3, 0]).argmax()))
        return FoundBoxes(on_slices(boxes, axis), axis)  # the windows may be spaced otherwise
