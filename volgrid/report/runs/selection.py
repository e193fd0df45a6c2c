"""What `--subjects` and `--where` leave of a run on a page.

- The examples are chosen among the listed items. Beside them are the same subject's other scans, even those that
  `--where` does not choose.
- The tables leave out the groups and labels that no listed item has. The runs' notes are left out too, since they can
  name other subjects.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from volgrid.asking.item_subset import NAMING_COLUMNS, is_chosen
from volgrid.errors import InputError
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.sources import Sources
from volgrid.store.subset import Subset

_NO_GROUP = "(none)"
_OTHER_LABELS = "(other)"


def selected_items(runs: Sequence[RunItems], subset: Subset, sources: Sources) -> list[RunItems]:
    """Each run's items that are about a chosen scan. A run of masks needs no store but the one that it names."""
    if not subset:
        return list(runs)
    # The runs are looked at together, since a subject may be in only one of them.
    names = pl.concat([_names(items).with_columns(run=at) for at, items in enumerate(runs)], how="diagonal")
    chosen = is_chosen(names, subset, sources.store_url or runs[0].store)
    selected = []
    for at, items in enumerate(runs):
        own = chosen.filter(names["run"] == at)
        if not own.any():
            raise InputError(f"{items.run.path}: no item is about a selected scan. Check --subjects and --where.")
        selected.append(items if own.all() else items.only(own))
    return selected


def _names(items: RunItems) -> pl.DataFrame:
    """The columns that say which scan each item is about."""
    table = items.table
    if items.suite.shows_masks and "case" in table:  # the ids are of a case and a label, and name no scan
        table = table.with_columns(item_id="case")
    return table.select(pl.col(name).cast(pl.String) for name in ("item_id", *NAMING_COLUMNS) if name in table)


def summary_to_show(listed: RunItems) -> dict[str, Any]:
    """The whole run's summary, without the notes, groups and labels that could tell of an item that is not listed."""
    summary = dict(listed.summary)
    summary["breakdowns"] = {
        column: _only_groups(groups, _group_names(listed.table, column))
        for column, groups in summary["breakdowns"].items()
    }
    if "failures" in summary:
        labels = _group_names(listed.boxes, "label") | {_NO_GROUP, _OTHER_LABELS}
        failures = summary["failures"]
        summary["failures"] = failures | {"by_label": _only_groups(failures["by_label"], labels)}
    if summary["notes"]:
        summary["notes"] = ["Its notes are left out, since they can name other subjects. They are in its summary.json."]
    return summary


def _group_names(table: pl.DataFrame | None, column: str) -> set[str]:
    if table is None or column not in table:
        return set()
    return set(table[column].cast(pl.String).fill_null(_NO_GROUP).unique())


def _only_groups(groups: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: group for name, group in groups.items() if name in names}
