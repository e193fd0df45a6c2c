"""Where each picture of one DICOM file lies: classic, enhanced multi-frame or Siemens mosaic."""

import math
import re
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
MEASURES = {  # what a fourth axis may measure, by priority: a functional group and an attribute, or several
    "time": ("", "FrameReferenceTime"),
    "temporal position": ("FrameContentSequence", "TemporalPositionIndex", "", "TemporalPositionIdentifier"),
    "echo time": ("MREchoSequence", "EffectiveEchoTime", "", "EchoTime"),
    "inversion time": ("MRModifierSequence", "InversionTimes", "", "InversionTime"),
    "trigger time": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime", "", "TriggerTime"),
    "cardiac phase": ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase", "", "ScanOptions"),
    "b-value": ("MRDiffusionSequence", "DiffusionBValue"),
    "flip angle": ("MRTimingAndRelatedParametersSequence", "FlipAngle"),
    "acquisition time": ("FrameContentSequence", "FrameAcquisitionDateTime", "", "AcquisitionDateTime"),
    "acquisition number": ("FrameContentSequence", "FrameAcquisitionNumber", "", "AcquisitionNumber"),
    "content time": ("", "ContentTime"),
}
CONTRASTS = ("echo time", "inversion time", "b-value", "flip angle")  # a fourth axis of these is not time
CLOCK_TIMES = ("acquisition time", "content time")  # each is its date times `DAY`, plus HHMMSS
DAY = 1e6
_GATED_PHASE = re.compile(r"\bTP(-?\d+)(?:PC|MS)")  # Siemens' CT, in per cent of the heartbeat or in milliseconds
_MOSAIC_COUNT = 0x0019100A


class UnplacedError(InputError):
    """The standard attributes do not say where a frame lies."""


@dataclass(frozen=True, slots=True)
class DicomFrame:
    """One slice. `axes` holds the step to the next column and to the next row; it and `position` are in LPS mm.

    `pixels` indexes the file's (frame, row, column) array. `measures` has a value or None for each of `MEASURES`.
    `order` ranks frames at one position that no measure tells apart, and `contrast` says what kind of image it is.
    `instance` is its file's InstanceNumber, and `acquisition` its acquisition's number.
    """

    path: Path
    pixels: tuple[int, slice, slice]
    shape: tuple[int, int]
    position: NDArray[np.float64]
    axes: NDArray[np.float64]
    oriented: bool
    has_spacing: bool
    thickness_mm: float
    slope: float
    intercept: float
    measures: tuple[float | None, ...]
    order: tuple[float, ...]
    contrast: tuple[Any, ...]
    instance: float | None
    acquisition: float | None

    @property
    def normal(self) -> NDArray[np.float64]:
        normal = np.cross(*self.axes)
        return normal / np.linalg.norm(normal)


def frames_of(path: Path, dataset: Any) -> list[DicomFrame]:
    count, per_frame = int(dataset.get("NumberOfFrames") or 1), dataset.get("PerFrameFunctionalGroupsSequence")
    if count > 1 and len(per_frame or ()) != count:
        raise InputError(
            f"{path}: it has {count} frames, but PerFrameFunctionalGroupsSequence places {len(per_frame or ())}. "
            "Export the series again with its positions, or convert it to NIfTI."
        )
    frames = [_frame(path, dataset, at, per_frame[at] if per_frame else {}) for at in range(count)]
    return _tiles(dataset, frames[0]) if "MOSAIC" in (dataset.get("ImageType") or ()) and count == 1 else frames


def _frame(path: Path, dataset: Any, at: int, own: Any) -> DicomFrame:
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [{}])[0]

    def attribute(group: str, name: str) -> Any:
        """Of this frame, of all frames or of the file."""
        holders = (*own.get(group, ()), *shared.get(group, ()), dataset) if group and (own or shared) else (dataset,)
        return next((value for holder in holders if (value := holder.get(name)) is not None and value != ""), None)

    def numbers(group: str, name: str) -> list[float]:
        return [] if (value := attribute(group, name)) is None else [float(number) for number in np.ravel(value)]

    def steps(name: str) -> list[float]:
        """A spacing of 0 stands for none."""
        return found if len(found := numbers("PixelMeasuresSequence", name)) == 2 and all(found) else []

    def measure(places: tuple[str, ...]) -> float | None:
        for group, name in zip(places[::2], places[1::2], strict=True):
            if name == "AcquisitionDateTime" and dataset.get("AcquisitionTime"):
                return _moment(dataset, "Acquisition")
            if name == "ContentTime":
                return _moment(dataset, "Content")
            if name == "ScanOptions":
                phase = _GATED_PHASE.search(str(dataset.get(name) or ""))
                return float(phase[1]) if phase else None
            if (value := attribute(group, name)) is not None:
                return _seconds(str(value)) if name.endswith("DateTime") else _number(value)
        return None

    position = numbers("PlanePositionSequence", "ImagePositionPatient")
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = steps("PixelSpacing")
    needed = {
        "ImagePositionPatient": (position, 3),
        "ImageOrientationPatient": (cosines, 6),
        "PixelSpacing": (spacing, 2),
    }
    missing = [name for name, (values, count) in needed.items() if len(values) != count]
    if missing and (own or dataset.get("Modality") in STACKED_MODALITIES):
        raise UnplacedError(
            f"{path}: {'frame ' + str(at + 1) if own else 'it'} has no {' or '.join(missing)}, so it cannot be placed. "
            "Export the series again without removing its geometry."
        )
    if missing:  # a projection, such as a radiograph
        position, cosines = [0, 0, 0], [1, 0, 0, 0, 1, 0]
        spacing = spacing or steps("ImagerPixelSpacing") or steps("NominalScannedPixelSpacing")
    has_spacing = bool(spacing)
    spacing = spacing or [1.0, 1.0]
    depths = [numbers("PixelMeasuresSequence", name) for name in ("SpacingBetweenSlices", "SliceThickness")]
    return DicomFrame(
        path,
        (at, slice(None), slice(None)),
        (int(dataset.Rows), int(dataset.Columns)),
        np.array(position, dtype=np.float64),
        np.reshape(cosines, (2, 3)) * np.array(spacing)[::-1, None],  # PixelSpacing gives the step between rows first
        not missing,
        has_spacing,
        next((abs(depth[0]) for depth in depths if depth and depth[0]), 1.0),
        (numbers("PixelValueTransformationSequence", "RescaleSlope") or [1.0])[0] or 1.0,
        (numbers("PixelValueTransformationSequence", "RescaleIntercept") or [0.0])[0],
        tuple(map(measure, MEASURES.values())),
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
            *(str(kind.get("FrameType")) for kind in own.get("MRImageFrameTypeSequence", ())),
        ),
        next(iter(numbers("", "InstanceNumber")), None),
        measure(MEASURES["acquisition number"]),
    )


def _number(value: Any) -> float | None:
    try:
        return float(np.ravel(value)[0])
    except ValueError:
        return None


def _moment(dataset: Any, event: str) -> float | None:
    """Of the attributes such as ContentDate and ContentTime."""
    time = dataset.get(f"{event}Time")
    return _seconds(f"{dataset.get(f'{event}Date') or '0' * 8}{time}") if time else None


def _seconds(moment: str) -> float | None:
    """A number that grows with a DICOM date and time, YYYYMMDDHHMMSS.FFFFFF. Only its order means anything."""
    if not (match := re.match(r"(\d{8})(\d{0,6})(\.\d+)?", moment.replace(":", ""))):
        return None
    return (int(match[1]) - 20_000_000) * DAY + float(match[2].ljust(6, "0") + (match[3] or ""))


def _mosaic_count(dataset: Any) -> int:
    value = dataset[_MOSAIC_COUNT].value if _MOSAIC_COUNT in dataset else None
    return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value or 0)


def _tiles(dataset: Any, whole: DicomFrame) -> list[DicomFrame]:
    """A mosaic's position is that of a picture of its full size, centred on the first slice."""
    header = csareader.get_csa_header(dataset)
    count, normal = (csareader.get_n_mosaic(header), csareader.get_slice_normal(header)) if header else (None, None)
    count = count or _mosaic_count(dataset)
    if not count or not (dataset.get("SpacingBetweenSlices") or dataset.get("SliceThickness")):
        raise InputError(
            f"{whole.path}: a mosaic without the Siemens CSA header that gives its slices' number and direction, or "
            "without their spacing. Export it again with its private tags."
        )
    if normal is None:  # the tiles may run either way along the normal, and the wrong way would mirror the scan
        whole, normal = replace(whole, oriented=False), whole.normal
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
