"""The steps of `array_steps` on a float32 tensor, in place. None of them waits for the device."""

from collections.abc import Sequence

import torch

from volgrid.geometry.warp import Floats

_TINY = 1e-12


def noise(volume: torch.Tensor, deviation: float, seed: int) -> None:
    generator = torch.Generator(volume.device).manual_seed(seed)
    volume += torch.empty_like(volume).normal_(generator=generator).mul_(deviation)


def contrast(volume: torch.Tensor, factor: float) -> None:
    mean, low, high = volume.mean(), volume.min(), volume.max()
    volume *= factor
    volume += mean * (1 - factor)
    volume.clamp_(low, high)


def gamma(volume: torch.Tensor, power: float, *, inverted: bool) -> None:
    deviation, mean = torch.std_mean(volume, correction=0)
    sign = -1 if inverted else 1
    volume *= sign
    volume -= volume.min()
    volume /= volume.max() + _TINY
    volume += _TINY
    volume.pow_(power)
    new_deviation, new_mean = torch.std_mean(volume, correction=0)
    volume -= new_mean
    volume *= sign * deviation / (new_deviation + _TINY)
    volume += mean


def filter_axes(volume: torch.Tensor, matrices: Sequence[Floats]) -> None:
    """Each product moves its axis to the end."""
    values = volume
    for matrix in matrices:
        weights = torch.from_numpy(matrix).float().to(volume.device, non_blocking=True)
        values = (weights @ values.reshape(len(matrix), -1)).T
    volume[...] = values.reshape(volume.shape)
