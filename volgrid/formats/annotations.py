"""Annotation files: tables in voxels or in millimetres, fastMRI+'s tables and file lists, COCO and Slicer's markups.

A table that becomes a box set may have a `lesion` column, which says which boxes are of one lesion.
"""

from pathlib import Path
from typing import Any

import numpy as np

from volgrid.errors import InputError
from volgrid.formats import coco
from volgrid.formats.box_tables import BOX_ALIASES, CENTRE_ALIASES, has_corners, read_corners, read_labels_and_scores
from volgrid.formats.cells import Table
from volgrid.formats.findings import TO_RAS, AnnotationFile, Mark
from volgrid.formats.markups import read_markups
from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.formats.tables import read_names, read_table
from volgrid.geometry import Boxes

_FILE_LIST = "_file_list"
_ALIASES = {"file": "key", "seriesuid": "key", "sentence": "text", **BOX_ALIASES, **CENTRE_ALIASES}


def read_findings(path: Path, coordinates: str | None = None, data_set: Path | None = None) -> list[AnnotationFile]:
    """A fastMRI+ table comes with the file list beside it, if there is one: `knee.csv`, `knee_file_list.csv`.

    `coordinates` is "LPS" or "RAS", for a table in millimetres. `data_set` is the folder that COCO results are about.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such annotation file. Check the path.")
    if path.stem.endswith(_FILE_LIST):
        return [_file_list(path)]
    if path.name.lower().endswith(".mrk.json"):
        return [read_markups(path)]
    if coco.is_coco(path):
        return [coco.read_coco(path)]
    if coco.is_results(path):
        return [coco.read_results(path, data_set or path.parent)]
    table = read_table(path, ["key"], _ALIASES)
    if table.has("diameter") and not (table.has("slice") or table.has("z1")):
        return [_in_millimetres(table, coordinates)]
    findings, listed = _table(table), path.with_stem(path.stem + _FILE_LIST)
    return [findings, _file_list(listed)] if findings.public and listed.is_file() else [findings]


def _in_millimetres(table: Table, coordinates: str | None) -> AnnotationFile:
    """Centres and diameters. Scans are named by key or, as in LUNA16, all by their files' names."""
    if (to_ras := TO_RAS.get((coordinates or "").upper())) is None:
        raise InputError(
            f"{table.path}: it is in millimetres, and does not say which way they run. Give --coordinates LPS "
            "(DICOM, ITK, LUNA16) or --coordinates RAS (NIfTI)."
        )
    names, reviewed = table.text("key").to_list(), dict[str, str]()
    for row, name in enumerate(names):
        reviewed.setdefault(name, table.place(row))
    empty = [np.isnan(table.numbers(name, optional=True)) for name in ("x", "y", "z", "diameter")]
    table = table.filter(~np.logical_and.reduce(empty))
    centres, diameters = np.column_stack([table.numbers(axis) for axis in "xyz"]) * to_ras, table.numbers("diameter")
    if len(negative := np.flatnonzero(diameters < 0)):
        raise InputError(f"{table.place(negative[0])}: the diameter is negative. Correct it or remove the row.")
    labels, sentences = _texts(table, "label"), _texts(table, "text")
    scores = table.numbers("score").tolist() if table.has("score") else [None] * len(table)
    marks = [
        Mark(
            name, table.place(row), labels[row], centres[[row]], diameters[row] / 2, scores[row], False, sentences[row]
        )
        for row, name in enumerate(table.text("key"))
    ]
    return AnnotationFile(
        table.path, reviewed, marks=marks, public=None if any("/" in name for name in names) else "LUNA16"
    )


def _table(table: Table) -> AnnotationFile:
    if fastmri := table.has("study_level"):
        whole_scan = table.flags("study_level").to_numpy()
    else:
        whole_scan = np.zeros(len(table), bool)
    if not has_corners(table) and (table.has("label") or table.has("text")) and not table.has("slice"):
        reviewed, labels = _scans(table, fastmri, np.ones(len(table), bool))
        return AnnotationFile(table.path, reviewed, labels=labels)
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
    reviewed, labels = _scans(table, fastmri, ~np.isin(table.lines, boxed.lines))
    places = [boxed.place(row) for row in range(len(boxed))]
    marks = zip(_names(table, fastmri), _texts(table, TRAINING_SUBJECT), strict=False)
    return AnnotationFile(
        table.path,
        reviewed,
        boxes,
        places,
        labels,
        public="fastMRI+" if fastmri else None,
        sentences=_texts(boxed, "text"),
        is_box_set=any(_texts(table, "box_set")),
        lesions=_texts(boxed, "lesion"),
        training_scans=frozenset(name for name, mark in marks if mark.lower() in ("true", "yes", "1")),
    )


def _scans(table: Table, fastmri: bool, boxless: Any) -> tuple[dict[str, str], dict[str, list[tuple[str, str]]]]:
    """Where each scan is first named, and the label and the sentence of each of its rows without a box."""
    reviewed, labels = dict[str, str](), dict[str, list[tuple[str, str]]]()
    rows = zip(_names(table, fastmri), _texts(table, "label"), _texts(table, "text"), strict=True)
    for row, (name, label, sentence) in enumerate(rows):
        reviewed.setdefault(name, table.place(row))
        if (label or sentence) and boxless[row]:
            labels.setdefault(name, []).append((label, sentence))
    return reviewed, labels


def _texts(table: Table, column: str) -> list[str]:
    return table.text(column, optional=True).fill_null("").to_list()


def _names(table: Table, fastmri: bool) -> list[str]:
    return [name.removesuffix(".h5") if fastmri else name for name in table.text("key")]


def _file_list(path: Path) -> AnnotationFile:
    return AnnotationFile(path, {name.removesuffix(".h5"): str(path) for name in read_names(path)}, public="fastMRI+")
