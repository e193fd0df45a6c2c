"""What the masks suite adds to a run's summary."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from volgrid.metrics.masks.declarations import BY_SIZE
from volgrid.metrics.masks.lesions import SIZE_EDGES_MM
from volgrid.runs.display import percent
from volgrid.scoring.masks.columns import HAS_SPACING, HAS_VOLUME
from volgrid.scoring.summary import add_table


def say_units(summary: dict[str, Any], items: pl.LazyFrame) -> None:
    """Distances are in voxels if no case has a spacing."""
    if items.select(HAS_SPACING.any()).collect().item():
        return
    for label in summary["labels"].values():
        if label["unit"] == "mm":
            label["unit"] = "voxels"


def add_sizes(summary: dict[str, Any], items: pl.LazyFrame) -> None:
    """Pooled over all lesions of all labels."""
    summary["lesion_sizes"] = {}
    table = items.filter(HAS_VOLUME).select(BY_SIZE).collect()
    if not len(table):
        return
    sums = np.transpose([np.sum(table[name].to_list(), axis=0) for name in BY_SIZE]).tolist()
    between = (f"{low} to {high} mm" for low, high in pairwise(SIZE_EDGES_MM))
    names = (f"under {SIZE_EDGES_MM[0]} mm", *between, f"{SIZE_EDGES_MM[-1]} mm or more")
    rows = []
    for name, (lesions, found, dice, false) in zip(names, sums, strict=True):
        shares = {"found": found / lesions, "dice": dice / lesions} if lesions else {"found": None, "dice": None}
        summary["lesion_sizes"][name] = {"lesions": int(lesions), **shares, "false_lesions": int(false)}
        if lesions or false:
            rows.append([name, f"{lesions:,.0f}", *map(percent, shares.values()), f"{false:,.0f}"])
    add_table(summary, "Lesions by size", ["Diameter", "Lesions", "Found %", "Dice %", "False lesions"], rows)
