"""Draws and applies the intensity steps of an `Augment`. The same lines serve a NumPy array and a tensor.

Workers use NumPy, whose sums, unlike torch's, do not depend on the number of threads. On a tensor no step waits for
the device.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, sparse

from volgrid.data.augment.own_steps import IntensityStep, apply_own_step
from volgrid.data.augment.settings import INTENSITY_STEPS, Augment, Range, happens
from volgrid.geometry.warp import Floats

_TINY = 1e-12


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
        if step.own is None:
            _APPLY[step.name](volume, step)
        elif isinstance(volume, torch.Tensor):
            apply_own_step(step.own, volume, step.seed)
        else:
            apply_own_step(step.own, torch.from_numpy(volume), step.seed)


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


def _noise(volume: Any, step: DrawnStep) -> None:
    noise: Any
    if isinstance(volume, torch.Tensor):
        noise = torch.empty_like(volume).normal_(generator=torch.Generator(volume.device).manual_seed(step.seed))
    else:
        noise = _normal(volume.size, np.random.default_rng(step.seed)).reshape(volume.shape)
    noise *= step.amount
    volume += noise


def _normal(count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """By Box and Muller's method, whose steps NumPy vectorises. It is twice as fast as `standard_normal`."""
    radii, angles = draws = rng.random((2, -(-count // 2)), np.float32)
    np.sqrt(-2 * np.log(1 - radii), out=radii)
    angles *= 2 * np.pi
    radii[...], angles[...] = radii * np.cos(angles), radii * np.sin(angles)
    return draws.reshape(-1)[:count]


def _brightness(volume: Any, step: DrawnStep) -> None:
    volume *= step.amount


def _contrast(volume: Any, step: DrawnStep) -> None:
    mean, low, high = volume.mean(), volume.min(), volume.max()
    volume *= step.amount
    volume += mean * (1 - step.amount)
    _library(volume).clip(volume, low, high, out=volume)


def _gamma(volume: Any, step: DrawnStep) -> None:
    mean, deviation = _centre(volume)
    volume -= volume.min()
    volume /= volume.max() + _TINY
    volume += _TINY
    _library(volume).log(volume, out=volume)  # NumPy has vector code for log and exp, but not for powers
    volume *= step.amount
    _library(volume).exp(volume, out=volume)
    volume *= deviation / (_centre(volume)[1] + _TINY)
    volume += mean


def _inverted_gamma(volume: Any, step: DrawnStep) -> None:
    volume *= -1
    _gamma(volume, step)
    volume *= -1


def _blur(volume: Any, step: DrawnStep) -> None:
    def gaussian(length: int, sigma: float) -> Floats:
        return ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode="mirror", truncate=3)

    _filter(volume, map(gaussian, volume.shape, step.amount))


def _low_resolution(volume: Any, step: DrawnStep) -> None:
    def down_and_up(length: int, share: float) -> Floats:
        kept = max(1, round(length * share))
        nearest = np.eye(length)[(2 * np.arange(kept) + 1) * length // (2 * kept)]
        places = ((np.arange(length) + 0.5) * kept / length - 0.5).clip(0, kept - 1)
        below = places.astype(int)
        beyond = (places % 1)[:, None]
        return nearest[below] * (1 - beyond) + nearest[np.minimum(below + 1, kept - 1)] * beyond

    _filter(volume, map(down_and_up, volume.shape, step.amount))


def _filter(volume: Any, matrices: Iterable[Floats]) -> None:
    """Multiplies by a banded matrix along each axis. Each product moves its axis to the end."""
    values = volume
    for matrix in matrices:
        weights: Any = matrix.astype(np.float32)
        if isinstance(volume, torch.Tensor):
            weights = torch.from_numpy(weights).to(volume.device, non_blocking=True)
        else:
            weights = sparse.csr_array(weights)
        values = (weights @ values.reshape(len(matrix), -1)).T
    volume[...] = values.reshape(volume.shape)


def _centre(volume: Any) -> tuple[Any, Any]:
    """Takes the mean off, and gives it and the deviation."""
    mean = volume.mean()
    volume -= mean
    return mean, (_library(volume).einsum("zyx,zyx->zy", volume, volume).mean() / volume.shape[2]) ** 0.5


def _library(volume: Any) -> Any:
    return torch if isinstance(volume, torch.Tensor) else np


_APPLY: dict[str, Callable[[Any, DrawnStep], None]] = {
    "noise": _noise,
    "blur": _blur,
    "brightness": _brightness,
    "contrast": _contrast,
    "low_resolution": _low_resolution,
    "inverted_gamma": _inverted_gamma,
    "gamma": _gamma,
}
