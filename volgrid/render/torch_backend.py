"""Drawing layers with torch: Triton on CUDA, plain operations elsewhere."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.render.layers import Layer, image_axes, layer_spans, oblique_matrix, stored_levels
from volgrid.render.volumes import stored_percents
from volgrid_kernels import devices
from volgrid_kernels.draw_torch import constant, percentile_ends, select, send


def checked_device(name: Any) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each, by how it was built
        reason = str(error).partition("\n")[0]
        raise InputError(f"torch cannot use the device {name!r}: {reason}. Use cpu, or another device.") from None


def upload(voxels: Any, device: torch.device) -> Tensor:
    """In the stored dtype and memory order."""
    if not isinstance(voxels, Tensor):
        if voxels.itemsize == 8 or min(voxels.strides) < 0:  # the kernels work in float32
            voxels = voxels.astype(np.float32 if voxels.itemsize == 8 else voxels.dtype)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            voxels = torch.from_numpy(voxels)
    return send(voxels, device)


def upload_layers(layers: list[Layer], device: torch.device) -> list[Layer]:
    """Layers that share voxels still do."""
    moved = {
        key: upload(voxels, device) for key, voxels in {id(layer.voxels): layer.voxels for layer in layers}.items()
    }
    return [layer._replace(voxels=moved[id(layer.voxels)]) for layer in layers]


def finish_table(dtype: torch.dtype, mean: Any, std: Any, colour: bool, device: torch.device) -> Tensor:
    """For each output channel, the (scale, shift) from grey levels to what is asked for."""
    means, stds = ([*map(float, value)] if np.ndim(value) else [float(value)] for value in (mean, std))
    if not ({len(means), len(stds)} <= {1, 3} and min(stds) > 0):
        raise InputError(f"mean and std are each one number or three, and std is above 0; not {mean} and {std}.")
    if not (dtype.is_floating_point or (dtype == torch.uint8 and not any(means) and set(stds) == {1})):
        raise InputError(f"Frames are uint8, or normalised in a floating dtype; not {dtype} with {mean} and {std}.")
    unit, channels = 255 if dtype.is_floating_point else 1, max(len(means), len(stds), 3 * colour)
    pairs = zip(means * (channels // len(means)), stds * (channels // len(stds)), strict=True)
    return constant(tuple((1 / (unit * spread), -centre / spread) for centre, spread in pairs), torch.float32, device)


def draw_layers(layers: Sequence[Layer], view: View, finish: Tensor, out: Tensor) -> None:
    """Fills (frames, channels, height, width). One layer goes to every channel."""
    fused = devices.fused(out.device, "draw")
    kernels = import_module("volgrid_kernels.draw_triton" if fused else "volgrid_kernels.draw_torch")
    rows, columns = image_axes(view)
    for at, layer in enumerate(layers):
        if view.resliced is not None or view.slab > 1:
            if at == 0 or layer.voxels is not layers[at - 1].voxels:
                planes = _cut(kernels, layer, view)
            layer = layer._replace(voxels=planes, positions=tuple(range(len(view))), slope=1.0, intercept=0.0)
        target = (finish, out) if len(layers) == 1 else (finish[at : at + 1], out[:, at : at + 1])
        kernels.draw(*_windowed(layer), rows, columns, *target)


def _cut(kernels: Any, layer: Layer, view: View) -> Tensor:
    planes = torch.empty((len(view), *view.shape[1:]), dtype=torch.float32, device=layer.voxels.device)
    matrix, spans = oblique_matrix(view), tuple(map(tuple, layer_spans(layer, view).tolist()))
    steps = None if matrix is None else tuple(matrix.ravel().tolist())
    kernels.cut(layer.voxels, steps, spans, layer.slope, layer.intercept, planes)
    return planes


def _windowed(layer: Layer) -> tuple[Tensor, tuple[int, ...], Any]:
    """The voxels to draw, their slices and their levels. Those of each frame are found without leaving the device."""
    if isinstance(layer.ends, Tensor):
        real = send(layer.ends, layer.voxels.device)
        black, white = (real - layer.intercept) / layer.slope
        return layer.voxels, layer.positions, _levels(black, white, real[0] < real[1]).expand(len(layer.positions), 2)
    if layer.ends is not None:
        return layer.voxels, layer.positions, stored_levels(layer.ends, layer.slope, layer.intercept)
    planes = select(layer.voxels, layer.positions)
    if layer.window.kind == "peak":
        real = (planes * layer.slope + layer.intercept).nan_to_num_(0, 0, 0).clamp_(min=0)
        return (real / real.amax(dim=(1, 2), keepdim=True) * 255).floor_(), tuple(range(len(real))), (0.0, 1.0)
    ends = percentile_ends(planes.flatten(1), *stored_percents(layer.window, layer.slope))
    black, white = ends if layer.slope > 0 else ends[::-1]
    return layer.voxels, layer.positions, _levels(black, white, ends[0] < ends[1])


def _levels(black: Tensor, white: Tensor, has_width: Tensor) -> Tensor:
    return torch.stack([black, (255 / (white - black)).where(has_width, 0)], dim=-1)
