"""From voxels to frames on CUDA, one launch a step. `draw_torch` says what each step computes."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from volgrid_kernels import taps
from volgrid_kernels.draw_torch import Levels, Spans, constant, device_taps

_FACE = tl.constexpr(taps.FACE)
_DRAW_TILE, _CUT_TILE = (32, 256), (8, 64)  # rows and columns


@triton.jit
def _tile(
    height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's frame, its first row, and its columns, which may pass the edge."""
    across, down = (width + COLUMNS - 1) // COLUMNS, (height + ROWS - 1) // ROWS
    tile = tl.program_id(0)
    x = tile % across * COLUMNS + tl.arange(0, COLUMNS)
    return (tile // (across * down)).to(tl.int64), tile // across % down * ROWS, x


@triton.jit
def _windowed(voxels: tl.tensor, window: tl.tuple) -> tl.tensor:
    grey = (tl.load(voxels).to(tl.float32) - window[0]) * window[1]
    return tl.minimum(tl.where(grey > 0, grey, 0.0), 255.0)


@triton.jit
def _tap(table: tl.tuple, tap: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    offsets, weights, x, width = table
    return tl.load(offsets + tap * width + x, x < width, 0), tl.load(weights + tap * width + x, x < width, 0.0)


@triton.jit
def _line(row: tl.tensor, window: tl.tuple, held: tl.tuple, table: tl.tuple, X_TAPS: tl.constexpr) -> tl.tensor:
    """A row of voxels, windowed and resampled along x. The first two taps are `held` in registers."""
    line = _windowed(row + held[0][0], window) * held[0][1] + _windowed(row + held[1][0], window) * held[1][1]
    for tap in range(2, X_TAPS):
        offset, weight = _tap(table, tap)
        line += _windowed(row + offset, window) * weight
    return line


@triton.jit
def _draw(
    source: tl.tuple,
    window: tl.tuple,
    levels: tl.tensor,
    down: tl.tuple,
    across: tl.tuple,
    finish: tl.tensor,
    target: tl.tuple,
    height: tl.tensor,
    groups: tl.tensor,
    GROUP: tl.constexpr,
    Y_TAPS: tl.constexpr,
    X_TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Walks down a tile. When enlarging, neighbouring rows of pixels share their lines, so each is made once.

    A row is `groups` of `GROUP` pixels, each aligned in memory. Told so, Triton stores a group with one instruction.
    """
    voxels, slice_stride, index = source
    y_offset, y_weight = down
    out, frame_stride = target
    width = groups * GROUP
    frame, top, x = _tile(height, width, ROWS, COLUMNS)
    plane = voxels + tl.load(index + frame) * slice_stride
    if levels is not None:
        window = (tl.load(levels + 2 * frame), tl.load(levels + 2 * frame + 1))
    table = (across[0], across[1], x, width)
    held = (_tap(table, 0), _tap(table, 1))
    upper, lower = tl.full((COLUMNS,), 0.0, tl.float32), tl.full((COLUMNS,), 0.0, tl.float32)
    upper_row, lower_row = tl.full((), -1, y_offset.dtype.element_ty), tl.full((), -1, y_offset.dtype.element_ty)
    y = top
    while y < tl.minimum(top + ROWS, height):
        first, second = tl.load(y_offset + y), tl.load(y_offset + height + y)
        if first == lower_row:
            upper = lower
        elif first != upper_row:
            upper = _line(plane + first, window, held, table, X_TAPS)
        if second != lower_row:
            lower = _line(plane + second, window, held, table, X_TAPS)
        upper_row, lower_row = first, second
        grey = upper * tl.load(y_weight + y) + 0.5 + lower * tl.load(y_weight + height + y)
        for tap in range(2, Y_TAPS):
            line = _line(plane + tl.load(y_offset + tap * height + y), window, held, table, X_TAPS)
            grey += line * tl.load(y_weight + tap * height + y)
        for channel in tl.static_range(CHANNELS):
            value = tl.floor(grey) * tl.load(finish + 2 * channel) + tl.load(finish + 2 * channel + 1)
            row = out + frame * frame_stride + (channel * height + y) * width
            row = tl.multiple_of(row, GROUP * out.dtype.element_ty.primitive_bitwidth // 8)
            tl.store(row + x, value.to(out.dtype.element_ty), x < width)
        y += 1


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
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    frame, top, columns = _tile(height, width, ROWS, COLUMNS)
    y, x = top + tl.arange(0, ROWS)[:, None], columns[None, :]
    shown = (y < height) & (x < width)
    most = tl.full((ROWS, COLUMNS), float("nan"), tl.float32)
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
        _cut[_launch(out, *_CUT_TILE)](
            voxels, tuple(voxels.shape), voxels.stride(), steps, constant(spans, torch.int64, out.device),
            float(slope), float(intercept), out, *out.shape[1:], *_CUT_TILE,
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
    window = ((0.0, 0.0), levels.contiguous()) if isinstance(levels, Tensor) else (tuple(levels), None)
    height, width = out.shape[2:]
    group = math.gcd(16, width, out.stride(0), out.storage_offset())
    with torch.cuda.device_of(out):
        _draw[_launch(out, *_DRAW_TILE)](
            (voxels, voxels.stride(0), constant(index, torch.int64, out.device)), *window, down, across,
            finish, (out, out.stride(0)), height, width // group, group, down[0].shape[0], across[0].shape[0],
            out.shape[1], *_DRAW_TILE, num_warps=2,
        )  # fmt: skip


def _launch(out: Tensor, rows: int, columns: int) -> tuple[int]:
    frames, *_, height, width = out.shape
    return (frames * triton.cdiv(height, rows) * triton.cdiv(width, columns),)
