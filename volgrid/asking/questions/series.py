"""The series that a question shows: one scan, or several sequences of one visit or two, all through one view."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from volgrid.store.keys import session_of


class ShownSeries(NamedTuple):
    """`visit` is None in a question about one visit, and `sequence` in one that does not name its sequences."""

    key: str
    visit: Literal["earlier", "later"] | None = None
    sequence: str | None = None


def shown_series(key: str, prior: str | None, sequences: Sequence[str] | None) -> list[ShownSeries]:
    """In time order, and within a visit in the order of `sequences`."""
    visits = [ShownSeries(key)]
    if prior is not None:
        visits = [ShownSeries(prior, "earlier"), ShownSeries(key, "later")]
    if not sequences:
        return visits
    return [ShownSeries(f"{session_of(one.key)}/{name}", one.visit, name) for one in visits for name in sequences]


def series_caption(series: ShownSeries, days: int | None) -> str:
    """For a person, who may also see the names of the session and the sequence."""
    name = series.key.partition("/")[2]  # without its subject
    if series.visit is None:
        return name
    if series.visit == "earlier":
        return f"Earlier: {name}"
    return f"Later: {name}" if days is None else f"{days:,} days later: {name}"
