"""Writes a mask as a binary DICOM SEG on the series that it was drawn on, with highdicom.

The store has no patient identifiers, so a SEG takes those, and the UIDs of its images, from the source series. A sex,
date or time that the standard does not allow is left empty. The mask must have that series' voxels, in any axis order.
On a series of several volumes, the SEG refers to the first. Segments are numbered from 1 and carry the labels' names.
Each is coded as "tissue". Its algorithm type is `AUTOMATIC` for a prediction and `MANUAL` for a mask from
`store.write`. For an ingested mask it is `SEMIAUTOMATIC`, since DICOM has no value for unknown.
"""

import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.valuerep import DA, TM

from volgrid import __version__
from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.dicom_frames import DicomFrame, frames_of
from volgrid.formats.scans.dicom_series import group_series
from volgrid.formats.scans.dicom_stack import by_position
from volgrid.formats.scans.segments import ON_GRID_VOXELS
from volgrid.geometry import Grid

_MAY_BE_EMPTY = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_CHECKED = ("PatientSex", "PatientBirthDate", "StudyDate", "StudyTime", "SeriesDate", "SeriesTime")
_SHARED_GROUPS = ("PixelMeasuresSequence", "PlaneOrientationSequence")
_LABEL_LENGTH = 64

_ONE_AT_A_TIME = threading.Lock()


def write_seg(
    labels: NDArray[Any], grid: Grid, names: Mapping[int, str], source: Sequence[Path], out: Path, maker: str
) -> dict[int, int]:
    """Returns each label's segment number, since those must count up from 1. `source` has the files of one series.

    `maker` is as in a stored scan.
    """
    headers, frames = _source(source)
    positions = None
    if len(frames) < sum(int(header.get("NumberOfFrames") or 1) for header in headers):  # a file has further volumes
        positions = [highdicom.PlanePositionSequence("PATIENT", frame.position.tolist()) for frame in frames]
    values = sorted({*names, *(int(value) for plane in labels for value in np.unique(plane))} - {0}) or [1]
    numbered = np.empty((len(frames), *frames[0].shape), np.min_scalar_type(len(values)))
    for at, frame in enumerate(frames):
        plane = _plane(labels, grid, frame)
        numbered[at] = np.where(plane == 0, 0, np.searchsorted(values, plane) + 1)
    if lost := np.count_nonzero(labels) - np.count_nonzero(numbered):
        raise InputError(
            f"{source[0].parent}: the mask and this series differ by {abs(lost):,} labelled voxels. "
            "Give the whole series that the mask was drawn on."
        )
    # One warning would print the patient's name. The filters are the whole process's, so threads take turns.
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=UserWarning):
        seg = highdicom.seg.Segmentation(
            headers,
            numbered,
            "BINARY",
            [_described(number, names.get(value, f"label {value}"), maker) for number, value in enumerate(values, 1)],
            series_instance_uid=highdicom.UID(),
            series_number=1000 + int(headers[0].get("SeriesNumber") or 0),
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="volgrid",
            manufacturer_model_name="volgrid",
            software_versions=__version__,
            device_serial_number="0",
            plane_positions=positions,
            omit_empty_frames=bool(numbered.any()),
            specific_character_set="ISO_IR 192",
        )
    with written_whole(out) as file:
        seg.save_as(file)
    return {value: number for number, value in enumerate(values, 1)}


def _source(paths: Sequence[Path]) -> tuple[list[Any], list[DicomFrame]]:
    """The headers that the SEG refers to, and a frame for each slice. Of several volumes, those are the first one's."""
    failed: list[str] = []
    series = [one for one in group_series(paths, failed, []) if one.format == "dicom"]
    if failed:
        raise InputError(failed[0])
    if len(series) != 1:
        raise InputError(f"--source holds {len(series)} DICOM scans. Give the folder of the one that has the mask.")
    by_path = {path: read_header(path, stop_before_pixels=True) for path in series[0].paths}
    frames = [frame for path, header in by_path.items() for frame in frames_of(path, header)]
    frames = _first_volume(frames, series[0].header.get("Modality"))
    headers = [by_path[path] for path in dict.fromkeys(frame.path for frame in frames)]
    if not headers[0].get("FrameOfReferenceUID") or frames[0].shape != (headers[0].Rows, headers[0].Columns):
        raise InputError(f"{frames[0].path}: a SEG needs images with a FrameOfReferenceUID, and no mosaics. Use NIfTI.")
    for header in headers:
        header.update({name: _lawful(name, str(header.get(name) or "")) for name in _CHECKED})
        header.update({name: "" for name in _MAY_BE_EMPTY if name not in header})
        header.SliceThickness = header.get("SliceThickness") or frames[0].thickness_mm
        _share_groups(header)
    return headers, frames


def _first_volume(frames: list[DicomFrame], modality: str | None) -> list[DicomFrame]:
    """The earliest frame at each position, in the order given."""
    slices, _ = by_position(frames, frames[0].path.parent, modality)
    chosen = {id(min(same_place, key=lambda frame: frame.order)) for same_place in slices}
    return [frame for frame in frames if id(frame) in chosen]


def _share_groups(header: Any) -> None:
    """An enhanced image may repeat its spacing and orientation in every frame, and highdicom looks for shared ones.

    `_plane` checks that each frame lies on the mask's grid, so the first frame's are those of all.
    """
    if "PerFrameFunctionalGroupsSequence" not in header:
        return
    header.SharedFunctionalGroupsSequence = header.get("SharedFunctionalGroupsSequence") or [Dataset()]
    shared, first = header.SharedFunctionalGroupsSequence[0], header.PerFrameFunctionalGroupsSequence[0]
    for group in _SHARED_GROUPS:
        if group not in shared:
            shared[group] = first[group]


def _lawful(name: str, value: str) -> str:
    """As the standard spells it. A placeholder such as the sex U or the date 00000000 becomes empty."""
    if name == "PatientSex":
        return value.strip().upper() if value.strip().upper() in ("M", "F", "O") else ""
    value = re.sub(r"[-./ ]" if name.endswith("Date") else r"[: ]", "", value)
    try:
        (DA if name.endswith("Date") else TM)(value)
    except ValueError:
        return ""
    return value


def _plane(labels: NDArray[Any], grid: Grid, frame: DicomFrame) -> NDArray[Any]:
    """The mask at a frame's pixels. Its axes may run in any direction, as after a conversion to NIfTI."""
    size = np.array(frame.shape)[:, None]
    points = grid.to_indices((frame.position + np.vstack([np.zeros(3), frame.axes[::-1] * size])) * [-1, -1, 1])
    whole = np.rint(points).astype(int)
    steps = (whole[1:] - whole[0]) / size
    off_grid = np.abs(points - whole).max() > ON_GRID_VOXELS or sorted(np.abs(steps).flat) != [0, 0, 0, 0, 1, 1]
    if off_grid or not grid.oriented:
        raise InputError(
            f"{frame.path}: its pixels are not voxels of the mask's {grid}. Give the series that the mask was drawn "
            "on, or resample the mask onto it."
        )
    rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
    indices = [
        start + down * rows + along * columns for start, down, along in zip(whole[0], *steps.astype(int), strict=True)
    ]
    inside = np.logical_and.reduce([(at >= 0) & (at < length) for at, length in zip(indices, grid.shape, strict=True)])
    return np.where(inside, labels[tuple(at * inside for at in indices)], 0)


def _described(number: int, name: str, maker: str) -> Any:
    """A name is free text, so the coded type says only "tissue". DICOM has no way to say that the maker is unknown."""
    kind, algorithm = {
        "prediction": ("AUTOMATIC", ("volgrid", codes.DCM.ArtificialIntelligence, __version__)),
        "file": ("SEMIAUTOMATIC", ("not recorded", codes.DCM.ManualProcessing, "not recorded")),
        "person": ("MANUAL", None),
    }[maker]
    named = highdicom.AlgorithmIdentificationSequence(*algorithm) if algorithm else None
    label = name.replace("\\", "/")[:_LABEL_LENGTH]
    return highdicom.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, kind, named)
