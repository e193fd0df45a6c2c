"""Annotation files: box tables by key, and fastMRI+'s tables and file lists."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.box_tables import BOX_ALIASES, read_corners, read_labels_and_scores
from volgrid.formats.cells import Table
from volgrid.formats.tables import read_table
from volgrid.geometry import Boxes

_FILE_LIST = "_file_list"


@dataclass(frozen=True, slots=True)
class Findings:
    """What one file says. Scans are named by key, or by their fastMRI file's name if `fastmri` is set.

    `boxes` has six corners and the scan's name as `item`. In fastMRI+ they are on slices flipped top to bottom.
    `reviewed` gives each scan that the file names, with the place where it first does. `places` has one for each box.
    """

    path: Path
    fastmri: bool
    reviewed: dict[str, str]
    boxes: Boxes = field(default_factory=lambda: Boxes(np.empty((0, 6)), item=np.empty(0, object)))
    places: list[str] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)


def read_findings(path: Path) -> list[Findings]:
    """A fastMRI+ table comes with the file list beside it, if there is one: `knee.csv`, `knee_file_list.csv`."""
    if not path.is_file():
        raise InputError(f"{path}: no such annotation file. Check the path.")
    if path.stem.endswith(_FILE_LIST):
        return [_file_list(path)]
    findings = _table(read_table(path, ["key"], {"file": "key", **BOX_ALIASES}))
    listed = path.with_stem(path.stem + _FILE_LIST)
    return [findings, _file_list(listed)] if findings.fastmri and listed.is_file() else [findings]


def _table(table: Table) -> Findings:
    if fastmri := table.has("study_level"):
        whole_scan = table.flags("study_level").to_numpy()
    else:
        whole_scan = np.zeros(len(table), bool)
    if not (table.has("slice") or table.has("z1") or table.has("z2")):
        raise InputError(
            f"{table.path}: no column 'slice' (found: {', '.join(table.frame.columns)}). "
            "Annotations need `slice`, which counts from 0, or `z1` and `z2`."
        )
    corners, boxed = read_corners(table.filter(~whole_scan))
    if corners.shape[1] == 4:
        slices = boxed.integers("slice")
        corners = np.column_stack([corners[:, :2], slices, corners[:, 2:], slices + 1])
    boxes = Boxes(corners, item=np.array(_names(boxed, fastmri), object), **read_labels_and_scores(boxed))

    reviewed, labels = dict[str, str](), dict[str, list[str]]()
    boxless = ~np.isin(table.lines, boxed.lines)
    for row, (name, label) in enumerate(zip(_names(table, fastmri), table.text("label", optional=True), strict=True)):
        reviewed.setdefault(name, table.place(row))
        if label and boxless[row]:
            labels.setdefault(name, []).append(label)
    return Findings(table.path, fastmri, reviewed, boxes, [boxed.place(row) for row in range(len(boxed))], labels)


def _names(table: Table, fastmri: bool) -> list[str]:
    return [name.removesuffix(".h5") if fastmri else name for name in table.text("key")]


def _file_list(path: Path) -> Findings:
    """One name a line, without a header."""
    names = re.findall(r"[\w.-]+", records.read_bytes(path).decode("utf-8-sig", errors="replace"))
    return Findings(path, True, {name.removesuffix(".h5"): str(path) for name in names})
