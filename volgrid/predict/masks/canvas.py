"""Paints labels on a scan's voxels from parts of blended scores. Scores are interpolated linearly at each voxel, and
only then become labels. One canvas works in numba on the host, and one in torch on any device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.geometry.resampling import best_classes, label_dtype, require_classes, require_finite, sample_argmax
from volgrid.geometry.warp import Floats, Warp, crop_matrix
from volgrid.predict.tiling import Part, Placement
from volgrid_kernels import warp_torch

_SEAM = 1e-4  # neighbouring parts both take the points on their border, so that rounding leaves none out
_SLAB_SCORES = 1 << 27  # interpolated at a time on a device


class Decision(NamedTuple):
    """How scores become labels. Without a `painting`, the highest of the `classes` wins. Otherwise each of its
    (channel, label) is written in turn where that channel is above `threshold`."""

    classes: int
    painting: list[tuple[int, int]] | None
    threshold: float

    @property
    def dtype(self) -> type:
        values = [value for _, value in self.painting or ()]
        return label_dtype(max([self.classes - 1, *values]) + 1)


class _Reach(NamedTuple):
    """The `region` of the mask that a part may paint, the `warp` from there to the part, and the least and the greatest
    point that is the part's to paint."""

    region: tuple[slice, ...]
    warp: Warp
    limits: Floats

    @classmethod
    def of(cls, part: Part, placement: Placement) -> "_Reach":
        lengths = np.array(part.scores.shape[1:])
        to_mask = placement.matrix @ crop_matrix(part.start)
        near, far = Warp(to_mask @ crop_matrix(-1), tuple(lengths + 2)).bounds(placement.shape)
        least = np.where(part.start > 0, -_SEAM, -np.inf)
        greatest = np.where(part.start + lengths < placement.scores_shape, lengths - 1 + _SEAM, np.inf)
        warp = Warp(np.linalg.solve(to_mask, crop_matrix(near)), tuple((far - near).tolist()))
        return cls(tuple(map(slice, near, far)), warp, np.array([least, greatest]))


class HostCanvas:
    def __init__(self, placement: Placement, decision: Decision) -> None:
        self._placement, self._same_grid = placement, _is_same_grid(placement)
        self._mask: NDArray[Any] = np.zeros(placement.shape, decision.dtype)

    def paint(self, part: Part, decision: Decision) -> None:
        scores = part.scores.numpy()
        if decision.painting is None:
            self._paint_best(part, scores, None)
        for channel, value in decision.painting or ():
            against_threshold = np.stack([np.full_like(scores[0], decision.threshold), scores[channel]])
            self._paint_best(part, against_threshold, value)

    def mask(self) -> NDArray[Any]:
        return self._mask

    def _paint_best(self, part: Part, scores: NDArray[np.float32], value: int | None) -> None:
        """Writes the best class, or else `value` where that is not class 0."""
        if self._same_grid:
            target, best = self._mask[part.region], best_classes(scores)
        else:
            region, warp, limits = _Reach.of(part, self._placement)
            target = self._mask[region]
            best = target if value is None else np.zeros_like(target)
            sample_argmax(scores, warp, best, limits)
        if value is not None:
            target[best != 0] = value
        elif best is not target:
            target[...] = best


class DeviceCanvas:
    """Nothing waits for the device until the mask is asked for."""

    def __init__(self, placement: Placement, decision: Decision, device: torch.device) -> None:
        require_classes(decision.classes)
        self._placement, self._same_grid = placement, _is_same_grid(placement)
        dtype = torch.uint8 if decision.dtype is np.uint8 else torch.int16
        self.labels = torch.zeros(placement.shape, dtype=dtype, device=device)
        self._not_finite = torch.zeros((), dtype=torch.int64, device=device)

    def paint(self, part: Part, decision: Decision) -> None:
        self._not_finite += part.scores.isfinite().logical_not_().sum()
        if self._same_grid:
            self.labels[part.region] = self._decided(part.scores, decision)
            return
        region, warp, limits = _Reach.of(part, self._placement)
        scores = part.scores.contiguous()[None]
        shape = warp_torch.sent([scores.shape[2:]], scores.device)
        least, greatest = warp_torch.sent(limits, scores.device)
        slices, rows, columns = warp.shape
        step = max(_SLAB_SCORES // (max(decision.classes, 16) * rows * columns), 1)  # a point takes 16 scores' room
        for first in range(0, slices, step):
            target = self.labels[region][first : first + step]
            matrix = warp_torch.sent([warp.matrix @ crop_matrix([first, 0, 0])], scores.device)
            points = warp_torch.mapped(warp_torch.indices(target.shape, scores.device)[None], matrix)
            own = warp_torch.within(points, shape)[0, 0] & ((points[0] >= least) & (points[0] <= greatest)).all(-1)
            labels = self._decided(warp_torch.linear(scores, points, shape)[0], decision)
            target.copy_(torch.where(own, labels, target))

    def mask(self) -> NDArray[Any]:
        mask = self.labels.to("cpu", non_blocking=True)
        require_finite(int(self._not_finite))  # this waits for the copy too
        return mask.numpy()

    def _decided(self, scores: Tensor, decision: Decision) -> Tensor:
        if decision.painting is None:
            return scores.max(0).indices.to(self.labels.dtype)  # on a CPU, argmax takes many times as long
        labels = self.labels.new_zeros(scores.shape[1:])
        for channel, value in decision.painting:
            labels.masked_fill_(scores[channel] > decision.threshold, value)
        return labels


def _is_same_grid(placement: Placement) -> bool:
    return placement.scores_shape == placement.shape and np.allclose(placement.matrix, np.eye(4), atol=1e-9)
