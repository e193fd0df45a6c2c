"""How a scan's stored numbers become a network's input, from the statistics kept at ingest."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from msgspec import Struct

from volgrid.errors import InputError
from volgrid.geometry.window import Window
from volgrid.store import Scan

Rule = str | Sequence[float] | None
Rules = Rule | Mapping[str, Rule]


class Levels(Struct, frozen=True, array_like=True):
    """`stored * gain + offset`, cut to `low` to `high`. `finite` is false where some voxels are NaN or infinite."""

    gain: float
    offset: float
    low: float
    high: float
    finite: bool

    @property
    def numbers(self) -> tuple[float, float, float, float]:
        return self.gain, self.offset, self.low, self.high


def rule_for(sequence: str, rules: Rules) -> Rule:
    if not isinstance(rules, Mapping):
        return rules
    if sequence not in rules:
        raise InputError(f"normalise has no rule for {sequence!r}. Give one for each sequence, or one for all.")
    return rules[sequence]


def levels_of(scan: Scan, rules: Rules) -> Levels:
    if scan.dtype.kind == "c":
        raise InputError(f"{scan.key} has complex voxels. Ingest their magnitude, or their two parts.")
    rule, stats = rule_for(scan.key.rpartition("/")[2], rules), scan.stats
    low, high = -math.inf, math.inf
    if rule is None:
        zero, unit = 0.0, 1.0
    elif isinstance(rule, str) and rule in ("z-score", "z-score-nonzero"):
        over = stats if rule == "z-score" else stats.nonzero or stats
        zero, unit = over.mean, over.std or 1.0
    elif isinstance(rule, tuple | list) and len(rule) == 4:
        least, greatest, zero, unit = _checked_statistics(rule)
        low, high = (least - zero) / unit, (greatest - zero) / unit
    else:
        zero, top = _ends(scan, rule)
        unit, low, high = top - zero or 1.0, 0.0, 1.0
    return Levels(scan.slope / unit, (scan.intercept - zero) / unit, low, high, stats.count == math.prod(scan.shape))


def _checked_statistics(rule: Sequence[float]) -> list[float]:
    if not (all(isinstance(one, Real) and math.isfinite(one) for one in rule) and rule[0] <= rule[1] and rule[3] > 0):
        raise InputError(
            f"Four numbers for normalise are (low, high, mean, deviation), with a deviation above 0; not {rule!r}."
        )
    return [float(number) for number in rule]


def _ends(scan: Scan, rule: Any) -> tuple[float, float]:
    try:
        window = Window.of(rule)
    except InputError as error:
        raise InputError(
            f'normalise is "z-score", "z-score-nonzero", "foreground", None or a window. {error}'
        ) from None
    if window.kind == "values":
        return window.low, window.high
    known = {0: scan.stats.min, **scan.stats.percentiles, 100: scan.stats.max}
    if window.kind != "volume" or not known.keys() >= {window.low, window.high}:
        raise InputError(
            f"normalise={rule!r} needs statistics that ingest does not keep. Use values, or volume:LOW:HIGH with "
            f"percentiles among {', '.join(f'{percent:g}' for percent in known)}."
        )
    low, high = known[window.low], known[window.high]
    return (low, high) if low < high else (scan.stats.min, scan.stats.max)
