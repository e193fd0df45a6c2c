"""A cohort in a few tables, for a terminal, a notebook or a page."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.outputs import replacing_file
from volgrid.report.cohort.outliers import find_outliers
from volgrid.report.cohort.sequences import Records, SequenceScans, read_records
from volgrid.report.cohort.topics import Outlier
from volgrid.store import Store, open
from volgrid.store.keys import natural_order, session_of, subject_of
from volgrid.store.records import Value

MOST_SEQUENCES, _MOST_VALUES = 40, 4


class CohortTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: list[Sequence[object]]
    left_out: int = 0
    of_faults: bool = False


class Description:
    """`sequences`, `labels` and `metadata` are lists of dictionaries, which `pandas.DataFrame` takes."""

    def __init__(self, store: Store, keys: Iterable[str]) -> None:
        records, damaged = read_records(store, keys)
        self.url, self._groups = store.url, SequenceScans.all_of(store, records)
        self.sessions = sorted(set(map(session_of, records)), key=natural_order)
        self.subjects = list(dict.fromkeys(map(subject_of, self.sessions)))
        self.outliers = find_outliers(records, self._groups, damaged)
        self.faults = [outlier for outlier in self.outliers if outlier.is_fault]
        self.sequences = list(map(_sequence, self._groups))
        self.labels = [row for group in self._groups for row in _labels(group)]
        self.metadata = _metadata(records)
        self._kinds = Counter(record.kind for record in records.values())

    def lacking(self, sequence: str) -> list[str]:
        """The sessions that have no scan of that name, as `subject/session`."""
        if not (having := {session_of(key) for group in self._groups if group.name == sequence for key in group.keys}):
            raise InputError(
                f"{self.url} has no sequence {sequence!r}. It has {_some([one.name for one in self._groups], 10)}."
            )
        return [session for session in self.sessions if session not in having]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON takes it. `lacking` covers the 40 commonest sequences."""
        lists = {name: getattr(self, name) for name in ("subjects", "sessions", "sequences", "labels", "metadata")}
        lacking = {group.name: self.lacking(group.name) for group in self._groups[:MOST_SEQUENCES]}
        outliers = [one._asdict() | {"is_fault": one.is_fault} for one in self.outliers]
        return {"store": self.url, **lists, "lacking": lacking, "outliers": outliers}

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one HTML page with plots, which needs no other file. `force` replaces one that has changed."""
        from volgrid.report.cohort.plots import plots
        from volgrid.report.shared.page import page

        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{path}: end the name in .html.")
        values = {
            "title": self.url,
            "headline": self.headline,
            "tables": self.tables(5000, 200),
            "plots": plots(self._groups),
        }
        with replacing_file(Path(path), "describe", force=force) as draft:
            draft.write_bytes(page("cohort/cohort.html", ["cohort/cohort.css"], {}, served=False, **values).encode())

    @property
    def headline(self) -> str:
        visits = Counter(map(subject_of, self.sessions)).values()
        each = f" ({_span([min(visits), max(visits)])} each)" if visits else ""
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
        grids = [
            (
                one["name"],
                one["kind"],
                one["scans"],
                _spans(one["shape"]),
                _spacings(one),
                _counts(one["axes"]),
            )
            for one in shown
        ]
        values = [
            (one["name"], _counts(one["modality"]), _counts(one["units"]), *(_span(one[name]) for name in _INTENSITIES))
            for one in shown
            if one["kind"] == "image"
        ]
        names = dict.fromkeys(one["name"] for one in shown)
        lacking = [
            (name, len(without), _some(without, most_names)) for name in names if (without := self.lacking(name))
        ]
        labels = list(map(_label_row, self.labels))
        fields = [
            (one["field"], one["subjects"], _span(one["range"]) if one["range"] else _counts(one["values"]))
            for one in self.metadata
        ]
        faults, unusual = _outlier_tables(self.outliers, most_rows)
        tables = [
            *faults,
            CohortTable(
                "Sequences",
                ("name", "kind", "scans", "shape", "spacing, mm", "axes"),
                [*grids],
                len(self.sequences) - len(shown),
            ),
            CohortTable(
                "Intensities, as ranges over the scans",
                ("name", "modality", "units", "least", "median", "greatest"),
                [*values],
            ),
            CohortTable("Sessions that lack a sequence", ("name", "sessions", "which"), [*lacking]),
            CohortTable(
                "Labels",
                ("mask", "label", "name", "scans", "share", "least", "median", "most", "unit"),
                [*labels[: 4 * most_rows]],
                max(0, len(labels) - 4 * most_rows),
            ),
            CohortTable(
                "Metadata", ("field", "subjects", "values"), [*fields[:most_rows]], max(0, len(fields) - most_rows)
            ),
            unusual,
        ]
        return [table for table in tables if table.rows]

    def _repr_html_(self) -> str:
        from volgrid.report.shared.templating import fill

        return fill("cohort/tables.html", headline=f"{self.url}: {self.headline}", tables=self.tables())

    def __repr__(self) -> str:
        return f"Description({self.url!r}: {self.headline})"


def describe(store: Store | str | os.PathLike[str], /, **where: Any) -> Description:
    """Describe a store's scans, or those that meet conditions as in `Store.select`. No voxel is read."""
    store = store if isinstance(store, Store) else open(store)
    return Description(store, store.select(**where) if where else Store(store._storage))


_INTENSITIES = {"least": 0, "median": 2, "greatest": 4}  # columns of `Group.intensities`


def _sequence(group: SequenceScans) -> dict[str, Any]:
    """A range is [least, greatest], and a shape or a spacing has one for each axis. No spacing at all is None."""
    row = {
        "name": group.name,
        "kind": group.kind,
        "scans": len(group.keys),
        "axes": dict(Counter(group.orientations).most_common()),
    }
    spacings = group.spacings_mm[group.has_spacing]
    row["shape"] = _ranges(group.shapes)
    row["spacing_mm"] = _ranges(spacings) if len(spacings) else None
    row["without_spacing"] = len(group.keys) - len(spacings)
    for topic in ("modality", "units"):
        row[topic] = dict(Counter(getattr(scan, topic) or "unknown" for scan in group.scans).most_common())
    ranges = _ranges(group.intensities)
    return row | {name: ranges[column] for name, column in _INTENSITIES.items()}


def _spacings(sequence: dict[str, Any]) -> str:
    if sequence["spacing_mm"] is None:
        return "unknown"
    unknown = f", and unknown in {sequence['without_spacing']:,}" if sequence["without_spacing"] else ""
    return _spans(sequence["spacing_mm"]) + unknown


def _labels(group: SequenceScans) -> Iterator[dict[str, Any]]:
    """A volume is [least, median, greatest]. That in ml is None unless each of the label's masks has a spacing."""
    for value, label in group.labels.items():
        yield {
            "sequence": group.name,
            "label": value,
            "name": label.name,
            "scans": len(label.rows),
            "share": len(label.rows) / len(group.keys),
            "volume_ml": None if np.isnan(label.ml).any() else _least_median_greatest(label.ml),
            "volume_voxels": _least_median_greatest(label.voxels),
        }


def _least_median_greatest(values: NDArray[np.float64]) -> list[float]:
    return [float(values.min()), float(np.median(values)), float(values.max())]


def _label_row(label: dict[str, Any]) -> Sequence[object]:
    if label["volume_ml"] is None:
        volumes = [*(f"{voxels:,.0f}" for voxels in label["volume_voxels"]), "voxels"]
    else:
        volumes = [*(f"{ml:.4g}" for ml in label["volume_ml"]), "ml"]
    return label["sequence"], label["label"], label["name"] or "", label["scans"], f"{label['share']:.0%}", *volumes


def _outlier_tables(outliers: Sequence[Outlier], most_rows: int) -> tuple[list[CohortTable], CohortTable]:
    """One for each kind of fault, and one for all that is only unusual."""
    by_topic = defaultdict[str, list[Outlier]](list)
    for outlier in outliers:
        by_topic[outlier.topic].append(outlier)
    faults, unusual, left_out = list[CohortTable](), list[Sequence[object]](), 0
    for topic, members in by_topic.items():
        shown = members[: max(5, most_rows // len(by_topic))]
        if members[0].is_fault:
            rows: list[Sequence[object]] = [(one.key, one.reason) for one in shown]
            faults.append(
                CohortTable(f"Fault: {topic}", ("key", "reason"), rows, len(members) - len(shown), of_faults=True)
            )
        else:
            unusual += shown
            left_out += len(members) - len(shown)
    return faults, CohortTable("Unusual, and perhaps right", ("key", "topic", "reason"), unusual, left_out)


def _metadata(records: Records) -> list[dict[str, Any]]:
    """Each field's values, counted in subjects; or their range, if they are many numbers."""
    seen = defaultdict[str, set[tuple[str, Value]]](set)
    for key, record in records.items():
        subject = subject_of(key)
        for name, value in record.meta.items():
            seen[name].add((subject, value))
    rows = []
    for name, pairs in sorted(seen.items()):
        counts = Counter(value for _, value in pairs)
        measured = len(counts) > 2 * _MOST_VALUES and not any(isinstance(value, str) for value in counts)
        values = (
            {}
            if measured
            else {str(value): count for value, count in sorted(counts.items(), key=lambda one: (-one[1], str(one[0])))}
        )
        rows.append(
            {
                "field": name,
                "subjects": len({subject for subject, _ in pairs}),
                "values": values,
                "range": [min(counts), max(counts)] if measured else None,
            }
        )
    return rows


def _ranges(columns: Any) -> list[list[float]]:
    return np.column_stack([columns.min(axis=0), columns.max(axis=0)]).tolist()


def _span(ends: Sequence[float], between: str = " to ") -> str:
    return between.join(dict.fromkeys(f"{end:.0f}" if 1000 <= abs(end) < 1e7 else f"{end:.3g}" for end in ends))


def _spans(ranges: Sequence[Sequence[float]]) -> str:
    return " × ".join(_span(ends, "–") for ends in ranges)


def _counts(counts: dict[str, int]) -> str:
    return (
        next(iter(counts))
        if len(counts) == 1
        else _some([f"{value} ({count:,})" for value, count in counts.items()], _MOST_VALUES)
    )


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
