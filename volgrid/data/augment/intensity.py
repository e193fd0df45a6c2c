"""Draws the intensity steps of an `Augment`, and applies them to a NumPy array or to a tensor."""

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from volgrid.data.augment import array_steps, tensor_steps
from volgrid.data.augment.filters import FILTERS
from volgrid.data.augment.own_steps import IntensityStep, apply_own_step
from volgrid.data.augment.settings import INTENSITY_STEPS, Augment, Range, happens


class DrawnStep(NamedTuple):
    """One change to one channel. `amount` has a number for each axis where the step works along axes.

    A step of the user's is its `own`, and draws its amounts from `seed` when it is applied.
    """

    name: str
    channel: int
    amount: Any
    seed: int
    own: IntensityStep | None = None


def draw_steps(
    augment: Augment, channels: Sequence[int], across: int | None, rng: np.random.Generator
) -> list[DrawnStep]:
    steps = []
    for name in INTENSITY_STEPS:
        ends = getattr(augment, name)
        if ends is None or not happens(name, augment.probability, rng):
            continue
        for_all = rng.uniform(*ends)
        for channel in channels:
            if happens(name, augment.channel_probability, rng):
                amount = for_all if name == "noise" else _amount(name, ends, across, rng)
                steps.append(DrawnStep(name, channel, amount, _seed(rng)))
    for own in augment.steps:
        if happens(own.name, augment.probability, rng):
            for channel in channels:
                if happens(own.name, augment.channel_probability, rng):
                    steps.append(DrawnStep(own.name, channel, None, _seed(rng), own))
    return steps


def apply_steps(image: Any, steps: Iterable[DrawnStep]) -> None:
    """Changes a float32 (channel, slice, row, column) array or tensor in place."""
    for step in steps:
        volume = image[step.channel]
        if step.own is not None:
            apply_own_step(step.own, torch.as_tensor(volume), step.seed)
        elif isinstance(volume, torch.Tensor):
            _apply_built_in(tensor_steps, volume, step)
        elif volume.flags.c_contiguous:
            _apply_built_in(array_steps, volume, step)
        else:  # the patch is padded
            unpadded = volume.copy()
            _apply_built_in(array_steps, unpadded, step)
            volume[...] = unpadded


def _apply_built_in(library: ModuleType, volume: Any, step: DrawnStep) -> None:
    """`library` is `array_steps` or `tensor_steps`."""
    if step.name == "noise":
        library.noise(volume, step.amount, step.seed)
    elif step.name == "brightness":
        volume *= step.amount
    elif step.name == "contrast":
        library.contrast(volume, step.amount)
    elif step.name in FILTERS:
        library.filter_axes(volume, list(map(FILTERS[step.name], volume.shape, step.amount)))
    else:
        library.gamma(volume, step.amount, inverted=step.name == "inverted_gamma")


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _amount(name: str, ends: Range, across: int | None, rng: np.random.Generator) -> Any:
    if name == "blur":
        return rng.uniform(*ends, 3).tolist()
    if name == "low_resolution":
        return np.where(np.arange(3) == across, 1, rng.uniform(*ends)).tolist()
    low, high = ends
    if low < 1 < high:  # a factor is as often below 1 as above it
        low, high = (low, 1) if rng.random() < 0.5 else (1, high)
    return rng.uniform(low, high)
