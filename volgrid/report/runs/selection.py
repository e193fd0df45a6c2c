"""What `--subjects` and `--where` leave of a run on a page."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from volgrid.asking.item_subset import chosen_names, scan_names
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
    names = [_scan_names(items) for items in runs]
    every_name = pl.concat(names).drop_nulls().unique()  # a subject may be in only one of the runs
    chosen = chosen_names(every_name, subset, sources.store_url or runs[0].store)
    selected = []
    for items, own_names in zip(runs, names, strict=True):
        is_chosen = own_names.is_in(chosen).fill_null(False)
        if not is_chosen.any():
            raise InputError(f"{items.run.path}: no item is about a selected scan. Check --subjects and --where.")
        selected.append(items if is_chosen.all() else items.only(is_chosen))
    return selected


def _scan_names(items: RunItems) -> pl.Series:
    if items.suite.shows_masks and "case" in items.table:  # the ids are of a case and a label, and name no scan
        return scan_names(items.table.with_columns(item_id="case"))
    return scan_names(items.table)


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
