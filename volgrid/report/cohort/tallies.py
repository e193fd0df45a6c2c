"""What a cohort's sequences, labels and metadata come to, as plain dictionaries. A range is [least, greatest]."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from volgrid.report.cohort.sequences import SequenceScans
from volgrid.store import Scan
from volgrid.store.fields import Value
from volgrid.store.keys import subject_of

_MOST_COUNTED_NUMBERS = 8


class SequenceSummary(TypedDict):
    """A shape or a spacing has a range for each axis. `spacing_mm` is None if no scan has one."""

    name: str
    kind: str
    scans: int
    axes: dict[str, int]
    shape: list[list[float]]
    spacing_mm: list[list[float]] | None
    without_spacing: int
    modality: dict[str, int]
    units: dict[str, int]
    least: list[float]
    median: list[float]
    greatest: list[float]


class LabelSummary(TypedDict):
    """A volume is [least, median, greatest]. That in ml is None unless each of the label's masks has a spacing."""

    sequence: str
    label: int
    name: str | None
    scans: int
    share: float
    volume_ml: list[float] | None
    volume_voxels: list[float]


class FieldSummary(TypedDict):
    """A field's `values`, counted in subjects; or their `range`, if they are many numbers."""

    field: str
    subjects: int
    values: dict[str, int]
    range: list[float] | None


def summarise_sequence(group: SequenceScans) -> SequenceSummary:
    spacings = group.spacings_mm[group.has_spacing]
    return SequenceSummary(
        name=group.name,
        kind=group.kind,
        scans=len(group.scans),
        axes=_tally(group.orientations),
        shape=[_range(lengths) for lengths in group.shapes.T],
        spacing_mm=[_range(steps) for steps in spacings.T] if len(spacings) else None,
        without_spacing=len(group.scans) - len(spacings),
        modality=_tally(scan.modality or "unknown" for scan in group.scans),
        units=_tally(scan.units or "unknown" for scan in group.scans),
        least=_range(group.intensities.least),
        median=_range(group.intensities.median),
        greatest=_range(group.intensities.greatest),
    )


def summarise_labels(group: SequenceScans) -> list[LabelSummary]:
    return [
        LabelSummary(
            sequence=group.name,
            label=value,
            name=label.name,
            scans=len(label.rows),
            share=len(label.rows) / len(group.scans),
            volume_ml=None if np.isnan(label.ml).any() else _least_median_greatest(label.ml),
            volume_voxels=_least_median_greatest(label.voxels),
        )
        for value, label in group.labels.items()
    ]


def summarise_metadata(scans: Iterable[Scan]) -> list[FieldSummary]:
    seen = defaultdict[str, set[tuple[str, Value]]](set)
    for scan in scans:
        subject = subject_of(scan.key)
        for name, value in scan.meta.items():
            seen[name].add((subject, value))
    return [_summarise_field(name, seen[name]) for name in sorted(seen)]


def _summarise_field(name: str, subject_values: set[tuple[str, Value]]) -> FieldSummary:
    subjects = len({subject for subject, _ in subject_values})
    counts = Counter(value for _, value in subject_values)
    numbers = [value for value in counts if not isinstance(value, str)]
    if len(numbers) == len(counts) and len(numbers) > _MOST_COUNTED_NUMBERS:
        return FieldSummary(field=name, subjects=subjects, values={}, range=[min(numbers), max(numbers)])
    commonest_first = sorted(counts, key=lambda value: (-counts[value], str(value)))
    values = {str(value): counts[value] for value in commonest_first}
    return FieldSummary(field=name, subjects=subjects, values=values, range=None)


def _tally(texts: Iterable[str]) -> dict[str, int]:
    return dict(Counter(texts).most_common())


def _range(values: NDArray[np.float64] | NDArray[np.int64]) -> list[float]:
    return [values.min().item(), values.max().item()]


def _least_median_greatest(values: NDArray[np.float64]) -> list[float]:
    return [float(values.min()), float(np.median(values)), float(values.max())]
