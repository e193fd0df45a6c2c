"""From blended scores on a case's grid to labels and probabilities on its scan's own voxels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.labels import Labels
from volgrid.geometry.parts import parts_of
from volgrid.geometry.resampling import resample_indices
from volgrid.geometry.sampling import best_classes, label_dtype, sample_argmax
from volgrid.geometry.warp import Floats, Warp, crop_matrix
from volgrid.predict.blend import Finished

_SEAM = 1e-6  # neighbouring parts both take the points on their border, so that rounding leaves none out


class Canvas:
    """Takes the parts of scores over a grid of `shape`, from which `to_scan` leads to a scan of `scan_shape`.

    Scores are interpolated linearly at the scan's voxels before they become labels. They are kept whole only for
    `probabilities`.
    """

    def __init__(
        self, shape: Sequence[int], to_scan: Floats, scan_shape: Sequence[int], labels: Labels, probabilities: bool
    ) -> None:
        self._shape, self._to_scan, self._labels, self._keeps = shape, to_scan, labels, probabilities
        self._same = tuple(shape) == tuple(scan_shape) and np.allclose(to_scan, np.eye(4), atol=1e-9)
        self.mask: NDArray[Any] = np.zeros(scan_shape, np.uint8)
        self._scores, self._logits, self.channels = np.empty(0, np.float32), True, 0

    def add(self, part: Finished, logits: bool) -> None:
        start, scores, self._logits = part.start, part.scores.numpy(force=True), logits
        painting = self._labels.painting(len(scores))
        if painting is None and self._labels.ignore == len(scores) - 1:
            scores = scores[:-1]
        if not self.channels:
            self.channels, values = len(scores), [value for _, value in painting or ()]
            self.mask = self.mask.astype(label_dtype(max([len(scores) - 1, *values]) + 1), copy=False)
            self._scores = np.empty((len(scores), *self._shape) if self._keeps else 0, np.float32)
        if self._keeps:
            self._scores[:, *map(slice, start, start + scores.shape[1:])] = scores
        if painting is None:
            self._best(start, scores, None)
        for channel, value in painting or ():
            self._best(start, np.stack([np.full_like(scores[0], 0 if logits else 0.5), scores[channel]]), value)

    def probabilities(self) -> NDArray[np.float32]:
        """(class or region, slice, row, column), without the first axis if there is one score."""
        scores = resample_indices(self._scores, np.linalg.inv(self._to_scan), self.mask.shape, "linear")
        for plane in torch.from_numpy(scores).unbind(1) if self._logits else ():
            plane.copy_(plane.softmax(0) if self._labels.painting(len(scores)) is None else plane.sigmoid())
        return scores[0] if len(scores) == 1 else scores

    def _best(self, start: Any, scores: NDArray[np.float32], value: int | None) -> None:
        """Writes the best class, or else `value` where that is not class 0."""
        final = np.subtract(scores.shape[1:], 1)
        if self._same:
            target, best = self.mask[*map(slice, start, start + final + 1)], best_classes(scores)
        else:
            part = self._to_scan @ crop_matrix(start)
            near, far = Warp(part @ crop_matrix(-1), tuple(final + 3)).bounds(self.mask.shape)
            last = np.where(start + final + 1 < self._shape, final + _SEAM, np.inf)
            target = self.mask[*map(slice, near, far)]
            best = target if value is None else np.zeros_like(target)
            warp = Warp(np.linalg.solve(part, crop_matrix(near)), tuple(far - near))
            sample_argmax(scores, warp, best, [np.where(start, -_SEAM, -np.inf), last])
        if value is not None:
            target[best != 0] = value
        elif best is not target:
            target[...] = best


def checked_largest(largest: bool | Sequence[int]) -> bool | tuple[int, ...]:
    if not isinstance(largest, bool) and (np.ndim(largest) != 1 or np.array([1, *largest]).dtype.kind != "i"):
        raise InputError(f"largest is True, or a list of labels such as [1]; not {largest!r}.")
    return largest if isinstance(largest, bool) else tuple(map(int, largest))


def keep_largest(mask: NDArray[Any], labels: bool | Sequence[int]) -> NDArray[Any]:
    """Clears all but the largest 26-connected part of each of `labels`. True stands for every label."""
    if not labels:
        return mask
    parts = parts_of(mask)
    order = np.argsort(-parts.voxels, kind="stable")
    dropped = np.isin(parts.labels, parts.labels if labels is True else labels)
    dropped[order[np.unique(parts.labels[order], return_index=True)[1]]] = False
    mask[parts.painted(dropped).view(np.bool_)] = 0
    return mask
