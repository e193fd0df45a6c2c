"""What every scan reader returns, and the limits that they all keep."""

import bz2
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, get_args

import numpy as np
from isal import igzip
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError, VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_steps
from volgrid.geometry.nifti_forms import Form, NiftiForms

MAX_SCAN_BYTES = 16 << 30
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ACQUISITION_FIELDS = {
    "Manufacturer": "manufacturer",
    "ManufacturerModelName": "scanner_model",
    "MagneticFieldStrength": "field_strength_t",
    "EchoTime": "echo_time_ms",
    "RepetitionTime": "repetition_time_ms",
    "FlipAngle": "flip_angle_deg",
    "KVP": "kvp",
    "ConvolutionKernel": "kernel",
}
_DEFLATE_BEST_RATIO = 1100

Trust = Form | Literal["spm"]


@dataclass(frozen=True, slots=True)
class Volume:
    """What a reader returns: a file's own numbers as (slice, row, column), with any fourth axis in front, on a `Grid`.

    A real value is `voxels * slope + intercept`. `modality` is a DICOM code such as "CT". `meta` becomes the scan's
    metadata, and ingest shows the `notes`. An added format's name is put in as its `format`.

    `file_shape` is the shape in the file's order, (i, j, k, …), where that is not simply the reverse. `rgb` says that
    the fourth axis is 8-bit colour. `unit_mm` is the length unit of the file's header; `grid` is always in mm.
    `padding` is the range of stored numbers outside the field of view, and `names` and `sentences` are a mask's.
    `timed` says that the fourth axis is time, and `space` is NIfTI's code for what its affine leads to. `suv` has PET's
    factor to SUV, or one for each slice of each volume, unless `suv_missing` says why not. `acquired` has the
    place of each of the source's slices, as a slice index, where those were uneven and have been resampled.
    `forms` are a NIfTI header's. `spacing_given` says that the spacing is the user's.
    """

    voxels: NDArray[Any]
    grid: Grid
    format: str = ""
    slope: float = 1.0
    intercept: float = 0.0
    modality: str | None = None
    file_shape: tuple[int, ...] | None = None
    time_step_s: float | None = None
    unit_mm: float = 1.0
    rgb: bool = False
    notes: tuple[str, ...] = ()
    padding: tuple[float, float] | None = None
    meta: Mapping[str, str | float] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    sentences: Mapping[int, str] = field(default_factory=dict)
    timed: bool = False
    space: int | None = None
    units: str | None = None
    suv: tuple[float, ...] = ()
    suv_missing: str | None = None
    acquired: tuple[float, ...] = ()
    forms: NiftiForms | None = None
    spacing_given: bool = False


class ColourChannel(NamedTuple):
    """One colour channel, counted from 0, of pictures that have `of` channels."""

    number: int
    of: int


class ReadOptions(NamedTuple):
    """What a file cannot say itself.

    `spacing` is in mm, as (slice, row, column). `trust` is what to follow in a header that contradicts itself.
    `channel` is the colour to take of pictures, and `array` the one to take of a file that holds several.
    Such a file that `is_prediction` may hold the reference too.
    """

    spacing: tuple[float, ...] | None = None
    trust: Trust | None = None
    channel: ColourChannel | None = None
    array: str | None = None
    is_prediction: bool = False

    @classmethod
    def of(cls, spacing: object, trust: Trust | None) -> "ReadOptions":
        """From what a user gave."""
        if trust not in (None, *get_args(Form), "spm"):
            raise InputError(f"--trust is sform, qform, pixdim or spm; not {trust!r}.")
        return cls(None if spacing is None else tuple(checked_steps(spacing).tolist()), trust)


def unpacked(path: Path) -> IO[bytes]:
    """Opens a file, through gzip or bzip2 if its name says so."""
    opener: Any = {".gz": igzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    return opener(path, "rb")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever a library raises meanwhile becomes an error that names the file."""
    try:
        yield
    except (VolgridError, MemoryError):
        raise
    except Exception as error:  # each library fails on a bad file in its own ways
        if "Failed to allocate memory" in str(error) or "bad_alloc" in str(error):  # ITK has no MemoryError
            raise MemoryError from error
        detail = " ".join(str(error).split())[-300:] or type(error).__name__
        raise InputError(
            f"{path}: cannot be read ({detail}). It may be cut off, damaged or of another format; copy it again."
        ) from error


def check_size(path: Path, shape: Sequence[int], itemsize: int) -> int:
    """The bytes that a header promises, refused before anything is allocated if past the limit."""
    size, described = math.prod(map(int, shape)) * itemsize, "×".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise InputError(f"{path}: the header gives the shape {described}, which holds no voxel. Check the file.")
    if size > MAX_SCAN_BYTES:
        raise InputError(
            f"{path}: {described} voxels take {size / 2**30:,.1f} GiB, and the limit is {MAX_SCAN_BYTES >> 30} GiB "
            "a scan. Split or crop it; if it is not that large, its header is damaged."
        )
    return size


def check_not_cut_off(path: Path, promised_bytes: int, *, deflated: bool) -> None:
    if (size := path.stat().st_size) * (_DEFLATE_BEST_RATIO if deflated else 1) < promised_bytes:
        raise InputError(
            f"{path}: the file is cut off: its {size:,} bytes cannot hold the {promised_bytes:,} that its header "
            "promises. Copy it again."
        )


def checked_grid(path: Path, shape: Sequence[int], ijk_affine: ArrayLike, *, oriented: bool = True) -> Grid:
    """From an affine that takes (i, j, k), the reverse of the array's order, to RAS mm. Errors name the file."""
    affine = np.asarray(ijk_affine, dtype=np.float64)[:, [2, 1, 0, 3]]
    slices, rows, columns = shape[-3:]
    try:
        if oriented:
            return Grid((slices, rows, columns), affine)
        return Grid.unoriented((slices, rows, columns), np.linalg.norm(affine[:3, :3], axis=0))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
