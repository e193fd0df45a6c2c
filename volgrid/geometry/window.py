"""Which values become black and white."""

import math
from dataclasses import dataclass

from volgrid.errors import InputError

_KINDS = ("values", "volume", "slice", "peak")
CT_WINDOWS = {  # level and width, in Hounsfield units
    "brain": (40, 80),
    "subdural": (75, 215),
    "soft-tissue": (40, 400),
    "liver": (60, 160),
    "lung": (-600, 1500),
    "bone": (400, 1800),
}


@dataclass(frozen=True, slots=True)
class Window:
    """`low` is black and `high` is white. `kind` says what they are.

    - "values": real-world values, such as Hounsfield units.
    - "volume", "slice": percentiles of the finite values of the whole scan, or of each frame's own. Where the two
      coincide, as in a sparse mask, the least and the greatest value are used.
    - "peak": unused. Each frame runs from 0 to its own maximum, and grey levels are truncated, not rounded.
    """

    low: float = 0.5
    high: float = 99.5
    kind: str = "volume"

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", float(self.low))
        object.__setattr__(self, "high", float(self.high))
        if self.kind not in _KINDS:
            raise InputError(f"A window's kind is one of {', '.join(_KINDS)}, not {self.kind!r}.")
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"A window runs from a low number to a higher one, not from {self.low} to {self.high}.")
        if self.kind != "values" and not (self.low >= 0 and self.high <= 100):
            raise InputError(f'Percentiles lie in 0 to 100, not {self.low} to {self.high}. Use kind="values".')

    @classmethod
    def of(cls, window: "Window | str | tuple[float, float]") -> "Window":
        """From a pair of values, or text: "lung", "-135:215", "volume", "slice", "slice:1:99" or "peak"."""
        if isinstance(window, Window):
            return window
        if not isinstance(window, str):
            return cls(*window, "values")
        if window in CT_WINDOWS:
            level, width = CT_WINDOWS[window]
            return cls(level - width / 2, level + width / 2, "values")
        if window in _KINDS[1:]:
            return cls(kind=window) if window == "volume" else cls(0, 100, window)
        kind, _, ends = window.partition(":") if window.startswith(("volume:", "slice:")) else ("values", "", window)
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise InputError(
                f"{window!r} is not a window. Give LOW:HIGH, volume, slice, percentiles such as slice:1:99, peak, "
                f"or a CT window: {', '.join(CT_WINDOWS)}."
            ) from None
        return cls(low, high, kind)
