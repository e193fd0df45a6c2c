"""From voxels to frames on CUDA, one launch a step. `draw_torch` says what each step computes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from volgrid_kernels import taps
from volgrid_kernels.draw_torch import Levels, Spans, constant, device_taps

_FACE = tl.constexpr(taps.FACE)
_ROWS, _COLUMNS = tl.constexpr(16), tl.constexpr(64)  # a tile; the sides that models want are mostly multiples


@triton.jit
def _tile(height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's frame, and its rows and columns. They may pass the edges."""
    across, down = (width + _COLUMNS - 1) // _COLUMNS, (height + _ROWS - 1) // _ROWS
    tile = tl.program_id(0)
    y = tile // across % down * _ROWS + tl.arange(0, _ROWS)[:, None]
    x = tile % across * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    return (tile // (across * down)).to(tl.int64), y, x


@triton.jit
def _draw(
    voxels: tl.tensor,
    slice_stride: tl.tensor,
    index: tl.tensor,
    low: tl.tensor,
    gain: tl.tensor,
    levels: tl.tensor,
    y_offset: tl.tensor,
    y_weight: tl.tensor,
    x_offset: tl.tensor,
    x_weight: tl.tensor,
    finish: tl.tensor,
    out: tl.tensor,
    frame_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    Y_TAPS: tl.constexpr,
    X_TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    frame, y, x = _tile(height, width)
    plane = voxels + tl.load(index + frame) * slice_stride
    if levels is not None:
        low, gain = tl.load(levels + 2 * frame), tl.load(levels + 2 * frame + 1)
    near_y, near_x = tl.minimum(y, height - 1), tl.minimum(x, width - 1)  # so that no load needs a mask
    grey = tl.full((_ROWS, _COLUMNS), 0.5, tl.float32)
    for x_tap in range(X_TAPS):
        column, across = tl.load(x_offset + x_tap * width + near_x), tl.load(x_weight + x_tap * width + near_x)
        for y_tap in range(Y_TAPS):
            row, down = tl.load(y_offset + y_tap * height + near_y), tl.load(y_weight + y_tap * height + near_y)
            value = (tl.load(plane + (row + column)).to(tl.float32) - low) * gain
            grey += tl.minimum(tl.where(value > 0, value, 0.0), 255.0) * (across * down)
    grey = tl.floor(grey)
    pixels = out + frame * frame_stride + (y * width + x)
    for channel in tl.static_range(CHANNELS):
        value = grey * tl.load(finish + 2 * channel) + tl.load(finish + 2 * channel + 1)
        tl.store(pixels + channel * height * width, value.to(out.dtype.element_ty), (y < height) & (x < width))


@triton.jit
def _between(
    line: tl.tensor, at: tl.tensor, y: tl.tensor, x: tl.tensor, length: tl.tensor, stride: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Along one axis: the offsets of the two voxels round a point, its share of the way, and whether it is inside."""
    position = tl.load(line) * at + tl.load(line + 3) + tl.load(line + 1) * y + tl.load(line + 2) * x
    nearest = tl.minimum(tl.maximum(position, 0.0), length - 1.0)
    below = nearest.to(tl.int32)
    above = tl.minimum(below + 1, length - 1)
    return (
        below.to(tl.int64) * stride,
        above.to(tl.int64) * stride,
        nearest - below,
        tl.abs(position - nearest) <= _FACE,
    )


@triton.jit
def _bilinear(
    plane: tl.tensor, y0: tl.tensor, y1: tl.tensor, dy: tl.tensor, x0: tl.tensor, x1: tl.tensor, dx: tl.tensor
) -> tl.tensor:
    upper = tl.load(plane + y0 + x0).to(tl.float32) * (1 - dx) + tl.load(plane + y0 + x1).to(tl.float32) * dx
    lower = tl.load(plane + y1 + x0).to(tl.float32) * (1 - dx) + tl.load(plane + y1 + x1).to(tl.float32) * dx
    return upper * (1 - dy) + lower * dy


@triton.jit
def _cut(
    voxels: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    matrix: tl.tensor,
    spans: tl.tensor,
    slope: tl.tensor,
    intercept: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    frame, y, x = _tile(height, width)
    shown = (y < height) & (x < width)
    most = tl.full((_ROWS, _COLUMNS), float("nan"), tl.float32)
    at, stop = tl.load(spans + 2 * frame), tl.load(spans + 2 * frame + 1)
    while at < stop:
        if matrix is None:
            offsets = at * strides[0] + y.to(tl.int64) * strides[1] + x.to(tl.int64) * strides[2]
            value = tl.load(voxels + offsets, shown).to(tl.float32)
        else:
            z0, z1, dz, in_z = _between(matrix, at, y, x, shape[0], strides[0])
            y0, y1, dy, in_y = _between(matrix + 4, at, y, x, shape[1], strides[1])
            x0, x1, dx, in_x = _between(matrix + 8, at, y, x, shape[2], strides[2])
            near, far = _bilinear(voxels + z0, y0, y1, dy, x0, x1, dx), _bilinear(voxels + z1, y0, y1, dy, x0, x1, dx)
            value = tl.where(in_z & in_y & in_x, near * (1 - dz) + far * dz, float("nan"))
        value = value * slope + intercept
        most = tl.where((value > most) | (most != most), value, most)
        at += 1
    tl.store(out + frame * height * width + (y * width + x), most, shown)


def cut(
    voxels: Tensor, matrix: tuple[float, ...] | None, spans: Spans, slope: float, intercept: float, out: Tensor
) -> None:
    steps = None if matrix is None else constant(matrix, torch.float32, out.device)
    with torch.cuda.device_of(out):
        _cut[_launch(out)](
            voxels, tuple(voxels.shape), voxels.stride(), steps, constant(spans, torch.int64, out.device),
            float(slope), float(intercept), out, *out.shape[1:],
        )  # fmt: skip


def draw(
    voxels: Tensor,
    index: tuple[int, ...],
    levels: Levels,
    rows: taps.Axis,
    columns: taps.Axis,
    finish: Tensor,
    out: Tensor,
) -> None:
    """Each frame of `out` is contiguous."""
    down, across = device_taps(rows, voxels.stride(1), out.device), device_taps(columns, voxels.stride(2), out.device)
    window = (0.0, 0.0, levels.contiguous()) if isinstance(levels, Tensor) else (*levels, None)
    with torch.cuda.device_of(out):
        _draw[_launch(out)](
            voxels, voxels.stride(0), constant(index, torch.int64, out.device), *window, *down, *across,
            finish, out, out.stride(0), *out.shape[2:], down[0].shape[0], across[0].shape[0], out.shape[1],
        )  # fmt: skip


def _launch(out: Tensor) -> tuple[int]:
    frames, *_, height, width = out.shape
    return (frames * -(-height // _ROWS.value) * -(-width // _COLUMNS.value),)
