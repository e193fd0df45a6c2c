"""What a recipe states, and the grids and strides that follow from it.

Patches are cut from the smallest grid of the recipe's spacing and orientation that covers the session's first sequence
and has the same centre. A scan ends half a voxel beyond its outer voxel centres. Its background is normalised like any
other value.

If a dataset is given no `spacing` or no `orientation`, its sessions must agree in that, and in spacing to within 5%.
Its recipe records theirs, and later scans are resampled to those.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from volgrid.data.normalise import Rule, checked_rule, is_absolute
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_orientation, respaced, spacing_along
from volgrid.geometry.ids import same_label
from volgrid.geometry.labels import Labels
from volgrid.geometry.warp import Floats
from volgrid.store.fields import FourthAxis

DEFAULT_SIZE = 96
MAX_PATCH_VOXELS = 1 << 30
MAX_GRID_VOXELS = 1 << 34
SAME_SPACING = 1.05  # spacings within this factor count as one
_MOST_NEIGHBOURS = 16
_MOST_LEVELS = 6
_MOST_FINER = 32  # than the scan's finest spacing

Steps = Sequence[float] | Floats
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


@dataclass(frozen=True, init=False)
class Preparation:
    """The fields of a `Recipe`, checked, and each in one form whichever way it was given."""

    sequences: tuple[str, ...]
    size: tuple[int, ...]
    spacing: tuple[float, ...] | Literal["native"] | None
    orientation: str | None
    normalise: Mapping[str, Rule]
    labels: Labels
    suv: tuple[str, ...]
    lesion_share: float
    box_labels: tuple[str, ...]
    neighbours: int
    own_axes: bool
    seen: TrainingScans | None

    def __init__(
        self,
        sequences: Sequence[str],
        size: Size = DEFAULT_SIZE,
        *,
        spacing: Spacing = None,
        orientation: str | None = None,
        normalise: Normalising = "z-score",
        labels: Labels | None = None,
        suv: Sequence[str] = (),
        lesion_share: float = 0.0,
        box_labels: Sequence[str] = (),
        neighbours: int = 0,
        own_axes: bool = False,
        seen: TrainingScans | None = None,
    ) -> None:
        if np.ndim(sequences) != 1 or not len(sequences):
            raise InputError(f'sequences is a list of names, such as ["T1", "FLAIR"], not {sequences!r}.')
        rules = _checked_rules(normalise, sequences)
        sides = checked_size(size)
        if any(name not in rules or not is_absolute(rules[name]) for name in suv):
            raise InputError(f"suv lists sequences whose normalise is None or gives values; not {suv!r}.")
        if orientation not in (None, "native"):
            orientation = checked_orientation(orientation)
        vars(self).update(  # as the class is frozen
            sequences=tuple(sequences),
            size=sides,
            spacing=_checked_spacing(spacing, len(sides)),
            orientation=orientation,
            normalise=rules,
            labels=Labels.of(labels),
            suv=tuple(suv),
            lesion_share=lesion_share,
            box_labels=_checked_box_labels(box_labels),
            neighbours=_checked_neighbours(neighbours, len(sides)),
            own_axes=own_axes,
            seen=seen,
        )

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
        orientation = self._orientation_for(key, own)
        own_steps = spacing_along(own, orientation)
        spacing = self._spacing_for(own, own_steps)
        if spacing is None and orientation is None:
            return own
        if spacing is None:
            steps = own_steps
        elif len(spacing) == 2:  # a 2D recipe keeps the scan's own slices
            steps = np.array([own_steps[0], *spacing])
        else:
            steps = np.array(spacing)
        fitted_on_pictures = self.seen is not None and self.seen.had_spacing is None and (steps == 1).all()
        if not fitted_on_pictures:
            own.require_spacing(key, f"resampling to {joined(steps)} mm")
        _require_plausible(steps, key, own)
        target = respaced(own, steps, orientation, own_axes=self.own_axes)
        return own if target.matches(own) else target

    def _orientation_for(self, key: str, own: Grid) -> str | None:
        """None keeps the scan's own."""
        orientation = None if self.orientation == "native" else self.orientation
        if self.seen and self.seen.orientation not in (None, own.axis_codes):
            orientation = self.seen.orientation
        if orientation and not own.oriented:
            raise InputError(
                f"{key} has no patient orientation, so it cannot be turned to {orientation!r}. Leave out this subject, "
                'or train with orientation="native".'
            )
        return orientation

    def _spacing_for(self, own: Grid, own_steps: Floats) -> Sequence[float] | None:
        """None keeps the scan's own."""
        trained = self.seen.spacing if self.seen else None
        if trained and not (own.has_spacing and same_spacing(own_steps, trained)):
            return trained
        return self.spacing if isinstance(self.spacing, tuple) else None


def _require_plausible(steps: Floats, key: str, own: Grid) -> None:
    extents = own.spacing_mm * own.shape
    too_fine = steps.min() * _MOST_FINER < own.spacing_mm.min() or (extents / steps).prod() > MAX_GRID_VOXELS
    if too_fine or steps.min() > extents.max():
        raise InputError(
            f"{key} is {own}, and a spacing of {joined(steps)} mm is far too {'fine' if too_fine else 'coarse'} "
            "for that. Give the spacing in millimetres, and check the scan's header."
        )


def same_spacing(one: Steps, other: Steps) -> bool:
    """Of two lengths, the last axes are compared."""
    count = min(len(one), len(other))
    return bool((np.abs(np.log(np.divide(one[-count:], other[-count:]))) <= math.log(SAME_SPACING)).all())


def unet_strides(size: Sequence[int], spacing: Steps, *, exact: bool = False) -> list[tuple[int, ...]]:
    """nnU-Net's rule: halve the axes that have 8 voxels or more and are under twice the finest spacing among those.

    With `exact`, only those that halve without a remainder.
    """
    sides = np.array(size)
    steps = np.array(spacing, float)
    strides = [(1,) * len(size)]
    while len(strides) < _MOST_LEVELS:
        may_halve = sides >= 8
        if exact:
            may_halve &= sides % 2 == 0
        if not may_halve.any():
            break
        stride = np.where(may_halve & (steps < 2 * steps[may_halve].min()), 2, 1)
        sides = np.ceil(sides / stride).astype(int)
        steps = steps * stride
        strides.append(tuple(stride.tolist()))
    return strides


def _refuse_fitting(value: object, fitted: str) -> None:
    if isinstance(value, str) and value == fitted:
        raise InputError(
            f'"{fitted}" is fitted to a cohort, and a dataset would fit it again on its own subjects. Give '
            "it to Recipe.fit with the training subjects, and pass that recipe= to every dataset."
        )


def _checked_rules(normalise: Normalising, sequences: Sequence[str]) -> dict[str, Rule]:
    given = normalise if isinstance(normalise, Mapping) else dict.fromkeys(sequences, normalise)
    for name in sequences:
        if name not in given:
            raise InputError(f"normalise has no rule for {name!r}. Give one for each sequence, or one for all.")
        _refuse_fitting(given[name], "foreground")
    return {name: checked_rule(given[name]) for name in sequences}


def _checked_box_labels(labels: Sequence[str]) -> tuple[str, ...]:
    distinct = {same_label(str(label)) for label in labels}
    if isinstance(labels, str) or len(distinct) < len(labels):
        raise InputError(f'box_labels is a list of distinct names, such as ["cyst"]; not {labels!r}.')
    return tuple(map(str, labels))


def _checked_neighbours(neighbours: int, axes: int) -> int:
    if not (isinstance(neighbours, int) and 0 <= neighbours <= _MOST_NEIGHBOURS):
        raise InputError(f"neighbours is 0 to {_MOST_NEIGHBOURS} slices on each side, not {neighbours!r}.")
    if neighbours and axes != 2:
        raise InputError("Neighbouring slices are channels of a 2D network. Give size=(rows, columns).")
    return neighbours


def checked_size(size: Size) -> tuple[int, ...]:
    sides = np.full(3, size) if np.ndim(size) == 0 else np.array(size)
    if sides.shape not in ((2,), (3,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise InputError(f"size is a whole number above 0, (slices, rows, columns) or (rows, columns); not {size!r}.")
    if math.prod(sides.tolist()) > MAX_PATCH_VOXELS:
        raise InputError(f"A patch of {size} is past the limit of {MAX_PATCH_VOXELS:,} voxels. Give a smaller size.")
    return tuple(sides.tolist())


def _checked_spacing(spacing: Spacing, axes: int) -> Spacing:
    _refuse_fitting(spacing, "median")
    if spacing is None or (isinstance(spacing, str) and spacing == "native"):
        return spacing
    steps = np.full(axes, spacing) if np.ndim(spacing) == 0 else np.array(spacing)
    if (
        steps.dtype.kind not in "iuf"
        or steps.shape not in ((axes,), (3,))
        or not ((steps > 0) & (steps < np.inf)).all()
    ):
        raise InputError(
            f'spacing is millimetres above 0, as one number or one for each axis, or "native"; not {spacing!r}.'
        )
    return tuple(map(float, steps))


def joined(numbers: Steps) -> str:
    return "×".join(f"{number:.4g}" for number in numbers)
