"""Where each picture of one DICOM file lies: classic, enhanced multi-frame or Siemens mosaic."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError

with warnings.catch_warnings(action="ignore"):  # nibabel calls all its DICOM code experimental, on import
    from nibabel.nicom import csareader

STACKED_MODALITIES = ("MR", "CT", "PT")


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice. `axes` holds the step to the next column and to the next row; it and `position` are in LPS mm.

    `pixels` indexes the file's (frame, row, column) array. `order` ranks frames that lie at one position, and
    `contrast` is its echo time and whether it is magnitude or phase.
    """

    path: Path
    pixels: tuple[int, slice, slice]
    shape: tuple[int, int]
    position: NDArray[np.float64]
    axes: NDArray[np.float64]
    oriented: bool
    thickness_mm: float
    slope: float
    intercept: float
    order: tuple[float, ...]
    contrast: tuple[Any, ...]


def frames_of(path: Path, dataset: Any) -> list[Frame]:
    count, per_frame = int(dataset.get("NumberOfFrames") or 1), dataset.get("PerFrameFunctionalGroupsSequence")
    if count > 1 and len(per_frame or ()) != count:
        raise InputError(
            f"{path}: it has {count} frames, but PerFrameFunctionalGroupsSequence places {len(per_frame or ())}. "
            "Export the series again with its positions, or convert it to NIfTI."
        )
    frames = [_frame(path, dataset, at, per_frame[at] if per_frame else {}) for at in range(count)]
    return _tiles(dataset, frames[0]) if "MOSAIC" in (dataset.get("ImageType") or ()) and count == 1 else frames


def _frame(path: Path, dataset: Any, at: int, own: Any) -> Frame:
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [{}])[0]

    def numbers(group: str, name: str) -> list[float]:
        """An attribute of this frame, of all frames or of the file."""
        for holder in (*own.get(group, ()), *shared.get(group, ()), dataset):
            if (value := holder.get(name)) is not None and value != "":
                return [float(number) for number in np.ravel(value)]
        return []

    position = numbers("PlanePositionSequence", "ImagePositionPatient")
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing")
    needed = {
        "ImagePositionPatient": (position, 3),
        "ImageOrientationPatient": (cosines, 6),
        "PixelSpacing": (spacing, 2),
    }
    missing = [name for name, (values, count) in needed.items() if len(values) != count]
    if missing and (own or dataset.get("Modality") in STACKED_MODALITIES):
        raise InputError(
            f"{path}: {'frame ' + str(at + 1) if own else 'it'} has no {' or '.join(missing)}, so it cannot be placed. "
            "Export the series again without removing its geometry."
        )
    if missing:  # a projection, such as a radiograph
        position, cosines = [0, 0, 0], [1, 0, 0, 0, 1, 0]
        spacing = spacing or numbers("PixelMeasuresSequence", "ImagerPixelSpacing") or [1.0, 1.0]
    depths = [numbers("PixelMeasuresSequence", name) for name in ("SpacingBetweenSlices", "SliceThickness")]
    return Frame(
        path,
        (at, slice(None), slice(None)),
        (int(dataset.Rows), int(dataset.Columns)),
        np.array(position, dtype=np.float64),
        np.reshape(cosines, (2, 3)) * np.array(spacing)[::-1, None],  # PixelSpacing gives the step between rows first
        not missing,
        next((abs(depth[0]) for depth in depths if depth and depth[0]), 1.0),
        (numbers("PixelValueTransformationSequence", "RescaleSlope") or [1.0])[0] or 1.0,
        (numbers("PixelValueTransformationSequence", "RescaleIntercept") or [0.0])[0],
        (
            *(numbers("", "TemporalPositionIdentifier") or [0]),
            *(numbers("FrameContentSequence", "TemporalPositionIndex") or [0]),
            *(numbers("", "AcquisitionNumber") or [0]),
            *(numbers("", "InstanceNumber") or [0]),
            *numbers("FrameContentSequence", "DimensionIndexValues"),
            at,
        ),
        (
            *(numbers("MREchoSequence", "EffectiveEchoTime") or numbers("", "EchoTime")),
            *(kind.get("ComplexImageComponent") for kind in own.get("MRImageFrameTypeSequence", ())),
        ),
    )


def _tiles(dataset: Any, whole: Frame) -> list[Frame]:
    """A mosaic's position is that of a picture of its full size, centred on the first slice."""
    header = csareader.get_csa_header(dataset)
    count, normal = (csareader.get_n_mosaic(header), csareader.get_slice_normal(header)) if header else (None, None)
    if not count or normal is None:
        raise InputError(
            f"{whole.path}: a mosaic without the Siemens CSA header that gives its slices' number and direction. "
            "Export it again with its private tags."
        )
    across = math.ceil(math.sqrt(count))
    rows, columns = (length // across for length in whole.shape)
    first = whole.position + np.array([whole.shape[1] - columns, whole.shape[0] - rows]) / 2 @ whole.axes
    return [
        replace(
            whole,
            pixels=(0, slice(down * rows, (down + 1) * rows), slice(along * columns, (along + 1) * columns)),
            shape=(rows, columns),
            position=first + tile * whole.thickness_mm * normal,
        )
        for tile in range(count)
        for down, along in [divmod(tile, across)]
    ]
