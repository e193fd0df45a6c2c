"""Intensity steps that the user or another package gives to an `Augment`."""

import pickle
from collections.abc import Collection, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from volgrid.errors import InputError


@runtime_checkable
class IntensityStep(Protocol):
    """A change of one channel's values, for `Augment(steps=[...])`. docs/extending.md has an example.

    It is not given masks or absent sequences. Each channel has its own `rng`. To draw on a device, seed a
    `torch.Generator` from that.
    """

    @property
    def name(self) -> str:
        """What `probability` and `channel_probability` call it."""

    def __call__(self, volume: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """The new values of a float32 (slice, row, column) tensor, on its device. Draw only from `rng`."""


def checked_own_steps(steps: Sequence[IntensityStep], built_in: Collection[str]) -> tuple[IntensityStep, ...]:
    if not isinstance(steps, list | tuple):
        raise InputError(f"steps is a list of intensity steps, such as [MyStep()]; not {steps!r:.80}.")
    taken = set(built_in)
    for step in steps:
        if isinstance(step, type) or not isinstance(step, IntensityStep) or not isinstance(step.name, str):
            raise InputError(
                f"An intensity step is an object with a name, which is called as step(volume, rng); not {step!r:.80}."
            )
        if step.name in taken:
            raise InputError(f"There is a step called {step.name!r} already. Give yours another name.")
        taken.add(step.name)
    return tuple(steps)


def require_picklable(steps: Sequence[IntensityStep]) -> None:
    """A deferred item holds its steps. A `DataLoader` waits for ever for an item that its worker cannot pickle."""
    for step in steps:
        try:
            pickle.dumps(step)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"The step {step.name!r} cannot be pickled ({error}), and deferred items carry their steps from the "
                "workers. Define its class at the top level of a module."
            ) from None


def apply_own_step(step: IntensityStep, volume: torch.Tensor, seed: int) -> None:
    """Changes `volume` in place."""
    changed = step(volume, np.random.default_rng(seed))
    if not isinstance(changed, torch.Tensor):
        raise InputError(f"The step {step.name!r} gave {type(changed).__name__}. Return the new values as a tensor.")
    if changed.shape != volume.shape:
        raise InputError(
            f"The step {step.name!r} gave the shape {tuple(changed.shape)} for a volume of {tuple(volume.shape)}. An "
            "intensity step keeps the shape."
        )
    if changed is not volume:
        volume.copy_(changed)
