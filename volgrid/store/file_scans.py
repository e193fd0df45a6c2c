"""The plain values in which ingest hands a file to the store, and hears what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from numpy.typing import NDArray

from volgrid.geometry.grid import Grid
from volgrid.geometry.nifti_forms import NiftiForms
from volgrid.store.fields import FourthAxis, Kind, Regions, Value, When


class FileDescription(NamedTuple):
    """What is known of a scan before its file is read: from a layout, a manifest or the user.

    `stamp` changes whenever the file may have. `source`, `path` and `series` are as in `ScanSource`. `renamed` says
    that the user chose the key, and `guessed` that only the file's name gave the kind and the modality. `organ` names
    label 1 if the mask has no other. None in `meta` removes a field. `renumbered` is for a file whose segments get
    their labels as it is read, so that earlier names may not fit them.
    """

    key: str
    kind: Kind
    stamp: str
    source: str | None
    path: str | None
    series: str | None
    renamed: bool
    guessed: bool
    date: When
    modality: str | None
    mask_of: str | None
    meta: Mapping[str, Value | None]
    names: Mapping[int, str]
    organ: str | None
    regions: Regions | None
    units: str | None
    renumbered: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class FileScan:
    """A file's own numbers, ready to be stored, and what its header says. Errors call it `name`.

    `file_shape` is in the file's order. The other fields are as in `volgrid.formats.Volume`.
    """

    name: str
    voxels: NDArray[Any]
    grid: Grid
    slope: float
    intercept: float
    format: str
    file_shape: tuple[int, ...]
    fourth_axis: FourthAxis | None
    time_step_s: float | None
    unit_mm: float
    rgb: bool
    padding: tuple[float, float] | None
    space: int | None
    acquired: tuple[float, ...]
    forms: NiftiForms | None
    spacing_given: bool
    modality: str | None
    units: str | None
    suv: tuple[float, ...]
    suv_missing: str | None
    names: Mapping[int, str]
    sentences: Mapping[int, str]


class ScanSource(NamedTuple):
    """Where a stored scan came from. The first three are salted hashes, or None where none was kept.

    `source` is of the file's path or of the DICOM series. A DICOM file of labels gets a new UID when it is edited, so
    it has its `path` as a second identity. `series` is of the series' UID, or of the one that labels refer to.
    """

    source: str | None
    path: str | None
    series: str | None
    spacing_given: bool
    acquired: tuple[float, ...]


class KeyChange(Enum):
    """What an import did to a key."""

    ADDED = auto()
    REPLACED = auto()
    UNCHANGED = auto()
