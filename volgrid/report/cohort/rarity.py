"""Which of a sequence's scans differ from the others. Each function takes a value for each scan."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

RARE = 0.1  # of a sequence's scans
_DEVIATIONS = 4.0  # robust standard deviations of the logarithm
_MAD_TO_DEVIATION = 1.4826

Value = TypeVar("Value", bound=Hashable)


def commonest(values: Sequence[Value]) -> Value | None:
    return Counter(values).most_common(1)[0][0] if values else None


def are_few(count: int, among: int) -> bool:
    return count <= max(1, RARE * among)


def rare(values: Sequence[Hashable]) -> list[int]:
    """The rows whose value few others share, where one value prevails."""
    counts = Counter(values)
    if len(values) < 4 or 2 * max(counts.values()) <= len(values):
        return []
    return [row for row, value in enumerate(values) if are_few(counts[value], len(values))]


def far(values: NDArray[np.float64], times: float) -> list[int]:
    """The rows that are `times` the median or that part of it, and far from it for the spread that the others have.

    Only positive values are compared, so a NaN leaves a row out.
    """
    rows = np.flatnonzero((values > 0) & np.isfinite(values))
    if len(rows) < 3:
        return []
    logs = np.log(values[rows])
    distances = np.abs(logs - np.median(logs))
    deviation = _MAD_TO_DEVIATION * np.median(distances)
    return rows[distances > max(math.log(times), _DEVIATIONS * deviation)].tolist()
