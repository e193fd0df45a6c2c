"""What the `volgrid` attribute of a store's groups holds. docs/store-format.md describes each field."""

import datetime
from itertools import product
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid

Matrix = list[list[float]]
Kind = Literal["image", "mask"]
Value = str | bool | int | float  # of metadata
When = datetime.date | int | None  # a date, or days from the subject's first stored visit
_Lengths = Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(min_length=3, max_length=4)]


def checked_kind(kind: str, place: str) -> Kind:
    if (word := str(kind).lower()) not in ("image", "mask"):
        raise InputError(f"{place}: kind {kind!r} is neither image nor mask. Give one of those.")
    return "mask" if word == "mask" else "image"


class GridRecord(Struct, frozen=True):
    shape: tuple[int, int, int]
    affine: Matrix
    oriented: bool

    @classmethod
    def of(cls, grid: Grid) -> "GridRecord":
        return cls(grid.shape, grid.affine.tolist(), grid.oriented)

    def build(self) -> Grid:
        return Grid(self.shape, np.array(self.affine), self.oriented)


class Stats(Struct, frozen=True):
    """Of the finite voxels, in real-world values, and all 0 if there are none. `nonzero` leaves out the zeros."""

    count: int
    min: float
    max: float
    mean: float
    std: float
    percentiles: dict[float, float]
    nonzero: "Stats | None" = None


class Layout(Struct, frozen=True):
    """An array's folder and as much of its own zarr.json as a read needs, which saves opening that file."""

    path: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    shape: _Lengths
    dtype: Annotated[str, Meta(pattern="^(u?int(8|16|32|64)|float(16|32|64)|complex(64|128))$")]
    chunks: _Lengths
    shards: _Lengths
    metadata_crc32c: int

    def files(self) -> list[str]:
        counts = [range(-(-length // shard)) for length, shard in zip(self.shape, self.shards, strict=True)]
        return [*(".".join(map(str, ("c", *shard))) for shard in product(*counts)), "zarr.json"]


class Voxels(Struct, frozen=True):
    """`components` has a row (x1, y1, z1, x2, y2, z2, label, voxel count) for each connected part of a mask."""

    layout: Layout
    grid: GridRecord
    stats: Stats
    components: list[list[int]]


class Origin(Struct, frozen=True):
    """The file that a scan came from, without its name. `shape` is in the file's own order, (i, j, k, …).

    `padding` is the range of stored numbers that lie outside the field of view. `series` is a salted hash of a DICOM
    series' UID. `copy_of` is a hash of the record that a rename copied.
    """

    format: str
    shape: tuple[int, ...]
    stamp: str
    digest: str
    time_step_s: float | None = None
    unit_mm: float = 1.0
    rgb: bool = False
    padding: tuple[float, float] | None = None
    series: str | None = None
    copy_of: str | None = None


class Annotations(Struct, frozen=True):
    """`grid` is the one that the boxes were drawn on, so that replacing the scan cannot move them unseen."""

    grid: GridRecord
    corners: Matrix
    box_labels: list[str]
    scores: list[float] | None
    labels: list[str]


class Registration(Struct, frozen=True):
    """`transform` takes RAS mm of the subject's reference grid to RAS mm of the native scan.

    `quality` is normalised mutual information with the scan `fixed`, from 0 to 1, and None where nothing was compared.
    `doubt` says why the result needs a look, and is None if it does not.
    """

    method: Literal["reference", "shared-grid", "rigid", "given", "follows"]
    fixed: str
    transform: Matrix
    quality: float | None = None
    doubt: str | None = None


class ScanRecord(Struct, frozen=True):
    """A registered scan without `aligned` voxels lay on the reference grid already."""

    native: Voxels
    origin: Origin
    kind: Kind
    slope: float
    intercept: float
    modality: str | None = None
    date: When = None
    mask_of: str | None = None
    annotations: Annotations | None = None
    registration: Registration | None = None
    aligned: Voxels | None = None
    meta: dict[str, Value] = {}
    names: dict[int, str] = {}
    coarse: Voxels | None = None

    @property
    def arrays(self) -> list[Voxels]:
        return [voxels for voxels in (self.native, self.aligned, self.coarse) if voxels]


class Reference(Struct, frozen=True):
    key: str
    grid: GridRecord


class SubjectRecord(Struct, frozen=True):
    reference: Reference | None = None
    masked_first_day: int | None = None


class StoreRecord(Struct, frozen=True):
    """The root says only which format it has."""
