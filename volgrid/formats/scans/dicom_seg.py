"""Reads DICOM SEG: binary, fractional and label map."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.dicom_frames import Frame, frames_of
from volgrid.formats.scans.segments import ON_GRID_VOXELS, Segments
from volgrid.formats.scans.volume import Volume, check_size
from volgrid.geometry import Grid


def read_seg(path: Path, grid: Grid) -> Iterator[Volume]:
    """Masks on the image's `grid`. Each frame is placed by its position, whatever its order or its crop."""
    dataset = read_header(path)
    kind, frames = dataset.SegmentationType, frames_of(path, dataset)
    background = dataset.get("PixelPaddingValue", 0) if kind == "LABELMAP" else 0
    names = {int(one.SegmentNumber): str(one.get("SegmentLabel") or "").strip() for one in dataset.SegmentSequence}
    segments = Segments(path, grid, {number: name for number, name in names.items() if number not in (0, background)})
    numbers = [] if kind == "LABELMAP" else [_segment_of(dataset, at) for at in range(len(frames))]
    least = math.ceil(dataset.MaximumFractionalValue / 2) if kind == "FRACTIONAL" else 1
    image, notes = highdicom.Image.from_dataset(dataset, copy=False), set()
    for at, frame in enumerate(frames):
        pixels = image.get_stored_frame(at + 1)
        if kind == "FRACTIONAL" and ((pixels > 0) & (pixels < dataset.MaximumFractionalValue)).any():
            notes.add("it is fractional, so a voxel counts from a fraction of one half")
        labels = np.where(pixels == background, 0, pixels) if kind == "LABELMAP" else (pixels >= least).view(np.uint8)
        if not _add_frame(segments, frame, labels, numbers[at] if numbers else None):
            notes.add("its pixels are not its image's, so each voxel has the label of the nearest")
    return segments.layers("DICOM SEG", sorted(notes))


def _segment_of(dataset: Any, at: int) -> int:
    own = dataset.PerFrameFunctionalGroupsSequence[at]
    holder = own if "SegmentIdentificationSequence" in own else dataset.SharedFunctionalGroupsSequence[0]
    return int(holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber)


def _add_frame(segments: Segments, frame: Frame, labels: NDArray[Any], number: int | None) -> bool:
    """Returns whether the frame's pixels are voxels of the grid. Without a `number`, its values are the segments'."""
    size = np.array(frame.shape)
    origin, *ends = segments.indices(frame.position + np.vstack([np.zeros(3), frame.axes[::-1] * size[:, None]]))
    steps = (np.array(ends) - origin)[:, 1:].T / size  # from the frame's (row, column) to the grid's
    whole = np.rint(steps)
    error = max(np.abs(origin - np.rint(origin)).max(), (np.abs(steps - whole) * size).max())
    exact = bool(error <= ON_GRID_VOXELS and np.abs(whole).sum() == 2)
    corner = np.rint(origin[1:]).astype(int)
    if not exact or (whole != np.eye(2)).any():
        outline = origin[1:] + (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * size - 0.5) @ steps.T
        corner, back = np.floor(outline.min(axis=0)).astype(int), np.linalg.inv(steps)
        shape = tuple(np.ceil(outline.max(axis=0)).astype(int) + 1 - corner)
        check_size(segments.path, shape, labels.itemsize)
        offset = back @ (corner - origin[1:])
        labels = ndimage.affine_transform(labels, back, offset, shape, order=0, mode="grid-constant")
    reach = 0.5 if exact else frame.thickness_mm / 2 / abs(segments.grid.affine[:3, 0] * [-1, -1, 1] @ frame.normal)
    for value, region in enumerate(ndimage.find_objects(labels), 1):
        for index in range(math.ceil(origin[0] - reach), math.ceil(origin[0] + reach)) if region else ():
            top, left = corner + [along.start for along in region]
            segments.add(number or value, index, int(top), int(left), labels[region] == value)
    return exact
