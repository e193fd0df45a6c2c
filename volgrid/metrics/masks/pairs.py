"""What a mask score is given: one label of two masks. Costly measures are taken once, when a score first asks."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.warp import Ints
from volgrid.metrics.masks.lesions import LesionMatch, match_lesions
from volgrid.metrics.masks.surfaces import OuterVoxels, SurfaceDistances, area_distances, voxel_distances
from volgrid_kernels.arrays import readonly
from volgrid_kernels.surfaces import count_overlaps, label_boxes
from volgrid_kernels.threads import run_blocks


class ComparedMasks:
    """Two uint8 or uint16 label arrays on one grid, with what is measured for all their labels in one pass."""

    def __init__(self, truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, *, by_area: bool) -> None:
        dtype = np.result_type(truth, predicted)
        self.truth = readonly(truth.astype(dtype, copy=False))
        self.predicted = readonly(predicted.astype(dtype, copy=False))
        self.grid = grid
        self._by_area = by_area
        self._label_count = np.iinfo(dtype).max + 1
        count = partial(count_overlaps, self.truth, self.predicted, self._label_count)
        self._counts = np.sum(run_blocks(count, len(truth), min_block=8), axis=0)

    def present_labels(self) -> list[int]:
        return list(np.flatnonzero(self._counts.any(axis=0)).tolist())

    def counts(self, label: int) -> list[int]:
        """The label's voxels in the reference, in the prediction and in both."""
        return list(self._counts[:, label].tolist()) if label < self._label_count else [0, 0, 0]

    def distances(self, label: int) -> SurfaceDistances:
        if not self._by_area:
            return voxel_distances(*self._outer_voxels, label, self.grid)
        box = tuple(map(slice, *self._label_boxes[label]))
        return area_distances(self.truth[box], self.predicted[box], label, self.grid)

    @cached_property
    def lesions(self) -> dict[int, LesionMatch]:
        return match_lesions(self.truth, self.predicted, self.grid)

    @cached_property
    def _outer_voxels(self) -> tuple[OuterVoxels, OuterVoxels]:
        return OuterVoxels.of(self.truth), OuterVoxels.of(self.predicted)

    @cached_property
    def _label_boxes(self) -> Ints:
        """The start and the end of a box round each label in both masks."""
        boxes = np.tile([self.grid.shape, (0, 0, 0)], (self._label_count, 1, 1))
        label_boxes(self.truth, boxes)
        label_boxes(self.predicted, boxes)
        return boxes


class MaskPair:
    """One label, or one region, of a reference and a prediction. All the scores of that label share one pair."""

    def __init__(self, masks: ComparedMasks, label: int, tolerance_mm: float) -> None:
        self._masks = masks
        self._label = label
        self._tolerance_mm = tolerance_mm
        self._truth_voxels, self._predicted_voxels, self._shared_voxels = masks.counts(label)

    @cached_property
    def truth(self) -> NDArray[np.bool_]:
        """Where the reference has the label, as a read-only (slice, row, column) array."""
        return readonly(self._masks.truth == self._label)

    @cached_property
    def predicted(self) -> NDArray[np.bool_]:
        """The same for the prediction."""
        return readonly(self._masks.predicted == self._label)

    @property
    def truth_voxels(self) -> int:
        return self._truth_voxels

    @property
    def predicted_voxels(self) -> int:
        return self._predicted_voxels

    @property
    def shared_voxels(self) -> int:
        return self._shared_voxels

    @property
    def grid(self) -> Grid:
        return self._masks.grid

    @property
    def spacing_mm(self) -> NDArray[np.float64]:
        """As (slice, row, column). Each is 1 where the reference has no spacing."""
        return self.grid.spacing_mm

    @property
    def voxel_ml(self) -> float:
        """NaN where the reference has no spacing, or no thickness."""
        return voxel_ml(self.grid)

    @property
    def tolerance_mm(self) -> float:
        """That of surface Dice."""
        return self._tolerance_mm

    @cached_property
    def distances(self) -> SurfaceDistances:
        """Between the two surfaces, so both masks must have the label."""
        if not (self.truth_voxels and self.predicted_voxels):
            raise InputError("An empty mask has no surface. Give a score that uses distances a worst= value.")
        return self._masks.distances(self._label)

    @property
    def lesions(self) -> LesionMatch:
        """How the connected parts of the two masks match."""
        return self._masks.lesions.get(self._label, LesionMatch())


def voxel_ml(grid: Grid) -> float:
    return grid.voxel_volume_mm3 / 1000 if grid.has_volume else math.nan
