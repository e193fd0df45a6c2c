"""Reads the closed contours of a DICOM RT structure set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.errors import InputError
from volgrid.formats.scans.contours import PixelBlock, blank, enclosed
from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.segments import ON_GRID_VOXELS, Segments
from volgrid.formats.scans.volume import Volume
from volgrid.geometry import Grid

_CONTOUR_DATA = 0x30060050


class _Contour(NamedTuple):
    """`points` are (slice, row, column) of the image."""

    points: NDArray[np.float64]
    exclusive: bool


def read_rtstruct(path: Path, grid: Grid, acquired: Sequence[float] = ()) -> Iterator[Volume]:
    """Masks on the image's `grid`. A region that cannot be placed is left out with a note, unless all are."""
    dataset = read_header(path)
    rois = {int(roi.ROINumber): str(roi.get("ROIName") or "").strip() for roi in dataset.StructureSetROISequence}
    shift = max(0, 1 - min(rois, default=1))  # 0 is the background
    names = {number + shift: name for number, name in rois.items()}
    segments, notes, faults, drawn = Segments(path, grid, names, acquired), set[str](), list[InputError](), False
    for roi in dataset.get("ROIContourSequence") or ():
        name = names.get(number := int(roi.ReferencedROINumber) + shift) or str(number)
        try:
            contours = _contours(roi, name, segments, notes)
        except InputError as error:
            faults.append(error)
            notes.add(f"its region {name} is left out, since it is drawn in another plane than its image's slices")
            names.pop(number, None)
            continue
        drawn |= bool(contours)
        for index, block in _slices(contours, segments, notes):
            segments.add(number, index, *block)
    if faults and not drawn:
        raise faults[0]
    return segments.layers("RTSTRUCT", sorted(notes))


def _contours(roi: Any, name: str, segments: Segments, notes: set[str]) -> list[_Contour]:
    contours = []
    for contour in roi.get("ContourSequence") or ():
        if (kind := contour.get("ContourGeometricType")) not in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
            notes.add("its points and open contours enclose no voxel, and are left out")
        elif (points := _points(contour)) is None:
            notes.add(f"a contour of its region {name} is empty or damaged, and is left out")
        else:
            contours.append(_Contour(segments.indices(points), kind == "CLOSEDPLANAR_XOR"))
    return contours


def _points(contour: Any) -> NDArray[np.float64] | None:
    """From the file's own text, which a contour of more than 64 KB has under the type UN."""
    text = contour.get_item(_CONTOUR_DATA).value if _CONTOUR_DATA in contour else None
    try:
        points = np.array(bytes(text or b"").strip(b" \0").split(b"\\"), np.float64).reshape(-1, 3)
    except ValueError:
        return None
    return points if np.isfinite(points).all() else None


def _slices(contours: list[_Contour], segments: Segments, notes: set[str]) -> Iterator[tuple[int, PixelBlock]]:
    """Where contours of several planes fall on one slice, those of the nearest count, and others that lie apart."""
    by_slice = defaultdict[int, dict[int, list[_Contour]]](lambda: defaultdict(list))
    distances = dict[tuple[int, int], float]()
    for contour, plane in zip(contours, _planes(contours), strict=True):
        depth = float(contour.points[:, 0].mean())
        middle, indices = segments.acquired_slice(depth) or (round(depth), [round(depth)])
        if abs(depth - middle) > 1.5 * ON_GRID_VOXELS:
            notes.add("some contours lie between its image's slices, and each slice has the nearest")
        for index in indices:
            by_slice[index][plane].append(contour)
            distances[index, plane] = abs(depth - middle)
    shape = segments.grid.shape[1:]
    for index, planes in by_slice.items():
        whole = blank([contour.points[:, 1:] for members in planes.values() for contour in members], shape)
        for _, plane in sorted((distances[index, plane], plane) for plane in planes):
            polygons = [contour.points[:, 1:] for contour in planes[plane]]
            block = enclosed(polygons, shape, exclusive=any(contour.exclusive for contour in planes[plane]))
            inside, taken = block.inside, block.within(whole)
            if taken.any():
                parts = ndimage.label(inside)[0]
                inside = inside & ~np.isin(parts, parts[taken])
            taken[inside] = True
        yield index, whole


def _planes(contours: list[_Contour]) -> list[int]:
    """A number for the plane of each. The planes are parallel, but may be slightly tilted against the slices."""
    if not contours:
        return []
    centres = np.array([contour.points.mean(axis=0) for contour in contours])
    spread = np.vstack([contour.points - centre for contour, centre in zip(contours, centres, strict=True)])
    depths = centres[:, 0] - centres[:, 1:] @ np.linalg.lstsq(spread[:, 1:], spread[:, 0])[0]
    ordered = np.sort(depths)
    return np.searchsorted(ordered[1:][np.diff(ordered) > ON_GRID_VOXELS / 2], depths, "right").tolist()
