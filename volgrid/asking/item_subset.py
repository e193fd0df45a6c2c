"""Which items `--subjects` and `--where` leave. An item names its scan by a key, a fastMRI file or a subject."""

from collections.abc import Iterable

import polars as pl

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.store.keys import subject_of
from volgrid.store.subset import Subset, matching_subjects

SCAN_NAME_COLUMNS = ("key", "volume_id", "subject", "patient_id_anon", "patient_id", "item_id")
"""An item's scan is named by the first of these that the item has."""


def scan_names(items: pl.DataFrame) -> pl.Series:
    columns = [name for name in SCAN_NAME_COLUMNS if name in items]
    return items.select(pl.coalesce(columns).cast(pl.String)).to_series()


def chosen_names(names: Iterable[str], subset: Subset, store: str | None) -> set[str]:
    """Those of the scan `names` that are in the subset. Without a store, the names must be those of all the items."""
    names = set(names)
    if not subset:
        return names
    if store is None:
        return _chosen_by_name(names, subset)
    finder = ScanFinder(store)
    keys = set(subset.require_keys(finder.store))
    subjects = set(map(subject_of, keys))
    return {name for name in names if name in subjects or finder.key(name) in keys}


def is_chosen(items: pl.DataFrame, subset: Subset, store: str | None) -> pl.Series:
    """For each row, whether its scan is in the subset."""
    names = scan_names(items)
    chosen = chosen_names(names.drop_nulls().unique(), subset, store)
    return names.is_in(chosen).fill_null(False)


def chosen_items(items: pl.DataFrame, subset: Subset, store: str | None) -> pl.DataFrame:
    """The rows that are in the subset, from a table of all the items."""
    if not subset:
        return items
    items = items.filter(is_chosen(items, subset, store))
    require_some(len(items))
    return items


def require_store(subset: Subset, store: str | None) -> None:
    """For a file that is read piece by piece, so that only a store can tell a mistyped subject."""
    if subset and store is None:
        raise InputError("With this file, --subjects and --where select from a store. Give it with --store.")


def require_some(count: int) -> None:
    if not count:
        raise InputError("No item is about a selected scan. Check --subjects and --where.")


def _chosen_by_name(names: set[str], subset: Subset) -> set[str]:
    if subset.where:
        raise InputError("--where selects by a store's metadata. Give --store, or leave it out.")
    known = set(map(subject_of, names))
    subjects = set(matching_subjects(subset.subjects or (), known, "The file of items"))
    return {name for name in names if subject_of(name) in subjects}
