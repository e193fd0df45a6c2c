"""What a recipe states, and the grids and strides that follow from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from volgrid.data.normalise import Rule, checked_rule, is_absolute
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_orientation, respaced, spacing_along
from volgrid.geometry.ids import same_label
from volgrid.geometry.labels import Labels
from volgrid.store.records import FourthAxis

MAX_PATCH_VOXELS, MAX_GRID_VOXELS = 1 << 30, 1 << 34
SAME_SPACING = 1.05  # spacings within this factor count as one
_MOST_NEIGHBOURS = 16
_MOST_FINER = 32  # than the scan's finest spacing

Size = int | Sequence[int]
Spacing = float | Sequence[float] | Literal["native"] | None
Normalising = Rule | Mapping[str, Rule]
"""One rule for all sequences, or one for each."""


@dataclass(frozen=True)
class TrainingScans:
    """What the training scans were like. Their `spacing` and `orientation` are kept where the recipe asks for none.

    `fourth_axes` says for each sequence what its fourth axis was. `checksums` are those of the scans, where the recipe
    was fitted on chosen subjects: they tell a training patient without naming one. `had_spacing` says whether the
    scans had one. It is None in a recipe of format 1, where pictures counted as 1 mm.
    """

    channels: Sequence[int]
    modalities: Sequence[str | None]
    spacing: Sequence[float] | None = None
    orientation: str | None = None
    fourth_axes: Sequence[FourthAxis | None] = ()
    checksums: Sequence[str] = field(default=(), repr=False)
    had_spacing: bool | None = None


@dataclass(frozen=True)
class Preparation:
    """The fields of a `Recipe`, checked."""

    sequences: Sequence[str]
    size: Any = 96
    _: KW_ONLY
    spacing: Any = None
    orientation: str | None = None
    normalise: Any = "z-score"
    labels: Labels = field(default_factory=Labels)
    suv: Sequence[str] = ()
    lesion_share: float = 0.0
    box_labels: Sequence[str] = ()
    neighbours: int = 0
    own_axes: bool = False
    seen: TrainingScans | None = None

    def __post_init__(self) -> None:
        names = self.sequences
        if np.ndim(names) != 1 or not len(names):
            raise InputError(f'sequences is a list of names, such as ["T1", "FLAIR"], not {names!r}.')
        rules = self.normalise if isinstance(self.normalise, Mapping) else dict.fromkeys(names, self.normalise)
        if lacking := [name for name in names if name not in rules]:
            raise InputError(f"normalise has no rule for {lacking[0]!r}. Give one for each sequence, or one for all.")
        if fitted := {"median", "foreground"} & set(map(str, (self.spacing, *rules.values()))):
            raise InputError(
                f'"{fitted.pop()}" is fitted to a cohort, and a dataset would fit it again on its own subjects. Give '
                "it to Recipe.fit with the training subjects, and pass that recipe= to every dataset."
            )
        rules, size = {name: checked_rule(rules[name]) for name in names}, _checked_size(self.size)
        if any(name not in rules or not is_absolute(rules[name]) for name in self.suv):
            raise InputError(f"suv lists sequences whose normalise is None or gives values; not {self.suv!r}.")
        turned = self.orientation if self.orientation in (None, "native") else checked_orientation(self.orientation)
        vars(self).update(sequences=tuple(names), size=size, normalise=rules, suv=tuple(self.suv), orientation=turned)
        vars(self).update(spacing=_checked_spacing(self.spacing, len(size)), labels=Labels.of(self.labels))
        if isinstance(self.box_labels, str) or len({same_label(str(one)) for one in self.box_labels}) < len(
            self.box_labels
        ):
            raise InputError(f'box_labels is a list of distinct names, such as ["cyst"]; not {self.box_labels!r}.')
        vars(self).update(box_labels=tuple(map(str, self.box_labels)))
        if not (isinstance(self.neighbours, int) and 0 <= self.neighbours <= _MOST_NEIGHBOURS):
            raise InputError(f"neighbours is 0 to {_MOST_NEIGHBOURS} slices on each side, not {self.neighbours!r}.")
        if self.neighbours and len(size) != 2:
            raise InputError("Neighbouring slices are channels of a 2D network. Give size=(rows, columns).")

    @property
    def window(self) -> tuple[int, ...]:
        """`size` as (slices, rows, columns), also for a 2D network."""
        return (1, *self.size)[-3:]

    @property
    def channels(self) -> int:
        """Of the network's input. A sequence with a fourth axis has several, and so does one with `neighbours`."""
        volumes = sum(self.seen.channels) if self.seen else len(self.sequences)
        return volumes * (2 * self.neighbours + 1)

    def channels_of(self, sequence: str) -> int:
        return self.seen.channels[self.sequences.index(sequence)] if self.seen else 1

    @property
    def strides(self) -> list[tuple[int, ...]]:
        """For each level of a U-Net that suits the patch, as MONAI's `DynUNet` takes them."""
        steps = (self.spacing if isinstance(self.spacing, tuple) else (1, 1, 1))[-len(self.size) :]
        return unet_strides(self.size, steps, exact=True)

    def grid_for(self, key: str, own: Grid) -> Grid:
        """The grid that a session's patches are cut from, given its `own`."""
        spacing, orientation = (None if one == "native" else one for one in (self.spacing, self.orientation))
        if self.seen and self.seen.orientation not in (None, own.axis_codes):
            orientation = self.seen.orientation
        if orientation and not own.oriented:
            raise InputError(
                f"{key} has no patient orientation, so it cannot be turned to {orientation!r}. Leave out this subject, "
                'or train with orientation="native".'
            )
        steps = spacing_along(own, orientation)
        if self.seen and self.seen.spacing and not (own.has_spacing and same_spacing(steps, self.seen.spacing)):
            spacing = self.seen.spacing
        if spacing is None and orientation is None:
            return own
        if spacing is not None:
            steps = np.array(spacing if len(spacing) == 3 else [steps[0], *spacing])
        fitted_on_pictures = self.seen is not None and self.seen.had_spacing is None and (steps == 1).all()
        if not fitted_on_pictures:
            own.require_spacing(key, f"resampling to {joined(steps)} mm")
        extents = own.spacing_mm * own.shape
        too_fine = steps.min() * _MOST_FINER < own.spacing_mm.min() or (extents / steps).prod() > MAX_GRID_VOXELS
        if too_fine or steps.min() > extents.max():
            raise InputError(
                f"{key} is {own}, and a spacing of {joined(steps)} mm is far too {'fine' if too_fine else 'coarse'} "
                "for that. Give the spacing in millimetres, and check the scan's header."
            )
        return own if (target := respaced(own, steps, orientation, own_axes=self.own_axes)).matches(own) else target


def same_spacing(one: Any, other: Any) -> bool:
    """Of two lengths, the last axes are compared."""
    count = min(len(one), len(other))
    return bool((np.abs(np.log(np.divide(one[-count:], other[-count:]))) <= math.log(SAME_SPACING)).all())


def unet_strides(size: Sequence[int], spacing: Any, *, exact: bool = False) -> list[tuple[int, ...]]:
    """nnU-Net's rule: halve the axes that have 8 voxels or more and are under twice the finest spacing among those.

    With `exact`, only those that halve without a remainder.
    """
    sides, steps, strides = np.array(size), np.array(spacing, float), [(1,) * len(size)]
    while len(strides) < 6 and (long := (sides >= 8) & ~(exact & (sides % 2 == 1))).any():
        stride = 1 + (long & (steps < 2 * steps[long].min()))
        sides, steps = -(-sides // stride), steps * stride
        strides.append(tuple(stride.tolist()))
    return strides


def _checked_size(size: Any) -> tuple[int, ...]:
    sides = np.array([size] * 3 if np.ndim(size) == 0 else size)
    if sides.shape not in ((2,), (3,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise InputError(f"size is a whole number above 0, (slices, rows, columns) or (rows, columns); not {size!r}.")
    if math.prod(sides.tolist()) > MAX_PATCH_VOXELS:
        raise InputError(f"A patch of {size} is past the limit of {MAX_PATCH_VOXELS:,} voxels. Give a smaller size.")
    return tuple(sides.tolist())


def _checked_spacing(spacing: Any, axes: int) -> Any:
    if spacing is None or (isinstance(spacing, str) and spacing == "native"):
        return spacing
    steps = np.array([spacing] * axes if np.ndim(spacing) == 0 else spacing)
    if (
        steps.dtype.kind not in "iuf"
        or steps.shape not in ((axes,), (3,))
        or not ((steps > 0) & (steps < np.inf)).all()
    ):
        raise InputError(
            f'spacing is millimetres above 0, as one number or one for each axis, or "native"; not {spacing!r}.'
        )
    return tuple(map(float, steps))


def joined(numbers: Any) -> str:
    return "×".join(f"{number:.4g}" for number in numbers)
