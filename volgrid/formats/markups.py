"""3D Slicer's markups (`.mrk.json`), as points in millimetres.

A point gives a box of one voxel, and a line or a curve a box round its control points. `--key` is not needed if the
same command ingests just one image from the file's folder.
"""

from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec import Struct

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.findings import TO_RAS, AnnotationFile, Mark

Point = tuple[float, float, float]
_UNIT_MM = {"mm": 1.0, "um": 1e-3}


class _ControlPoint(Struct, rename="camel"):
    position: Point | Literal[""] | None = None
    label: str = ""
    position_status: str = "defined"


class _Markup(Struct, rename="camel"):
    type: str
    coordinate_system: Literal["LPS", "RAS"] = "LPS"
    coordinate_units: str | list[str] = "mm"
    name: str = ""
    control_points: list[_ControlPoint] = []
    center: Point | None = None
    size: Point | None = None
    orientation: tuple[float, float, float, float, float, float, float, float, float] = (1, 0, 0, 0, 1, 0, 0, 0, 1)


class _MarkupsFile(Struct):
    markups: list[_Markup]


def read_markups(path: Path) -> AnnotationFile:
    """Each point of a list is a mark, as is an ROI, and all the points of a line or a curve. No scan is named."""
    marks = []
    for at, markup in enumerate(records.decode(records.read_bytes(path), _MarkupsFile, path).markups, 1):
        place, label = f"{path}, markup {at}", markup.name or path.name[: -len(".mrk.json")]
        unit = str(np.ravel(markup.coordinate_units)[0])
        if unit not in _UNIT_MM:
            raise InputError(f"{place}: its unit is {unit!r}. Save it in mm.")
        to_ras = TO_RAS[markup.coordinate_system] * _UNIT_MM[unit]
        points = [point for point in markup.control_points if point.position and point.position_status == "defined"]
        if markup.type == "ROI" and markup.center and markup.size:
            offsets = np.array(list(product((-0.5, 0.5), repeat=3))) * markup.size
            vertices = markup.center + offsets @ np.reshape(markup.orientation, (3, 3)).T
            marks.append(Mark("", place, label, vertices * to_ras))
        elif markup.type == "Fiducial":
            for one in points:
                marks.append(Mark("", place, one.label or label, to_ras * np.array([one.position]), whole_voxels=True))
        elif points:
            marks.append(Mark("", place, label, to_ras * np.array([one.position for one in points]), whole_voxels=True))
    return AnnotationFile(path, {"": str(path)}, marks=marks)
