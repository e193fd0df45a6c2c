"""A field is what a network's windows slide over: one case as the network's input, with the way back to its scan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from volgrid.data.augment.spatial import left_right_axis
from volgrid.data.cases import Case
from volgrid.data.cohort import Selection
from volgrid.data.read import Reader
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import GridSampler
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.warp import Warp, crop_matrix, moved
from volgrid.ingest import ingest
from volgrid.ingest.plan import Found
from volgrid.predict.blend import Blend
from volgrid.predict.outputs import Canvas
from volgrid.store import Scan, Session, Store, open
from volgrid.store.nifti_arrays import Header
from volgrid.store.records import Layout
from volgrid.store.snapshot import layout_of

SCRATCH_SESSION = "case/1"


class Field:
    """`header` is that of the scan whose voxels the results lie on. `side` is the axis from left to right, if known."""

    def __init__(self, header: Header, blend: Blend, canvas: Canvas, side: int | None) -> None:
        self.header, self.blend, self.canvas, self.side = header, blend, canvas, side

    def fill(self, start: Sequence[int], window: NDArray[np.float32]) -> None:
        raise NotImplementedError

    def add(self, start: Sequence[int], scores: Tensor, logits: bool) -> None:
        self.canvas.add(self.blend.add(start, scores), logits)

    def mask(self) -> NDArray[Any]:
        return self.canvas.mask

    def probabilities(self) -> NDArray[np.float32]:
        return self.canvas.probabilities()


class Prepared(NamedTuple):
    """A stored session: the `layouts` of its scans by key, all else that its `field` depends on, and that field."""

    session: str
    layouts: dict[str, Layout]
    identity: Any
    field: Callable[[], Field]


class Inputs(Protocol):
    """How a kind of model takes its cases. Its `repr` says all that bears on the results."""

    @property
    def probabilities(self) -> bool: ...

    def of_session(self, store: Store, session: Session) -> Prepared: ...

    def of_files(self, scans: Sequence[Found], scratch: Path, resample: bool) -> Field: ...


@dataclass(frozen=True)
class RecipeInputs:
    """Cases as a dataset with this recipe reads them."""

    recipe: Recipe
    tiles: GridSampler
    probabilities: bool = False

    def of_case(self, store: Store, case: Case) -> Prepared:
        layouts = {source.key: source.layout for source in case.images if source}
        return Prepared(case.key, layouts, (case.grid, case.images), lambda: _CaseField(self, store, case))

    def of_session(self, store: Store, session: Session) -> Prepared:
        scans_of(session, self.recipe.sequences)
        visit = Selection().visit(session, self.recipe.sequences)
        assert visit is not None
        return self.of_case(store, Case.of(visit, self.recipe, Selection()))

    def of_files(self, scans: Sequence[Found], scratch: Path, resample: bool) -> Field:
        """Through a temporary store, so that they are read exactly as in training."""
        for (name, rule), scan in zip(self.recipe.normalise.items(), scans, strict=True):
            key, kind = f"{SCRATCH_SESSION}/{name}", "mask" if rule == "labels" else "image"
            if failed := ingest(scan.paths, scratch, key=key, kind=kind, resample=resample, workers=1).failed:
                raise InputError(failed[0])
        return self.of_session(store := open(scratch), store[SCRATCH_SESSION]).field()


def scans_of(session: Session, sequences: Sequence[str]) -> list[Scan]:
    if absent := [name for name in sequences if name not in session]:
        raise InputError(f"It lacks the model's {absent[0]}, and has {', '.join(session)}. Rename one with volgrid mv.")
    return [session[name] for name in sequences]


def layouts_of(scans: Sequence[Scan]) -> dict[str, Layout]:
    return {scan.key: layout_of(scan) for scan in scans}


class _CaseField(Field):
    """Its windows cover the first scan, even where that reaches beyond the case's grid."""

    def __init__(self, inputs: RecipeInputs, store: Store, case: Case) -> None:
        scan, window = store[next(filter(None, case.images)).key], inputs.recipe.window
        to_grid = np.linalg.solve(case.grid.affine, scan.placed.affine)
        self._origin, shape = _covering(scan.grid, to_grid)
        self._case, self._reader, self._shape = case, Reader.of(store), tuple(np.minimum(shape, window).tolist())
        to_scan = np.linalg.solve(to_grid, crop_matrix(self._origin))
        super().__init__(
            Header.of(scan),
            Blend(shape, window, inputs.tiles.starts(case.key, shape, window)),
            Canvas(shape, to_scan, scan.grid.shape, inputs.recipe.labels, inputs.probabilities),
            left_right_axis(case) if case.grid.oriented else None,
        )

    def fill(self, start: Sequence[int], window: NDArray[np.float32]) -> None:
        self._reader.image(self._case, Warp(crop_matrix(self._origin + start), self._shape), window)


def _covering(scan: Grid, to_grid: NDArray[Any]) -> tuple[NDArray[np.int64], list[int]]:
    """The start and the shape of the part of a grid that a scan lies in, to a fiftieth of a voxel."""
    edges = moved(to_grid, np.array(list(product(*((-0.5, length - 0.5) for length in scan.shape))))) + 0.5
    origin = np.floor(edges.min(axis=0) + 0.02).astype(int)
    return origin, [max(math.ceil(end - 0.02), 1) for end in edges.max(axis=0) - origin]
