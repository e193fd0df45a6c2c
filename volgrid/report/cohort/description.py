"""A cohort in a few tables, for a terminal, a notebook or a page."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from volgrid.errors import InputError
from volgrid.outputs import replacing_file
from volgrid.report.cohort import text_tables
from volgrid.report.cohort.outliers import find_outliers
from volgrid.report.cohort.sequences import SequenceScans
from volgrid.report.cohort.tallies import summarise_labels, summarise_metadata, summarise_sequence
from volgrid.report.cohort.text_tables import CohortTable
from volgrid.store import Store, StoreLike
from volgrid.store import open as open_store
from volgrid.store.keys import natural_order, session_of, subject_of
from volgrid.store.listing import preloaded, read_scans, refresh_keys
from volgrid.store.subset import Subset

MOST_SEQUENCES = 40


class Description:
    """`sequences`, `labels` and `metadata` are lists of dictionaries, which `pandas.DataFrame` takes."""

    def __init__(self, store: Store, keys: Iterable[str]) -> None:
        keys = list(keys)
        scans, damaged = read_scans(preloaded(store, map(subject_of, keys)), keys)
        self.url = store.url
        self._groups = SequenceScans.all_of(scans.values())
        self.sessions = sorted(set(map(session_of, scans)), key=natural_order)
        self.subjects = list(dict.fromkeys(map(subject_of, self.sessions)))
        self.outliers = find_outliers(scans, self._groups, damaged)
        self.faults = [outlier for outlier in self.outliers if outlier.is_fault]
        self.sequences = [summarise_sequence(group) for group in self._groups]
        self.labels = [label for group in self._groups for label in summarise_labels(group)]
        self.metadata = summarise_metadata(scans.values())
        self._kinds = Counter(scan.kind for scan in scans.values())

    def lacking(self, sequence: str) -> list[str]:
        """The sessions that have no scan of that name, as `subject/session`."""
        having = {session_of(key) for group in self._groups if group.name == sequence for key in group.keys}
        if not having:
            names = text_tables.first_few([group.name for group in self._groups], 10)
            raise InputError(f"{self.url} has no sequence {sequence!r}. It has {names}.")
        return [session for session in self.sessions if session not in having]

    def _lacking_by_sequence(self) -> dict[str, list[str]]:
        return {group.name: self.lacking(group.name) for group in self._groups[:MOST_SEQUENCES]}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON takes it. `lacking` covers the 40 commonest sequences."""
        return {
            "store": self.url,
            "subjects": self.subjects,
            "sessions": self.sessions,
            "sequences": self.sequences,
            "labels": self.labels,
            "metadata": self.metadata,
            "lacking": self._lacking_by_sequence(),
            "outliers": [{**outlier._asdict(), "is_fault": outlier.is_fault} for outlier in self.outliers],
        }

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one HTML page with plots, which needs no other file. `force` replaces one that has changed."""
        from volgrid.report.cohort.plots import plots
        from volgrid.report.shared.page import page

        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{path}: end the name in .html.")
        values = {
            "title": self.url,
            "headline": self.headline,
            "tables": self.tables(most_rows=5000, most_names=200),
            "plots": plots(self._groups),
        }
        with replacing_file(Path(path), "describe", force=force) as draft:
            draft.write_bytes(page("cohort/cohort.html", ["cohort/cohort.css"], {}, served=False, **values).encode())

    @property
    def headline(self) -> str:
        visits = Counter(map(subject_of, self.sessions)).values()
        each = f" ({text_tables.span([min(visits), max(visits)])} each)" if visits else ""
        topics = Counter(fault.topic for fault in self.faults)
        faults = ", ".join(f"{topic} ({count:,})" for topic, count in topics.items()) or "none found"
        others = len(self.outliers) - len(self.faults)
        unusual = f" Unusual: {others:,}." if others else ""
        return (
            f"{len(self.subjects):,} subjects, {len(self.sessions):,} sessions{each}, {self._kinds['image']:,} images, "
            f"{self._kinds['mask']:,} masks. Faults: {faults}.{unusual}"
        )

    def tables(self, most_rows: int = 40, most_names: int = 5) -> list[CohortTable]:
        """Those that have a row, with the faults first. Each topic of outliers has its share of `most_rows`."""
        shown = self.sequences[:MOST_SEQUENCES]
        faults, unusual = text_tables.outlier_tables(self.outliers, most_rows)
        all_tables = [
            *faults,
            text_tables.grid_table(shown, left_out=len(self.sequences) - len(shown)),
            text_tables.intensity_table(shown),
            text_tables.lacking_table(self._lacking_by_sequence(), most_names),
            text_tables.label_table(self.labels, 4 * most_rows),
            text_tables.metadata_table(self.metadata, most_rows),
            unusual,
        ]
        return [table for table in all_tables if table.rows]

    def _repr_html_(self) -> str:
        from volgrid.report.shared.templating import fill

        return fill("cohort/tables.html", headline=f"{self.url}: {self.headline}", tables=self.tables())

    def __repr__(self) -> str:
        return f"Description({self.url!r}: {self.headline})"


def describe(
    store: StoreLike,
    /,
    *,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    **conditions: Any,
) -> Description:
    """Describe a store's scans, or those of `subjects` that meet conditions as in `Store.select`. No voxel is read.

    The conditions are given as `where`, or as keywords.
    """
    store = open_store(store)
    refresh_keys(store)  # others may have changed the store since the object listed it
    subset = Subset(subjects, {**(where or {}), **conditions})
    return Description(store, subset.keys(store))
