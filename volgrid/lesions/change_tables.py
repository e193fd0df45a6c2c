"""The changes between stored masks, as tables for people.

A lesion's place is in RAS millimetres, and as a box on the subject's reference grid. A cohort's table begins with the
`subject`, the sessions `before` and `after`, and the `days` between them. `--subjects` and `--where` choose the later
visit.
"""

from itertools import pairwise

import numpy as np
import polars as pl

from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.lesions.changes import compare_masks, whole_voxels
from volgrid.lesions.visits import in_time_order
from volgrid.metrics.masks.change import middle_of
from volgrid.store import Scan, Store
from volgrid.store.fields import days_between
from volgrid.store.keys import session_of, subject_of
from volgrid.store.subset import Subset

_LESION_COLUMNS = {"status": pl.String, "label": pl.String, "before_mm3": pl.Float64, "after_mm3": pl.Float64}
_CORNERS = ("x1", "y1", "z1", "x2", "y2", "z2")


def change_table(store: Store, before: Scan, after: Scan, **allowances: float) -> pl.DataFrame:
    """Places are on the subject's reference grid: the middle of the lesion's box in mm, and its corners in voxels."""
    grid, changes = compare_masks(store, before, after, **allowances)
    names = {**before.names, **after.names}
    rows = [(one.status, names.get(one.label, str(one.label)), one.before_mm3, one.after_mm3) for one in changes]
    table = pl.DataFrame(rows, _LESION_COLUMNS, orient="row")
    was, now = pl.col("before_mm3"), pl.col("after_mm3")
    table = table.with_columns(change_percent=pl.when(was > 0).then(100 * (now - was) / was))
    if grid.oriented:
        middles = grid.to_mm(np.reshape([middle_of(one) for one in changes], (-1, 3)))
        table = table.hstack(pl.DataFrame(middles, ["right_mm", "anterior_mm", "superior_mm"], orient="row"))
    reference = before.aligned.grid if before.registration else before.placed
    corners = whole_voxels(np.array([one.corners for one in changes]), grid, reference)
    table = table.hstack(pl.DataFrame(corners, _CORNERS, orient="row"))
    return table.with_columns(pl.col(pl.Float64).round(1))


def cohort_change_tables(
    store: Store, mask: str, subset: Subset, failures: Failures, **allowances: float
) -> dict[str, pl.DataFrame]:
    """By the later mask's key: each visit that has the mask, against the visit before it that has one."""
    chosen = subset.require_keys(store)
    chosen_sessions = set(map(session_of, chosen))
    tables = {}
    for subject in dict.fromkeys(map(subject_of, chosen)):
        visits = []
        with failures.case(subject):
            visits = in_time_order([session for session in store.sessions(subject) if mask in session])
        for earlier, later in pairwise(visits):
            if later.key not in chosen_sessions:
                continue
            with failures.case(later[mask].key):
                tables[later[mask].key] = change_table(store, earlier[mask], later[mask], **allowances).select(
                    pl.lit(subject).alias("subject"),
                    pl.lit(earlier.key.partition("/")[2]).alias("before"),
                    pl.lit(later.key.partition("/")[2]).alias("after"),
                    pl.lit(days_between(earlier.date, later.date), pl.Int64).alias("days"),
                    pl.all(),
                )
    if not tables:
        failures.raise_first()
        raise InputError(
            f"{store.url}: no subject has a mask {mask!r} at two visits. Check --mask, and any --subjects and --where, "
            "against `volgrid ls`."
        )
    return tables
