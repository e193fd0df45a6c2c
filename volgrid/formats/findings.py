"""What every reader of an annotation file returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, Grid

TO_RAS = {"LPS": np.array([-1.0, -1.0, 1.0]), "RAS": np.ones(3)}


@dataclass(frozen=True, slots=True)
class Mark:
    """A finding on the scan `name`, as (n, 3) points in RAS mm, each the centre of a ball of `radius_mm`."""

    name: str
    place: str
    label: str
    points_mm: NDArray[np.float64]
    radius_mm: float = 0.0
    score: float | None = None
    whole_voxels: bool = False
    sentence: str = ""

    def corners(self, grid: Grid) -> NDArray[np.float64]:
        """The least box round it, or with `whole_voxels` round the voxels that its points lie in."""
        edges = grid.to_indices(self.points_mm) + 0.5
        reach = self.radius_mm * np.linalg.norm(np.linalg.inv(grid.affine[:3, :3]), axis=1)
        low, high = (edges.min(axis=0) - reach).round(6), (edges.max(axis=0) + reach).round(6)
        low, high = (np.floor(low), np.floor(high) + 1) if self.whole_voxels else (low, high)
        return np.r_[low[::-1], high[::-1]]


@dataclass(frozen=True, slots=True)
class AnnotationFile:
    """What one file says. Scans are named by key, by their file's name, or by "" where the file does not say.

    `reviewed` gives each scan that the file names, with the place where it first does. `boxes` has six corners in
    voxels, the scan's name as `item`, and one of `places` each. `marks` are in millimetres instead. A `public` table
    covers more scans than most people hold, and fastMRI+'s boxes are on slices flipped top to bottom. `grids` has
    the grid that a scan was drawn on, where the file tells. `sentences` has one for each box, if the file has any,
    and `labels` of whole scans come with theirs. `on_frames` says that the boxes were drawn on frames, however thick.

    The rest are for a box set. `is_box_set` if the file says that it is no reference. `lesions` names each box's,
    if the file does. `training_scans` names those that the model was fitted on. A detector's results on an exported
    data set have the keys of the `other_scans`, in the splits that the results are not of.
    """

    path: Path
    reviewed: dict[str, str]
    boxes: Boxes = field(default_factory=lambda: Boxes(np.empty((0, 6)), item=np.empty(0, object)))
    places: list[str] = field(default_factory=list)
    labels: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    grids: dict[str, Grid] = field(default_factory=dict)
    public: Literal["fastMRI+", "LUNA16"] | None = None
    sentences: list[str] = field(default_factory=list)
    on_frames: bool = False
    is_box_set: bool = False
    lesions: list[str] = field(default_factory=list)
    training_scans: frozenset[str] = frozenset()
    other_scans: frozenset[str] = frozenset()
