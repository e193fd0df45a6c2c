"""How a scan's stored numbers become a network's input, from the statistics kept at ingest."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from msgspec import Struct

from volgrid.errors import InputError
from volgrid.geometry.window import Window
from volgrid.store import Scan
from volgrid.store.fields import Matrix, Stats
from volgrid.store.summaries import PERCENTILES

Rule = str | Sequence[float] | None


class Levels(Struct, frozen=True, array_like=True):
    """`stored * gain + offset`, cut to `low` to `high`, and `outside` beyond the scan.

    `finite` is false where some voxels are NaN or infinite, and `labels` are never interpolated. `by_slice` has a
    further gain and offset for each slice, which come first. With `keeps_zero`, a stored 0 stays 0.
    """

    gain: float = 1.0
    offset: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    outside: float = 0.0
    finite: bool = True
    labels: bool = False
    by_slice: Matrix | None = None
    keeps_zero: bool = False

    @property
    def numbers(self) -> tuple[float, float, float, float]:
        return self.gain, self.offset, self.low, self.high


def checked_rule(rule: Any) -> Rule:
    """In plain values, as JSON keeps them."""
    if rule is None or (isinstance(rule, str) and rule in ("z-score", "z-score-nonzero", "labels")):
        return rule
    if isinstance(rule, tuple | list) and len(rule) == 4:
        if all(isinstance(one, Real) and math.isfinite(one) for one in rule) and rule[0] <= rule[1] and rule[3] > 0:
            return tuple(map(float, rule))
        raise InputError(f"normalise={rule!r} is not (low, high, mean, deviation), with a deviation above 0.")
    try:
        window = Window.of(rule)
    except (InputError, TypeError) as error:
        raise InputError(f'normalise is "z-score", "z-score-nonzero", None or a window. {error}') from None
    if window.kind == "values":
        return rule if isinstance(rule, str) else (window.low, window.high)
    if window.kind != "volume" or not {0, *PERCENTILES, 100} >= {window.low, window.high}:
        raise InputError(
            f"normalise={rule!r} needs statistics that ingest does not keep. Use values, or volume:LOW:HIGH with "
            f"percentiles among 0, {', '.join(f'{percent:g}' for percent in PERCENTILES)}, 100."
        )
    return f"volume:{window.low:g}:{window.high:g}"


def levels_of(scan: Scan, rule: Rule, channel: int = 0, *, suv: bool = False) -> Levels:
    """With `suv`, a rule's values are in SUV."""
    if rule == "labels":
        return Levels(scan.slope, scan.intercept, labels=True)
    if scan.dtype.kind == "c":
        raise InputError(f"{scan.key} has complex voxels. Ingest their magnitude, or their two parts.")
    if suv and scan.suv is None:
        raise InputError(f"The recipe takes {scan.key} in SUV, which cannot be worked out: {scan.suv_missing}")
    slope, intercept, by_slice = scan.slope, scan.intercept, None
    if suv and np.ndim(factor := np.asarray(scan.suv)):
        factors = np.broadcast_to(factor, (len(scan.channel_stats), scan.grid.shape[0], 1, 1))[channel]
        slope, intercept, by_slice = 1.0, 0.0, (factors[:, 0] * [slope, intercept]).tolist()
    elif suv:
        slope, intercept = slope * float(factor), intercept * float(factor)
    zero, unit, low, high = _scale(rule, scan.channel_stats[channel])
    outside, finite = (scan.background - zero) / unit, scan.stats.count == math.prod(scan.shape)
    return Levels(
        slope / unit, (intercept - zero) / unit, low, high, min(max(outside, low), high), finite, False, by_slice
    )


def is_absolute(rule: Rule) -> bool:
    """Whether the result depends on the scan's units."""
    return not str(rule).startswith(("z-score", "volume", "labels"))


def _scale(rule: Any, stats: Stats) -> tuple[float, float, float, float]:
    """The value that becomes 0, the step that becomes 1, and the least and the greatest result."""
    if rule is None:
        return 0.0, 1.0, -math.inf, math.inf
    if rule in ("z-score", "z-score-nonzero"):
        over = stats if rule == "z-score" else stats.nonzero or stats
        return over.mean, over.std or 1.0, -math.inf, math.inf
    if isinstance(rule, tuple) and len(rule) == 4:
        least, greatest, mean, deviation = rule
        return mean, deviation, (least - mean) / deviation, (greatest - mean) / deviation
    window = Window.of(rule)
    low, high = window.low, window.high
    if window.kind == "volume":
        known = {0: stats.min, **stats.percentiles, 100: stats.max}
        low, high = (known[low], known[high]) if known[low] < known[high] else (stats.min, stats.max)
    return low, high - low or 1.0, 0.0, 1.0
