"""Reads DICOM SEG: binary, fractional and label map."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.dicom_frames import DicomFrame, frames_of
from volgrid.formats.scans.segments import ON_GRID_VOXELS, Segments
from volgrid.formats.scans.volume import Volume, check_size
from volgrid.geometry import Grid
from volgrid.geometry.resampling import resample_indices

_BACKGROUND_CODE = ("DCM", "125040")


def read_seg(path: Path, grid: Grid, acquired: Sequence[float] = ()) -> Iterator[Volume]:
    """Masks on the image's `grid`. Each frame is placed by its position, whatever its order or its crop."""
    dataset = read_header(path)
    kind, frames = dataset.SegmentationType, frames_of(path, dataset)
    names = {int(one.SegmentNumber): str(one.get("SegmentLabel") or "").strip() for one in dataset.SegmentSequence}
    background = _background(dataset, names) if kind == "LABELMAP" else []
    shift = int(0 in names and 0 not in background)  # 0 is the background of a mask
    named = {number + shift: name for number, name in names.items() if number not in background}
    segments, image = Segments(path, grid, named, acquired), highdicom.Image.from_dataset(dataset, copy=False)
    notes = {"it has a segment 0, so each label is its segment's number plus 1"} if shift else set()
    numbers = [] if kind == "LABELMAP" else [_segment_of(dataset, at) + shift for at in range(len(frames))]
    least = _least_fraction(dataset, image, numbers, named, notes) if kind == "FRACTIONAL" else 1
    for at, frame in enumerate(frames):
        pixels = image.get_stored_frame(at + 1)
        if kind == "LABELMAP":
            labels = np.where(np.isin(pixels, background), 0, pixels.astype(np.uint32) + shift)
        else:
            labels = (pixels >= least).view(np.uint8)
        if not _add_frame(segments, frame, labels, numbers[at] if numbers else None):
            notes.add("its pixels are not its image's, so each voxel has the label of the nearest")
    return segments.layers("DICOM SEG", sorted(notes))


def _background(dataset: Any, names: dict[int, str]) -> list[int]:
    """The values of a label map that stand for nothing: its padding, and segments that are called the background."""
    values = [int(segment.SegmentNumber) for segment in dataset.SegmentSequence if _is_background(segment)]
    if (padding := dataset.get("PixelPaddingValue")) is not None:
        values.append(int.from_bytes(padding, "little") if isinstance(padding, bytes) else int(padding))
    if names.get(0, "").lower() in ("", "background", "bg", "none"):
        values.append(0)
    return values


def _is_background(segment: Any) -> bool:
    codes = segment.get("SegmentedPropertyTypeCodeSequence") or ()
    return any((code.get("CodingSchemeDesignator"), code.get("CodeValue")) == _BACKGROUND_CODE for code in codes)


def _least_fraction(dataset: Any, image: Any, numbers: list[int], names: dict[int, str], notes: set[str]) -> int:
    """The stored value from which a pixel counts: one half, unless the file holds only 0 and 1."""
    full, highest, partial = int(dataset.MaximumFractionalValue), dict.fromkeys(numbers, 0), False
    for at, number in enumerate(numbers):
        pixels = image.get_stored_frame(at + 1)
        highest[number], partial = (
            max(highest[number], int(pixels.max())),
            partial or ((pixels > 0) & (pixels < full)).any(),
        )
    if partial and max(highest.values()) == 1:
        notes.add(f"it is fractional, but holds only 0 and 1 out of {full}, so it is read as binary")
        return 1
    if partial:
        notes.add("it is fractional, so a voxel counts from a fraction of one half")
    if faint := [names.get(number) or str(number) for number, top in highest.items() if 0 < top < full / 2]:
        notes.add(f"no voxel of {', '.join(faint)} reaches one half, so those labels are empty")
    return math.ceil(full / 2)


def _segment_of(dataset: Any, at: int) -> int:
    own = dataset.PerFrameFunctionalGroupsSequence[at]
    holder = own if "SegmentIdentificationSequence" in own else dataset.SharedFunctionalGroupsSequence[0]
    return int(holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber)


def _add_frame(segments: Segments, frame: DicomFrame, labels: NDArray[Any], number: int | None) -> bool:
    """Returns whether the frame's pixels are voxels of the grid. Without a `number`, its values are the segments'."""
    size = np.array(frame.shape)
    origin, *ends = segments.indices(frame.position + np.vstack([np.zeros(3), frame.axes[::-1] * size[:, None]]))
    steps = (np.array(ends) - origin)[:, 1:].T / size  # from the frame's (row, column) to the grid's
    whole = np.rint(steps)
    off = origin - np.rint(origin)
    error = max(
        np.abs(off[1:] if segments.acquired_slice(origin[0]) else off).max(), (np.abs(steps - whole) * size).max()
    )
    exact = bool(error <= ON_GRID_VOXELS and np.abs(whole).sum() == 2)
    corner = np.rint(origin[1:]).astype(int)
    if not exact or (whole != np.eye(2)).any():
        outline = origin[1:] + (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * size - 0.5) @ steps.T
        corner, back = np.floor(outline.min(axis=0)).astype(int), np.linalg.inv(steps)
        shape = tuple(np.ceil(outline.max(axis=0)).astype(int) + 1 - corner)
        check_size(segments.path, shape, labels.itemsize)
        matrix = np.eye(4)
        matrix[1:3, 1:3], matrix[1:3, 3] = back, back @ (corner - origin[1:])
        labels = resample_indices(np.ascontiguousarray(labels[None]), matrix, (1, *shape), "nearest")[0]
    reach = 0.5 if exact else frame.thickness_mm / 2 / abs(segments.grid.affine[:3, 0] * [-1, -1, 1] @ frame.normal)
    indices = (
        segments.acquired_slice(origin[0]) or (0, range(math.ceil(origin[0] - reach), math.ceil(origin[0] + reach)))
    )[1]
    for value, region in enumerate(ndimage.find_objects(labels), 1):
        for index in indices if region else ():
            top, left = corner + [along.start for along in region]
            segments.add(number or value, index, int(top), int(left), labels[region] == value)
    return exact
