"""How a scan's stored numbers become a network's input, from the statistics kept at ingest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.window import Window
from volgrid.store import Scan
from volgrid_kernels.scaling import scale

Rule = str | tuple[float, float] | None
Rules = Rule | Mapping[str, Rule]


class Levels(Struct, frozen=True, array_like=True):
    """`stored * gain + offset`, cut to 0 to 1 if `clip`. `finite` is false where some voxels are NaN or infinite."""

    gain: float
    offset: float
    clip: bool
    finite: bool

    def apply(self, stored: NDArray[Any], flips: Sequence[bool], out: NDArray[np.float32]) -> None:
        """Fills the near corner of `out`. Both are (channel, slice, row, column). Voxels not finite become 0."""
        filled = out[tuple(map(slice, stored.shape))]
        if stored.dtype.kind in "iu" and stored.itemsize <= 2:
            scale(stored, np.array(flips), self.gain, self.offset, out)
        else:  # wider numbers may need double precision until their mean is taken off
            np.add(flipped(stored, flips) * np.float64(self.gain), self.offset, out=filled, casting="same_kind")
        if not self.finite:
            np.nan_to_num(filled, copy=False, posinf=0, neginf=0)
        if self.clip:
            np.clip(filled, 0, 1, out=filled)


def flipped(stored: NDArray[Any], flips: Sequence[bool]) -> NDArray[Any]:
    return np.flip(stored, tuple(axis for axis, flip in enumerate(flips, start=1) if flip))


def levels_of(scan: Scan, rules: Rules) -> Levels:
    if scan.dtype.kind == "c":
        raise InputError(f"{scan.key} has complex voxels. Ingest their magnitude, or their two parts.")
    sequence, stats = scan.key.rpartition("/")[2], scan.stats
    if isinstance(rules, Mapping) and sequence not in rules:
        raise InputError(f"normalise has no rule for {sequence!r}. Give one for each sequence, or one for all.")
    rule = rules[sequence] if isinstance(rules, Mapping) else rules
    if rule is None:
        zero, unit = 0.0, 1.0
    elif rule in ("z-score", "z-score-nonzero"):
        over = stats if rule == "z-score" else stats.nonzero or stats
        zero, unit = over.mean, over.std or 1.0
    else:
        zero, high = _ends(scan, rule)
        unit = high - zero or 1.0
    clip = rule not in (None, "z-score", "z-score-nonzero")
    return Levels(scan.slope / unit, (scan.intercept - zero) / unit, clip, stats.count == math.prod(scan.shape))


def _ends(scan: Scan, rule: str | tuple[float, float]) -> tuple[float, float]:
    try:
        window = Window.of(rule)
    except InputError as error:
        raise InputError(f'normalise is "z-score", "z-score-nonzero", None or a window. {error}') from None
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
