"""IoU, GIoU and DIoU in one CUDA launch, which also checks the boxes and compares their groups."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from volgrid_kernels import measures

_IOU, _GIOU, _DIOU = map(tl.constexpr, (measures.IOU, measures.GIOU, measures.DIOU))
_OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # a fused multiply-add would put a box's IoU with itself off 1


@triton.jit
def _ratio(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    return tl.where(part > 0, part / tl.where(whole > 0, whole, 1.0), 0.0)


@triton.jit
def _tile(
    a: tl.tensor,
    b: tl.tensor,
    a_group: tl.tensor,
    b_group: tl.tensor,
    out: tl.tensor,
    fault: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    AXES: tl.constexpr,
    MEASURE: tl.constexpr,
    ALIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One tile of one batch's table. Where ALIGNED, m is 1 and row i of `a` meets row i of `b`."""
    across, down = (m + COLUMNS - 1) // COLUMNS, (n + ROWS - 1) // ROWS
    tile = tl.program_id(0)
    batch = (tile // (across * down)).to(tl.int64)
    row = (tile // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tile % across) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    i, has_a = batch * n + row, row < n
    if ALIGNED:
        j, has_b = i, has_a
    else:
        j, has_b = batch * m + column, column < m

    shared, a_size, b_size, hull, apart, diagonal, a_bad, b_bad = 1.0, 1.0, 1.0, 1.0, 0.0, 0.0, False, False
    for axis in tl.static_range(AXES):
        a_low = tl.load(a + i * (2 * AXES) + axis, has_a, 0.0)
        a_high = tl.load(a + i * (2 * AXES) + AXES + axis, has_a, 0.0)
        b_low = tl.load(b + j * (2 * AXES) + axis, has_b, 0.0)
        b_high = tl.load(b + j * (2 * AXES) + AXES + axis, has_b, 0.0)
        a_extent, b_extent = a_high - a_low, b_high - b_low
        a_bad = ~((a_extent >= 0) & (a_extent < float("inf"))) | a_bad
        b_bad = ~((b_extent >= 0) & (b_extent < float("inf"))) | b_bad
        a_size, b_size = a_extent * a_size, b_extent * b_size
        shared = tl.maximum(tl.minimum(a_high, b_high) - tl.maximum(a_low, b_low), 0.0) * shared
        span, shift = tl.maximum(a_high, b_high) - tl.minimum(a_low, b_low), (a_low - b_low) + (a_high - b_high)
        hull, diagonal, apart = span * hull, span * span + diagonal, shift * shift + apart

    union = a_size + b_size - shared
    value = tl.where(shared > 0, tl.where(shared < union, _ratio(shared, union), 1.0), 0.0)  # division is approximate
    if MEASURE == _GIOU:
        value -= _ratio(hull - union, hull)
    if MEASURE == _DIOU:
        value -= _ratio(apart, 4 * diagonal)
    if a_group is not None:
        together = tl.load(a_group + i, has_a) == tl.load(b_group + j, has_b)
        value = tl.where(together, value, 0.0 if MEASURE == _IOU else -1.0)
    tl.store(out + i * m + column, value, has_a & (column < m))
    if fault is not None:
        tl.store(fault + 0 * i, 1, a_bad)
        tl.store(fault + 0 * j, 1, b_bad)


def overlap(
    a: Tensor, b: Tensor, groups: tuple[Tensor, Tensor] | None, measure: int, *, aligned: bool, check: bool
) -> tuple[Tensor, Tensor | None]:
    """(batch, n, corners) against (batch, m, corners) as (batch, n, m), or row by row as (batch, n, 1).

    Nothing is empty. Pairs whose (batch, n) and (batch, m) groups differ get the measure's least value. With
    `check`, the second result is nonzero if a box is reversed or not finite. Nothing here waits for the device.
    """
    batch, n, m = *a.shape[:2], 1 if aligned else b.shape[1]
    out = a.new_empty((batch, n, m))
    fault = torch.zeros((), dtype=torch.int32, device=a.device) if check else None
    columns = 1 if aligned else 16 if m <= 32 else 128
    rows = 256 if aligned else 32
    a_group, b_group = (None, None) if groups is None else (group.contiguous() for group in groups)
    tiles = batch * triton.cdiv(n, rows) * triton.cdiv(m, columns)
    with torch.cuda.device_of(a):
        _tile[(tiles,)](
            a.contiguous(), b.contiguous(), a_group, b_group, out, fault, n, m,
            a.shape[2] // 2, measure, aligned, rows, columns, **_OPTIONS,
        )  # fmt: skip
    return out, fault
