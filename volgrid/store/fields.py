"""The plain values that a scan's fields hold. They are stored as they are, so `records` describes them."""

import datetime
import re
from typing import Literal

import numpy as np
from msgspec import Struct

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.geometry.labels import Labels

Matrix = list[list[float]]
Kind = Literal["image", "mask"]
Maker = Literal["file", "person", "prediction"]
FourthAxis = Literal["time", "channel"]
Value = str | bool | int | float  # of metadata
When = datetime.date | int | None  # a date, or days from the subject's first stored visit
Axis = Literal[0, 1, 2]  # of an array: slices, rows or columns

KEY_PARTS = ("subject", "session", "sequence")
OWN_FIELDS = (*KEY_PARTS, "kind", "modality")
THROUGH = "it is aligned through"  # how a doubt begins that a scan has only from the one that it is aligned to
STILL: Matrix = np.eye(4).tolist()  # the transform that moves nothing
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


def checked_kind(kind: str, place: str) -> Kind:
    word = str(kind).lower()
    if word not in ("image", "mask"):
        raise InputError(f"{place}: kind {kind!r} is neither image nor mask. Give one of those.")
    return "mask" if word == "mask" else "image"


def as_number(text: str) -> int | float | None:
    """None for text such as 007, which a number would not give back."""
    match = _NUMBER.fullmatch(text)
    if match is None:
        return None
    return float(text) if match[2] else int(text)


def date_order(when: When) -> tuple[int, int]:
    """A sort key: dates, then day offsets, which cannot be compared with them, then the unknown."""
    if when is None:
        return 2, 0
    if isinstance(when, int):
        return 1, when
    return 0, when.toordinal()


def days_between(earlier: When, later: When) -> int | None:
    """None if either is unknown, or if one is a date and the other a day offset."""
    earlier_kind, earlier_day = date_order(earlier)
    later_kind, later_day = date_order(later)
    if earlier is None or earlier_kind != later_kind:
        return None
    return later_day - earlier_day


class PlainGrid(Struct, frozen=True):
    """A `Grid` as lists and numbers, which msgspec packs, and which are quick to compare."""

    shape: tuple[int, int, int]
    affine: Matrix
    oriented: bool
    has_spacing: bool = True

    @classmethod
    def of(cls, grid: Grid) -> "PlainGrid":
        return cls(grid.shape, grid.affine.tolist(), grid.oriented, grid.has_spacing)

    def build(self) -> Grid:
        return Grid(self.shape, np.array(self.affine), self.oriented, self.has_spacing)


class Stats(Struct, frozen=True):
    """Of the finite voxels, in real-world values, and all 0 if there are none. `nonzero` leaves out the zeros."""

    count: int
    min: float
    max: float
    mean: float
    std: float
    percentiles: dict[float, float]
    nonzero: "Stats | None" = None


class Registration(Struct, frozen=True):
    """`transform` takes RAS mm of the subject's reference grid to RAS mm of the native scan.

    `quality` is normalised mutual information with the scan `fixed`, from 0 to 1, and None where nothing was compared.
    `doubt` says why the scan's place needs a look, and is None if it does not. `found` is the step from `fixed` that
    was found or given; the method "headers" leaves it out. `decided` says that a user has accepted or undone it.
    `withheld` marks a doubtful `transform` that an older format applied, by which nothing is placed now.
    """

    method: Literal["reference", "shared-grid", "headers", "rigid", "given", "follows"]
    fixed: str
    transform: Matrix
    quality: float | None = None
    doubt: str | None = None
    found: Matrix | None = None
    decided: bool = False
    withheld: bool = False

    @property
    def sure(self) -> bool:
        """Whether it relates the scan to other visits. A transform that the user gave is taken at their word."""
        return self.doubt is None or (self.method == "given" and not self.doubt.startswith(THROUGH))


class Regions(Struct, frozen=True):
    """What a mask's `Labels` have beside their names."""

    regions: dict[str, list[int]] = {}
    ignore: int | None = None
    painted: list[int] | None = None


def regions_of(labels: Labels) -> Regions | None:
    if not labels.regions and labels.ignore is None:
        return None
    regions = {name: list(values) for name, values in labels.regions.items()}
    return Regions(regions, labels.ignore, None if labels.painted is None else list(labels.painted))
