"""Which random changes a dataset makes to its items, and how often.

If a factor's range includes 1, the factor is as often below 1 as above it. Each channel has its own intensity amounts,
except for noise. A mask among the sequences is left alone. An absent sequence, and the padding of an unrotated patch
that is larger than its scan, stay 0.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from volgrid.data.augment.own_steps import IntensityStep, checked_own_steps
from volgrid.errors import InputError

Range = tuple[float, float]

INTENSITY_STEPS = ("noise", "blur", "brightness", "contrast", "low_resolution", "inverted_gamma", "gamma")
_SPATIAL_STEPS = ("rotate", "zoom", "flip", "elastic")
_STEPS = (*_SPATIAL_STEPS, *INTENSITY_STEPS)
_RANGES = {  # the least and the greatest value, what a lone number ranges from, and an example
    "zoom": (0.1, 10, None, "(0.7, 1.4)"),
    "elastic": (0, 1000, 0, "5, in mm"),
    "noise": (0, math.inf, 0, "0.1, the deviation after normalising"),
    "blur": (0, 100, 0, "(0.5, 1), the deviation in voxels"),
    "brightness": (0.01, 100, None, "(0.75, 1.25)"),
    "contrast": (0.01, 100, None, "(0.75, 1.25)"),
    "low_resolution": (0.01, 1, 1, "(0.5, 1), the share of voxels kept along each axis"),
    "inverted_gamma": (0.1, 10, None, "(0.7, 1.5)"),
    "gamma": (0.1, 10, None, "(0.7, 1.5)"),
}


@dataclass(frozen=True)
class Augment:
    """Random changes to a dataset's items. Each step that is named is always applied, unless it has a `probability`.

    `rotate` is in degrees and `elastic` in mm; a `zoom` above 1 enlarges. `steps` are intensity steps of your own,
    which run last. docs/training.md defines each step.
    """

    _: KW_ONLY
    rotate: float | Sequence[float] | None = None
    zoom: Range | None = None
    flip: bool | Sequence[int] = False
    elastic: float | Range | None = None
    noise: float | Range | None = None
    blur: float | Range | None = None
    brightness: Range | None = None
    contrast: Range | None = None
    low_resolution: float | Range | None = None
    inverted_gamma: Range | None = None
    gamma: Range | None = None
    thick_slice_rotate: float | None = None
    probability: float | Mapping[str, float] = 1.0
    channel_probability: float | Mapping[str, float] = 1.0
    steps: Sequence[IntensityStep] = ()

    def __post_init__(self) -> None:
        for name in _RANGES:
            object.__setattr__(self, name, _checked_range(name, getattr(self, name)))
        checked_flips(self.flip)
        _checked_angles("rotate", self.rotate)
        if not isinstance(self.thick_slice_rotate, Real | None):
            raise InputError(f"thick_slice_rotate is one number of degrees, not {self.thick_slice_rotate!r}.")
        _checked_angles("thick_slice_rotate", self.thick_slice_rotate)
        object.__setattr__(self, "steps", checked_own_steps(self.steps, _STEPS))
        named = self._step_names()
        _check_odds("probability", self.probability, named)
        _check_odds(
            "channel_probability", self.channel_probability, [step for step in named if step not in _SPATIAL_STEPS]
        )

    @classmethod
    def nnunet(cls) -> "Augment":
        """The steps and odds of nnU-Net's default trainer. Thick-slice scans are rotated and zoomed in plane only."""
        spatial = {"rotate": 0.2, "zoom": 0.2}
        intensity = dict(zip(INTENSITY_STEPS, (0.1, 0.2, 0.15, 0.15, 0.25, 0.1, 0.3), strict=True))
        return cls(
            rotate=30,
            zoom=(1 / 1.4, 1 / 0.7),  # nnU-Net's factors scale the field of view
            flip=True,
            noise=0.1,
            blur=(0.5, 1),
            brightness=(0.75, 1.25),
            contrast=(0.75, 1.25),
            low_resolution=(0.5, 1),
            inverted_gamma=(0.7, 1.5),
            gamma=(0.7, 1.5),
            thick_slice_rotate=180,
            probability=spatial | intensity,
            channel_probability={"blur": 0.5, "low_resolution": 0.5},
        )

    def with_flips(self, flip: bool | Sequence[int]) -> "Augment":
        """The same, but that it flips these axes, each in half the items, and no others."""
        chances = {step: _chance(step, self.probability) for step in self._step_names()}
        odds = {step: chance for step, chance in chances.items() if step != "flip" and chance < 1}
        return replace(self, flip=flip, probability=odds)

    def _step_names(self) -> list[str]:
        named = [step for step in _STEPS if getattr(self, step) is not None and getattr(self, step) is not False]
        if self.thick_slice_rotate is not None:
            named.append("rotate")
        return named + [step.name for step in self.steps]


def _chance(step: str, odds: float | Mapping[str, float]) -> float:
    return odds.get(step, 1.0) if isinstance(odds, Mapping) else odds


def happens(step: str, odds: float | Mapping[str, float], rng: np.random.Generator) -> bool:
    return bool(rng.random() < _chance(step, odds))


def angle_ranges(augment: Augment) -> list[Range]:
    """In degrees, about the slice, the row and the column axis."""
    return _checked_angles("rotate", augment.rotate)


def checked_flips(flip: bool | Sequence[int]) -> tuple[bool, ...]:
    """Whether each axis may be flipped."""
    if isinstance(flip, bool):
        return (flip,) * 3
    if np.ndim(flip) != 1 or any(isinstance(axis, bool) or axis not in (0, 1, 2) for axis in flip):
        raise InputError(
            f"flip is True, False or a list of axes: 0 for slices, 1 for rows, 2 for columns; not {flip!r}."
        )
    return tuple(axis in flip for axis in range(3))


def _finite_numbers(value: Any) -> list[float]:
    """One number or several as a list, and an empty list if anything else is among them."""
    given = list(value) if isinstance(value, tuple | list) or np.ndim(value) == 1 else [value]
    right = all(isinstance(one, Real) and not isinstance(one, bool) and math.isfinite(one) for one in given)
    return [float(one) for one in given] if right else []


def _checked_range(name: str, value: Any) -> Range | None:
    if value is None:
        return None
    least, greatest, neutral, example = _RANGES[name]
    ends = _finite_numbers(value)
    if len(ends) == 1 and neutral is not None:
        ends = sorted([neutral, *ends])
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= greatest:
        limits = f"within {least} to {greatest}" if greatest < math.inf else f"from {least} up"
        form = "a range (low, high)" if neutral is None else "a number or a range (low, high)"
        raise InputError(f"{name} is {form} {limits}, such as {example}; not {value!r}.")
    return ends[0], ends[1]


def _checked_angles(name: str, value: Any) -> list[Range]:
    angles = [0.0] if value is None else _finite_numbers(value)
    if len(angles) == 2 and -180 <= angles[0] <= angles[1] <= 180:
        return [(angles[0], angles[1])] * 3
    if len(angles) not in (1, 3) or not all(0 <= angle <= 180 for angle in angles):
        raise InputError(
            f"{name} is 0 to 180 degrees either way about each axis, three such numbers for the slice, row and column "
            f"axes, or a range such as (-10, 30); not {value!r}."
        )
    ranges = [(-angle, angle) for angle in angles]
    return ranges if len(ranges) == 3 else ranges * 3


def _check_odds(name: str, odds: Any, steps: list[str]) -> None:
    unknown = [step for step in odds if step not in steps] if isinstance(odds, Mapping) else []
    if unknown:
        raise InputError(
            f"{name} names {unknown[0]!r}, which is not among the steps that it can apply to here: "
            f"{', '.join(dict.fromkeys(steps)) or 'there are none'}. Give that step a value, or check its spelling."
        )
    for chance in odds.values() if isinstance(odds, Mapping) else [odds]:
        if not (isinstance(chance, Real) and 0 <= float(chance) <= 1):
            raise InputError(f'{name} is 0 to 1, or a dict of such as {{"gamma": 0.3}}; not {chance!r}.')
