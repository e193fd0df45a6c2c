"""Reads the closed contours of a DICOM RT structure set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.segments import ON_GRID_VOXELS, Segments
from volgrid.formats.scans.volume import Volume
from volgrid.geometry import Grid

Polygon = NDArray[np.float64]  # (row, column) of each vertex


def read_rtstruct(path: Path, grid: Grid) -> Iterator[Volume]:
    """Masks on the image's `grid`, of the voxels whose centres are inside. A contour inside another is a hole."""
    dataset = read_header(path)
    rois = {int(roi.ROINumber): str(roi.get("ROIName") or "").strip() for roi in dataset.StructureSetROISequence}
    shift = max(0, 1 - min(rois, default=1))  # 0 is the background
    segments, notes = Segments(path, grid, {number + shift: name for number, name in rois.items()}), set()
    for roi in dataset.get("ROIContourSequence") or ():
        planes = defaultdict[float, list[Polygon]](list)
        for contour in roi.get("ContourSequence") or ():
            if contour.ContourGeometricType in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
                points = segments.indices(np.array(contour.ContourData, np.float64).reshape(-1, 3))
                planes[round(float(points[:, 0].mean()), 1)].append(points[:, 1:])
            else:
                notes.add("its points and open contours enclose no voxel, and are left out")
        nearest = {round(depth): depth for depth in sorted(planes, key=lambda depth: -abs(depth - round(depth)))}
        if any(abs(depth - round(depth)) > 1.5 * ON_GRID_VOXELS for depth in planes):
            notes.add("some contours lie between its image's slices, and each slice has the nearest")
        for index, depth in nearest.items():
            segments.add(int(roi.ReferencedROINumber) + shift, index, *fill(planes[depth], grid.shape[1:]))
    return segments.layers("RTSTRUCT", sorted(notes))


def fill(polygons: Sequence[Polygon], shape: tuple[int, ...]) -> tuple[int, int, NDArray[np.bool_]]:
    """The first row and column of a block, and which of its pixel centres are inside by the even-odd rule.

    Each edge toggles the rest of every row that it crosses, so the time does not grow with vertices × pixels.
    """
    start, end = np.vstack(polygons), np.vstack([np.roll(polygon, -1, axis=0) for polygon in polygons])
    low, high = (np.clip(np.ceil(at), -np.array(shape), 2 * np.array(shape)) for at in (start.min(0), start.max(0)))
    first, stop = (np.ceil(pick(start[:, 0], end[:, 0])).clip(low[0], high[0]) for pick in (np.minimum, np.maximum))
    counts = (stop - first).astype(int)
    edge = np.repeat(np.arange(len(start)), counts)
    rows = first[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    step = (end - start)[edge]
    columns = np.ceil(start[edge, 1] + (rows - start[edge, 0]) * step[:, 1] / step[:, 0]).clip(low[1], high[1])
    toggles = np.zeros(np.add(high - low, [0, 1]).astype(int), bool)
    np.logical_xor.at(toggles, ((rows - low[0]).astype(int), (columns - low[1]).astype(int)), True)
    return int(low[0]), int(low[1]), np.logical_xor.accumulate(toggles, axis=1)[:, :-1]
