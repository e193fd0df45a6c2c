"""Findings and marks as points, from LUNA16's tables or from anyone's table of centres or 3D boxes.

LUNA16's folder holds `annotations.csv`, `annotations_excluded.csv` and `seriesuids.csv`, which may be gzipped. A
*mark* is one detected point. LUNA16's rules are:

1. Only a scan's 100 most probable marks count. Marks that tie with the 101st do not.
2. A mark nearer to a nodule's centre than its radius is a hit. A nodule takes its most probable hit, and its other hits
   are ignored.
3. Any other mark on an excluded finding is ignored. The rest are false positives.
4. `sensitivity@0.125` to `sensitivity@8` are the share of all nodules found at that many false positives a scan,
   interpolated on the FROC curve. `cpm` is their mean. Intervals resample scans.

Other tables follow rules 2 and 4, and `ap` is their average precision. Without a store, their distances are in the
tables' own units.
"""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.formats.box_tables import BOX_ALIASES, CENTRE_ALIASES, read_corners
from volgrid.formats.cells import Table
from volgrid.formats.tables import read_names, read_table
from volgrid.scoring.answer_tables import ID_ALIASES
from volgrid.scoring.item_ids import as_in_references
from volgrid.scoring.suite import Request
from volgrid.scoring.summary import naming
from volgrid.suites.detection.matching import AXES, Points

_ALIASES = ID_ALIASES | dict.fromkeys(("seriesuid", "key", "case", "scan"), "item_id") | BOX_ALIASES | CENTRE_ALIASES
_CORNERS = ["x1", "y1", "z1", "x2", "y2", "z2"]
_LUNA16_FILES = ("annotations", "annotations_excluded", "seriesuids")
_LUNA16_MARKS, _UNMEASURED_MM = 100, 10.0


def luna16_points(request: Request, counts: Counter[str], notes: list[str]) -> Points:
    nodules, others, listed = _luna16_files(request.truth)
    scans = pl.DataFrame({"item_id": read_names(listed, "seriesuid")}, {"item_id": pl.String}).unique(
        maintain_order=True
    )
    tables = [read_table(path, ["item_id", *AXES, "diameter"], _ALIASES) for path in (nodules, others)]
    findings, excluded = (
        _of_scans(_findings(table, unmeasured=unmeasured), scans, request)
        for table, unmeasured in zip(tables, (None, _UNMEASURED_MM), strict=True)
    )
    if unlisted := len(_placed(tables[0])) - len(findings):
        notes.append(f"{unlisted:,} nodules are in scans that {listed} does not list, and are not scored.")
    marks = _marks(read_table(request.answers, ["item_id", *AXES, "score"], _ALIASES), scans, request, counts, notes)
    kept = marks.filter(pl.col("score").rank("max", descending=True).over("item_id") <= _LUNA16_MARKS)
    counts["marks_past_a_scan's_best_100"] = len(marks) - len(kept)
    return Points(_described(scans, tables[0], request), findings, kept, excluded)


def own_points(request: Request, counts: Counter[str], notes: list[str]) -> Points:
    within = request.options.within
    if request.truth is None:
        raise InputError(f"{request.answers} holds no references. Give them with --truth FILE.")
    if within is not None and not (isinstance(within, int | float) and 0 < within < math.inf):
        raise InputError(f"--within is a distance above 0, not {within!r}.")
    truth, given = (read_table(path, ["item_id"], _ALIASES) for path in (request.truth, request.answers))
    if within is None and not truth.has("diameter"):
        raise InputError(f"{truth.path} has no column 'diameter'. Say how near a hit must be with --within D.")
    boxed = [table for table in (truth, given) if table.has("z1")]
    if len(boxed) == 1:
        raise InputError(f"Only {boxed[0].path} holds boxes, and the other file centres. Give both in one form.")
    scans = truth.text("item_id").unique(maintain_order=True).to_frame()
    by_label = request.options.by_label
    findings, marks = _findings(truth, within, by_label), _marks(given, scans, request, counts, notes, by_label)
    if boxed and request.store:
        finder = ScanFinder(request.opened_store)
        findings, marks = (_voxels_to_mm(table, finder) for table in (findings, marks))
    elif boxed:
        notes.append("Distances are in the boxes' own units. If they are voxels, give --store to measure millimetres.")
    if not given.has("score"):
        notes.append(f"{given.path} has no column 'score', so all marks are equally probable.")
    return Points(_described(scans, truth, request), findings, marks, findings.clear())


def _luna16_files(truth: Path | None) -> list[Path]:
    if truth is None:
        raise InputError(f"Give the folder of {', '.join(f'{name}.csv' for name in _LUNA16_FILES)} with --truth.")
    folder = truth.parent if truth.is_file() else truth
    beside = {path.name.lower().partition(".")[0]: path for path in sorted(folder.glob("*.*"), reverse=True)}
    beside |= {_LUNA16_FILES[0]: truth} if truth.is_file() else {}
    if missing := [name for name in _LUNA16_FILES if name not in beside]:
        raise InputError(
            f"{folder} has no {missing[0]}.csv, which LUNA16 needs. For a table of your own, use --suite centres."
        )
    return [beside[name] for name in _LUNA16_FILES]


def _place_columns(table: Table) -> list[str]:
    names = _CORNERS if table.has("z1") else AXES
    if not table.has(*names):
        raise InputError(
            f"{table.path} has neither centres (x, y, z) nor 3D boxes ({', '.join(_CORNERS)}); found: "
            f"{', '.join(table.frame.columns)}. Check the headings."
        )
    return names


def _placed(table: Table) -> Table:
    """Without the rows that only name a scan."""
    return table.filter(np.logical_or.reduce([table.typed(name).is_not_null() for name in _place_columns(table)]))


def _centres(table: Table, by_label: bool) -> pl.DataFrame:
    if table.has("z1"):
        centres = read_corners(table)[0].reshape(-1, 2, 3).mean(axis=1)
    else:
        centres = np.column_stack([table.numbers(axis) for axis in AXES])
    label = table.text("label").str.to_lowercase() if by_label else pl.lit("")
    return pl.DataFrame(centres, AXES, orient="row").with_columns(item_id=table.text("item_id"), label=label)


def _findings(
    table: Table, within: float | None = None, by_label: bool = False, unmeasured: float | None = None
) -> pl.DataFrame:
    table = _placed(table)
    diameters = np.full(len(table), 2.0 * within) if within else table.numbers("diameter")
    diameters = np.where(diameters < 0, unmeasured or 0, diameters)
    if len(flat := np.flatnonzero(diameters == 0)):
        raise InputError(f"{table.place(flat[0])}: the diameter is not above 0. Correct it or remove the row.")
    return _centres(table, by_label).with_columns(radius=diameters / 2)


def _marks(
    table: Table, scans: pl.DataFrame, request: Request, counts: Counter[str], notes: list[str], by_label: bool = False
) -> pl.DataFrame:
    table = _placed(table)
    columns = [table.typed(name).fill_null("nan") for name in (*_place_columns(table), "score") if table.has(name)]
    broken = np.logical_or.reduce([cells.str.contains(r"(?i)^[-+]?(nan|inf|infinity)$") for cells in columns])
    counts["marks_that_are_not_numbers"] += int(broken.sum())
    places = [table.place(row) for row in np.flatnonzero(broken).tolist()]
    notes += naming("Marks with a NaN, infinite or empty cell, which are not scored", places)
    table = table.filter(~broken)
    marks = _centres(table, by_label).with_columns(score=table.numbers("score") if table.has("score") else 1.0)
    marks = marks.with_columns(as_in_references(marks["item_id"], scans["item_id"], request, counts))
    strays = marks.join(scans, on="item_id", how="anti", maintain_order="left")["item_id"]
    if len(strays) == len(marks) > 0:
        raise InputError(f"{request.answers} and {request.truth} have no scan in common. Check both files' ids.")
    counts["marks_in_unknown_scans"] += len(strays)
    notes += naming(
        "Scans that the references lack, which are not scored", strays.unique(maintain_order=True).to_list()
    )
    return marks.join(scans, on="item_id", how="semi", maintain_order="left")


def _of_scans(points: pl.DataFrame, scans: pl.DataFrame, request: Request) -> pl.DataFrame:
    points = points.with_columns(as_in_references(points["item_id"], scans["item_id"], request, Counter()))
    return points.join(scans, on="item_id", how="semi", maintain_order="left")


def _described(scans: pl.DataFrame, truth: Table, request: Request) -> pl.DataFrame:
    """With the columns to group by, from each scan's first row."""
    names = [name for name in dict.fromkeys(("item_id", "subject", *request.columns_wanted)) if truth.has(name)]
    about = pl.DataFrame([truth.text(name, optional=True) for name in names]).unique("item_id", keep="first")
    return scans.join(about, on="item_id", how="left", maintain_order="left")


def _voxels_to_mm(points: pl.DataFrame, scans: ScanFinder) -> pl.DataFrame:
    parts = [points.clear()]
    for (name,), part in points.partition_by("item_id", as_dict=True).items():
        if (key := scans.key(str(name))) is None:
            raise InputError(f"{scans.store.url} has no scan {name!r}. Name each item by its scan's key.")
        grid = scans.store[key].grid
        grid.require_spacing(key, "a distance in millimetres")
        places = grid.to_mm(part.select(AXES[::-1]).to_numpy() - 0.5)
        parts.append(part.with_columns(pl.DataFrame(places, AXES, orient="row")))
    return pl.concat(parts, rechunk=True)
