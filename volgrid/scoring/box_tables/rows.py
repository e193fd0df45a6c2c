"""Box tables as checked frames with fixed columns."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from volgrid.errors import InputError
from volgrid.formats.box_tables import read_corners
from volgrid.formats.cells import Table
from volgrid.scoring.framing import SIZE_COLUMNS


def corner_names(columns: Iterable[str]) -> list[str]:
    return ["x1", "y1", "z1", "x2", "y2", "z2"] if "z1" in columns else ["x1", "y1", "x2", "y2"]


def box_frames(tables: Iterable[Table], described: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each piece as `item_id`, `line`, corners (NaN in a row that says "no box"), `frame` and the columns asked for.

    The first piece says which optional columns the file has. In JSON Lines a later piece may lack one.
    """
    first = None
    for table in tables:
        first = first or set(table.frame.columns)
        stray = [name for name in ("z1", "label", "score") if table.has(name) and name not in first]
        if stray:
            raise InputError(f"{table.place(0)} onwards: {stray[0]!r} is new here. Give it to every box or to none.")
        absent = (pl.lit(None, pl.String).alias(name) for name in first if not table.has(name))
        yield _box_frame(Table(table.path, table.frame.with_columns(absent), table.lines, table.unit), first, described)


def _box_frame(table: Table, given: set[str], described: Sequence[str]) -> pl.DataFrame:
    if table.has("slice") and not table.has("frame"):
        raise InputError(
            f"{table.path}: the column 'slice' counts a scan's slices from 0, but scoring needs 'frame', which counts "
            "the images shown from 1. Convert it and rename it."
        )
    corners, boxed = read_corners(table)
    frames = table.integers("frame", default=0) if table.has("frame") else np.zeros(len(table), np.int64)
    if (frames < 0).any():
        raise InputError(f"{table.place(int(frames.argmin()))}: frame {frames.min()} is negative. Frames count from 1.")
    names = corner_names(given)
    box_rows = slice(None) if len(boxed) == len(table) else np.searchsorted(table.lines, boxed.lines)
    all_corners = np.full((len(names), len(table)), np.nan)
    all_corners[:, box_rows] = corners.T
    columns = {"item_id": table.text("item_id"), "line": table.lines, "frame": frames}
    columns |= dict(zip(names, all_corners, strict=True))
    if "score" in given:
        scores = np.full(len(table), np.nan)
        if table.frame["score"].count():
            scores[box_rows] = boxed.numbers("score")
        columns["score"] = scores
    columns |= {name: table.numbers(name, optional=True) for name in SIZE_COLUMNS if name in given}
    columns |= {name: table.text(name, optional=True) for name in ("label", *described) if name in given}
    return pl.DataFrame(columns)
