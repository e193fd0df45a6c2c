"""From voxels to frames in plain torch, on any device. `draw_triton` has the same two steps, fused."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from volgrid_kernels.taps import FACE, Axis, taps

Spans = tuple[tuple[int, int], ...]
Levels = tuple[float, float] | Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory on CUDA: a copy from any other waits for all the work that is queued there."""
    if device.type == "cuda" and tensor.is_cpu:
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)


@lru_cache(maxsize=1024)
def constant(values: tuple[object, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A small table that stays on the device."""
    return send(torch.tensor(values, dtype=dtype), device)


@lru_cache(maxsize=256)
def device_taps(axis: Axis, stride: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """`taps`, with each index times `stride`."""
    index, weight = taps(axis)
    dtype = torch.int32 if axis.length * stride < 2**30 else torch.int64
    return send(torch.tensor(index.astype("int64") * stride, dtype=dtype), device), send(torch.tensor(weight), device)


def cut(
    voxels: Tensor, matrix: tuple[float, ...] | None, spans: Spans, slope: float, intercept: float, out: Tensor
) -> None:
    """Frame n of the float32 `out` is the maximum of the real values on slices spans[n], passing over NaN.

    The slices are those of `voxels`, or oblique ones: `matrix` is then the 3×4, row by row, that takes their
    (slice, row, column, 1) to an index of `voxels`. Values are trilinear out to the volume's faces, and NaN beyond.
    """
    source = voxels if matrix is None else voxels.float()
    out.fill_(torch.nan)
    for frame, span in zip(out, spans, strict=True):
        for at in range(*span):
            plane = source[at].float() if matrix is None else _oblique(source, matrix, at, frame.shape)
            torch.fmax(frame, plane * slope + intercept, out=frame)


def draw(
    voxels: Tensor, index: tuple[int, ...], levels: Levels, rows: Axis, columns: Axis, finish: Tensor, out: Tensor
) -> None:
    """Windows the slices `index` to (value - low) * gain in 0 to 255, resamples them, and rounds. NaN is black.

    `levels` is (low, gain), or a row of them for each frame. Channel c of the (frames, channels, height, width)
    `out` gets grey * finish[c, 0] + finish[c, 1].
    """
    low, gain = levels.T[..., None, None] if isinstance(levels, Tensor) else levels
    grey = ((select(voxels, index) - low) * gain).nan_to_num_(0).clamp_(0, 255)
    for dim, axis in ((2, columns), (1, rows)):
        positions, weights = device_taps(axis, 1, out.device)
        weights = weights[:, :, None] if dim == 1 else weights
        resized = grey.index_select(dim, positions[0]) * weights[0]
        for position, weight in zip(positions[1:], weights[1:], strict=True):
            resized.addcmul_(grey.index_select(dim, position), weight)
        grey = resized
    out.copy_(grey.add_(0.5).floor_()[:, None] * finish[:, :1, None] + finish[:, 1:, None])


def select(voxels: Tensor, index: tuple[int, ...]) -> Tensor:
    """The slices as float32. They are converted first, since torch cannot index its wider unsigned types."""
    first = min(index)
    return voxels[first : max(index) + 1].float()[constant(index, torch.int64, voxels.device) - first]


def percentile_ends(rows: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    """Two percentiles of the finite values of each row, or its extremes where they coincide."""
    finite = rows.isfinite()
    raised = rows.where(finite, torch.inf)
    least, most = raised.amin(dim=1), rows.where(finite, -torch.inf).amax(dim=1)
    if (low, high) == (0, 100):
        return least, most
    ordered, last = raised.sort(dim=1).values, (finite.sum(dim=1, keepdim=True) - 1).clamp(min=0)
    millionths = last * constant((round(low * 10_000), round(high * 10_000)), torch.int64, rows.device)
    below, part = millionths // 1_000_000, millionths % 1_000_000 / 1_000_000  # float32 cannot count this far
    lower, upper = ordered.gather(1, below).lerp(ordered.gather(1, (below + 1).minimum(last)), part).T
    return lower.where(lower < upper, least), upper.where(lower < upper, most)


def _oblique(voxels: Tensor, matrix: tuple[float, ...], at: int, shape: torch.Size) -> Tensor:
    steps = constant(matrix, torch.float32, voxels.device).view(3, 4).T
    last = constant(tuple(length - 1 for length in voxels.shape), torch.float32, voxels.device)
    row, column = (torch.arange(length, device=voxels.device)[:, None] for length in shape)
    points = steps[0] * at + steps[3] + (row * steps[1])[:, None] + column * steps[2]
    grid = (points * 2 / last.clamp(min=1) - 1).flip(-1)[None, None]
    values = grid_sample(voxels[None, None], grid, padding_mode="border", align_corners=True)[0, 0, 0]
    return values.where(torch.maximum(-points, points - last).amax(dim=-1) <= FACE, torch.nan)
