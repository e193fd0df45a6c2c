"""Tells when one side of a cohort is binary and the other labels the same things by grade or kind.

Labels are compared by number, so a perfect prediction would then score 0.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.errors import InputError

CROSSED = "crossed_voxels"
_NOTICEABLE = 0.05  # of the voxels on which the masks agree
_MOST_LISTED = 12


def crossed_voxels(truth: NDArray[Any], predicted: NDArray[Any], scores: Mapping[int, Mapping[str, Any]]) -> int:
    """Those that both masks label, but differently. They are counted only where one of the masks is binary."""
    true = {value for value, one in scores.items() if one["truth_voxels"]}
    given = {value for value, one in scores.items() if one["predicted_voxels"]}
    if not (_is_binary(true) or _is_binary(given)) or true == given:
        return 0
    if _is_binary(true):
        (value,) = true
        under = predicted[truth != 0]
    else:
        (value,) = given
        under = truth[predicted != 0]
    return int(np.count_nonzero((under != 0) & (under != value)))


def refuse_other_numbering(rows: pl.DataFrame) -> None:
    """`rows` has each label of each case that was read. `CROSSED` is null where the numbers are known to be meant."""
    if not len(rows) or rows[CROSSED].has_nulls():
        return
    crossed = int(rows.unique("case")[CROSSED].sum())
    agreed = float((rows["dice"] * (rows["truth_voxels"] + rows["predicted_voxels"]) / 2).sum())
    voxels = rows.group_by("value").agg(pl.sum("truth_voxels", "predicted_voxels"))
    true = {value: count for value, count, _ in voxels.rows() if count}
    given = {value: count for value, _, count in voxels.rows() if count}
    binary, graded = (true, given) if _is_binary(true) else (given, true)
    others = sum(count for value, count in graded.items() if value not in binary)
    if not (_is_binary(binary) and others):
        return
    covers_the_others = crossed > others / 2 and crossed > _NOTICEABLE * agreed
    if binary.keys().isdisjoint(graded) or crossed > agreed or covers_the_others:
        raise InputError(
            f"The references have the labels {_listed(true)} and the predictions {_listed(given)}, which seem to "
            "number the same things differently. To score all labels as one, give --merge-labels "
            "(merge_labels=True). To compare them by number all the same, give --no-merge-labels."
        )


def _is_binary(values: Collection[int]) -> bool:
    return set(values) in ({1}, {255})


def _listed(values: Mapping[int, int]) -> str:
    shown = ", ".join(map(str, sorted(values)[:_MOST_LISTED]))
    return f"{shown} …" if len(values) > _MOST_LISTED else shown
