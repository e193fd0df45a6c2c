"""Which items `--subjects` and `--where` leave. An item names its scan, or its subject and perhaps its session.

If `--where` fits only some of the images that an item may be about, that is an error. Without `--store`, `--subjects`
is matched against the names in the items, but a box table or an inference file needs the store.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import polars as pl

import volgrid
from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.store.keys import is_key, session_of, subject_of
from volgrid.store.listing import preloaded
from volgrid.store.subset import Subset, matching_subjects

_SCAN_COLUMNS = ("key", "volume_id")
_SUBJECT_COLUMNS = ("subject", "patient_id_anon", "patient_id", "patient")
NAMING_COLUMNS = (*_SCAN_COLUMNS, *_SUBJECT_COLUMNS, "session")
"""The columns of an item that say which scan it is about. An item that has none of them is named by its id."""


class _ItemNames(NamedTuple):
    """`scan` is whatever `ScanFinder` takes: a key, a fastMRI file or a subject."""

    scan: str | None
    subject: str | None = None
    session: str | None = None

    @property
    def owner(self) -> str:
        """Its subject, as far as the names alone tell."""
        if self.subject is None or is_key(self.scan):
            return subject_of(self.scan or "")
        return self.subject


def scan_names(items: pl.DataFrame) -> pl.Series:
    """The most exact name that each item has for its scan."""
    return items.select(_first_of(items, (*_SCAN_COLUMNS, *_SUBJECT_COLUMNS, "item_id"))).to_series()


def chosen_names(names: Iterable[str], subset: Subset, store: str | None) -> set[str]:
    """Those of the scan `names` that are in the subset. Without a store, the names must be those of all the items."""
    chosen = _chosen(set(map(_ItemNames, names)), subset, store)
    return {item.scan for item in chosen if item.scan}


def is_chosen(items: pl.DataFrame, subset: Subset, store: str | None) -> pl.Series:
    """For each row, whether its scan is in the subset."""
    subject = _first_of(items, _SUBJECT_COLUMNS)
    own_id = pl.when(subject.is_null()).then(pl.col("item_id"))
    names = items.with_columns(
        scan=pl.coalesce(_first_of(items, _SCAN_COLUMNS), own_id),
        subject=subject,
        session=_first_of(items, ["session"]),
    ).select(_ItemNames._fields)
    chosen = _chosen([_ItemNames(*row) for row in names.unique().rows()], subset, store)
    marks = pl.DataFrame([tuple(item) for item in chosen], names.schema, orient="row").with_columns(chosen=True)
    marked = names.join(marks, on=names.columns, how="left", maintain_order="left", nulls_equal=True)
    return marked["chosen"].fill_null(False)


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


def _first_of(items: pl.DataFrame, columns: Iterable[str]) -> pl.Expr:
    present = [pl.col(name).cast(pl.String) for name in columns if name in items]
    return pl.coalesce(*present, pl.lit(None, pl.String))


def _chosen(items: Collection[_ItemNames], subset: Subset, store: str | None) -> list[_ItemNames]:
    if store is not None:
        return list(filter(_StoreSubset(store, subset).has, items))
    if subset.where:
        raise InputError("--where selects by a store's metadata. Give --store, or leave it out.")
    known = {item.owner for item in items}
    subjects = set(matching_subjects(subset.subjects or (), known, "The file of items"))
    return [item for item in items if item.owner in subjects]


class _StoreSubset:
    def __init__(self, store: str, subset: Subset) -> None:
        self._finder = ScanFinder(preloaded(volgrid.open(store)))
        self._chosen = set(subset.require_keys(self._finder.store))
        # An item that names only a subject is about its images. Its masks often lack their metadata.
        self._images = defaultdict[str, list[str]](list)
        for key in self._finder.store.select(kind="image"):
            self._images[subject_of(key)].append(key)

    def has(self, item: _ItemNames) -> bool:
        keys = self._keys(item)
        chosen = [key for key in keys if key in self._chosen]
        if chosen and len(chosen) < len(keys):
            other = next(key for key in keys if key not in self._chosen)
            raise InputError(
                f"An item of {item.owner} does not say which scan it is about, and --where fits {chosen[0]} but not "
                f"{other}. Give the items a column key or session, or select whole subjects."
            )
        return bool(chosen)

    def _keys(self, item: _ItemNames) -> list[str]:
        """The scans that the item may be about."""
        key = self._finder.key(item.scan) if item.scan else None
        if key and (item.subject is None or subject_of(key) == item.owner):
            return [key]
        if is_key(item.scan):
            return []  # the store lacks it
        images = self._images.get(item.owner, [])
        of_session = [key for key in images if session_of(key) == f"{item.owner}/{item.session}"]
        return of_session or images
