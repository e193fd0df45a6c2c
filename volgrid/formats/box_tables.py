"""Tables with one box a row."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.cells import Table
from volgrid.geometry.boxes import first_bad_box

BOX_ALIASES = {
    "w": "width",
    "h": "height",
    **dict.fromkeys(("confidence", "conf", "probability", "prob"), "score"),
    **dict.fromkeys(("class", "class_name", "category", "labels"), "label"),
    **{
        spelling.format(axis=axis, end=end): f"{axis}{number}"
        for axis in "xyz"
        for number, end in ((1, "min"), (2, "max"))
        for spelling in ("{axis}{end}", "{axis}_{end}", "{end}_{axis}")
    },
}
CENTRE_ALIASES = {
    "diameter_mm": "diameter",
    **{
        form.format(axis): axis for axis in "xyz" for form in ("coord{}", "coord_{}", "{}_mm", "center_{}", "centre_{}")
    },
}


def has_corners(table: Table) -> bool:
    """Whether the table has any of the columns that hold a box."""
    return any(table.has(column) for column in ("x1", "y1", "x2", "y2", "x", "y", "width"))


def read_corners(table: Table) -> tuple[NDArray[np.float64], Table]:
    """Checked (n, 4) corners, or (n, 6) where there are `z1` and `z2`, and the rows that they came from.

    A row whose corners are all empty says that its item has no box, and is left out.
    """
    sized = not any(table.has(column) for column in ("x1", "y1", "x2", "y2"))
    names = ["x", "y", "width", "height"] if sized else ["x1", "y1", "x2", "y2"]
    if table.has("z1") or table.has("z2"):
        names = [*names[:2], "z1", *names[2:], "z2"]
    if missing := [name for name in names if not table.has(name)]:
        raise InputError(
            f"{table.path}: no column {', '.join(map(repr, missing))} (found: {', '.join(table.frame.columns)}). "
            "A box is x1, y1, x2, y2 or x, y, width, height, with z1 and z2 in 3D."
        )
    blank = [table.typed(name) if table.frame[name].dtype == pl.String else table.frame[name] for name in names]
    if all(cells.null_count() for cells in blank):
        table = table.filter(~np.logical_and.reduce([cells.is_null().to_numpy() for cells in blank]))
    corners = np.column_stack([table.numbers(name) for name in names])
    if sized:
        high = len(names) // 2
        corners[:, high : high + 2] += corners[:, :2]
    if (row := first_bad_box(corners)) >= 0:
        cells = ", ".join(f"{name} {table.frame[name][row]}" for name in names)
        remedy = "Width and height cannot be negative" if sized else "Put the low corner first"
        raise InputError(f"{table.place(row)}: the box is reversed ({cells}). {remedy}.")
    return corners, table


def read_labels_and_scores(table: Table) -> dict[str, NDArray[Any] | None]:
    """The `label` and `score` arguments of `Boxes`. An empty label is "", and an empty column of scores is none."""
    scored = table.has("score") and not (len(table) and table.typed("score").null_count() == len(table))
    return {
        "label": table.text("label", optional=True).fill_null("").to_numpy() if table.has("label") else None,
        "score": table.numbers("score") if scored else None,
    }
