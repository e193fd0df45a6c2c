"""What a dataset keeps of each session: all that reading it takes, as it was when the dataset was built."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from volgrid.data.levels import Levels
from volgrid.geometry import Boxes
from volgrid.geometry.warp import Floats
from volgrid.store.records import GridRecord, Layout, Matrix, When


class Source(Struct, frozen=True, array_like=True):
    """A stored array. `from_grid` leads to its indices from those of the session's grid; None if they are the same."""

    key: str
    layout: Layout
    levels: Levels
    from_grid: Matrix | None = None

    @property
    def to_grid(self) -> Floats:
        return np.eye(4) if self.from_grid is None else np.linalg.inv(self.from_grid)


class BoxSet(Struct, frozen=True, array_like=True):
    """Boxes in the voxels of one array, which `from_grid` leads to."""

    corners: Matrix
    labels: list[str]
    from_grid: Matrix | None = None

    @property
    def boxes(self) -> Boxes:
        return Boxes(np.array(self.corners).reshape(-1, 6), label=np.array(self.labels, object))


class Outlines(Struct, frozen=True):
    """A mask whose parts give an item's boxes, once it has been warped."""

    mask: Source
    names: dict[int, str]


class Lesions(Struct, frozen=True, array_like=True):
    """What patches are placed around: boxes on the session's grid, or with a `mask` the rows of its components."""

    rows: Matrix
    mask: Source | None = None


class Visit(Struct, frozen=True, array_like=True):
    """`grid` is the one that items are cut from. `images` has None for a sequence that the session lacks."""

    key: str
    date: When
    grid: GridRecord
    images: list[Source | None]
    mask: Source | None
    boxes: list[BoxSet] | Outlines
    reviewed: bool
    lesions: Lesions

    def sources(self) -> Iterator[Source]:
        outlined = self.boxes.mask if isinstance(self.boxes, Outlines) else None
        return filter(None, (*self.images, self.mask, outlined))
