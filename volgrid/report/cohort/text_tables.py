"""A cohort's summaries and outliers as tables of text, cut to a length that a person reads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from volgrid.report.cohort.tallies import FieldSummary, LabelSummary, SequenceSummary
from volgrid.report.cohort.topics import Outlier

_MOST_VALUES = 4
_FEWEST_OUTLIERS = 5  # are shown of each topic, however many topics there are


class CohortTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    left_out: int = 0
    of_faults: bool = False


def grid_table(sequences: Sequence[SequenceSummary], left_out: int) -> CohortTable:
    rows = [
        (one["name"], one["kind"], one["scans"], _spans(one["shape"]), _spacings(one), _counts(one["axes"]))
        for one in sequences
    ]
    return CohortTable("Sequences", ("name", "kind", "scans", "shape", "spacing, mm", "axes"), rows, left_out)


def intensity_table(sequences: Sequence[SequenceSummary]) -> CohortTable:
    rows = []
    for one in sequences:
        if one["kind"] == "image":
            ranges = (span(one["least"]), span(one["median"]), span(one["greatest"]))
            rows.append((one["name"], _counts(one["modality"]), _counts(one["units"]), *ranges))
    headings = ("name", "modality", "units", "least", "median", "greatest")
    return CohortTable("Intensities, as ranges over the scans", headings, rows)


def lacking_table(lacking: Mapping[str, Sequence[str]], most_names: int) -> CohortTable:
    """`lacking` has the sessions without each sequence."""
    rows = [(name, len(sessions), first_few(sessions, most_names)) for name, sessions in lacking.items() if sessions]
    return CohortTable("Sessions that lack a sequence", ("name", "sessions", "which"), rows)


def label_table(labels: Sequence[LabelSummary], most_rows: int) -> CohortTable:
    rows = [_label_row(label) for label in labels[:most_rows]]
    headings = ("mask", "label", "name", "scans", "share", "least", "median", "most", "unit")
    return CohortTable("Labels", headings, rows, len(labels) - len(rows))


def _label_row(label: LabelSummary) -> Sequence[object]:
    if label["volume_ml"] is None:
        volumes = [*(f"{voxels:,.0f}" for voxels in label["volume_voxels"]), "voxels"]
    else:
        volumes = [*(f"{ml:.4g}" for ml in label["volume_ml"]), "ml"]
    return label["sequence"], label["label"], label["name"] or "", label["scans"], f"{label['share']:.0%}", *volumes


def metadata_table(fields: Sequence[FieldSummary], most_rows: int) -> CohortTable:
    rows = []
    for one in fields[:most_rows]:
        values = span(one["range"]) if one["range"] else _counts(one["values"])
        rows.append((one["field"], one["subjects"], values))
    return CohortTable("Metadata", ("field", "subjects", "values"), rows, len(fields) - len(rows))


def outlier_tables(outliers: Sequence[Outlier], most_rows: int) -> tuple[list[CohortTable], CohortTable]:
    """One for each kind of fault, and one for all that is only unusual."""
    by_topic = defaultdict[str, list[Outlier]](list)
    for outlier in outliers:
        by_topic[outlier.topic].append(outlier)
    faults = []
    unusual: list[Outlier] = []
    unusual_left_out = 0
    for topic, members in by_topic.items():
        shown = members[: max(_FEWEST_OUTLIERS, most_rows // len(by_topic))]
        left_out = len(members) - len(shown)
        if members[0].is_fault:
            rows = [(one.key, one.reason) for one in shown]
            faults.append(CohortTable(f"Fault: {topic}", ("key", "reason"), rows, left_out, of_faults=True))
        else:
            unusual += shown
            unusual_left_out += left_out
    return faults, CohortTable("Unusual, and perhaps right", ("key", "topic", "reason"), unusual, unusual_left_out)


def span(ends: Sequence[float], between: str = " to ") -> str:
    """Two ends that read the same are given once."""
    return between.join(dict.fromkeys(map(_number, ends)))


def first_few(names: Sequence[str], most: int) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def _number(value: float) -> str:
    """With three digits, or whole where that would otherwise need a small exponent."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _spans(ranges: Sequence[Sequence[float]]) -> str:
    return " × ".join(span(ends, "–") for ends in ranges)


def _spacings(sequence: SequenceSummary) -> str:
    if sequence["spacing_mm"] is None:
        return "unknown"
    known = _spans(sequence["spacing_mm"])
    return f"{known}, and unknown in {sequence['without_spacing']:,}" if sequence["without_spacing"] else known


def _counts(counts: Mapping[str, int]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return first_few([f"{value} ({count:,})" for value, count in counts.items()], _MOST_VALUES)
