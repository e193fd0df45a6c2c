"""IoU, GIoU and DIoU in one CUDA launch, which also checks the boxes and compares their groups."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from volgrid_kernels import measures

_IOU, _GIOU, _DIOU = map(tl.constexpr, (measures.IOU, measures.GIOU, measures.DIOU))
_ALIGNED_ROWS = 256
_OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # a fused multiply-add would put a box's IoU with itself off 1


@triton.jit
def _load(box: tl.tensor, step: tl.tensor, present: tl.tensor, AXES: tl.constexpr) -> tl.tuple:
    """Six corners that lie `step` apart. In 2D the z's are never used."""
    x1, y1 = tl.load(box, present, 0.0), tl.load(box + step, present, 0.0)
    x2, y2 = tl.load(box + AXES * step, present, 0.0), tl.load(box + (AXES + 1) * step, present, 0.0)
    z1, z2 = x1, x2
    if AXES == 3:
        z1, z2 = tl.load(box + 2 * step, present, 0.0), tl.load(box + 5 * step, present, 0.0)
    return x1, y1, z1, x2, y2, z2


@triton.jit
def _flag(fault: tl.tensor, box: tl.tuple, AXES: tl.constexpr) -> None:
    good = box[0] <= box[3]
    for axis in tl.static_range(AXES):
        extent = box[axis + 3] - box[axis]
        good &= (extent >= 0) & (extent < float("inf"))
    tl.store(fault + tl.full(good.shape, 0, tl.int32), 1, ~good)


@triton.jit
def _ratio(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    """Of 0 <= part <= whole. Division here is approximate, so 1 and 0 / 0 are settled without it."""
    return tl.where(part < whole, part / whole, (part > 0).to(part.dtype))


@triton.jit
def _measure(a: tl.tuple, b: tl.tuple, AXES: tl.constexpr, MEASURE: tl.constexpr) -> tl.tensor:
    shared, a_size, b_size, hull, apart, diagonal = 1.0, 1.0, 1.0, 1.0, 0.0, 0.0
    for axis in tl.static_range(AXES):
        a_low, a_high, b_low, b_high = a[axis], a[axis + 3], b[axis], b[axis + 3]
        a_size, b_size = (a_high - a_low) * a_size, (b_high - b_low) * b_size
        shared = tl.maximum(tl.minimum(a_high, b_high) - tl.maximum(a_low, b_low), 0.0) * shared
        span, shift = tl.maximum(a_high, b_high) - tl.minimum(a_low, b_low), (a_low - b_low) + (a_high - b_high)
        hull, diagonal, apart = span * hull, span * span + diagonal, shift * shift + apart
    union = a_size + b_size - shared
    value = _ratio(shared, union)
    if MEASURE == _GIOU:
        value -= _ratio(hull - union, hull)
    if MEASURE == _DIOU:
        value -= _ratio(apart, 4 * diagonal)
    return value


@triton.jit
def _table(
    a: tl.tensor,
    b_columns: tl.tensor,
    a_group: tl.tensor,
    b_group: tl.tensor,
    out: tl.tensor,
    fault: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    AXES: tl.constexpr,
    MEASURE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Keeps a stretch of `b` in registers while it takes STEPS steps of ROWS rows down one batch's table."""
    across, down = (m + COLUMNS - 1) // COLUMNS, (n + ROWS * STEPS - 1) // (ROWS * STEPS)
    tile = tl.program_id(0)
    batch = (tile // (across * down)).to(tl.int64)
    column = (tile % across) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    others = _load(b_columns + batch * m * (2 * AXES) + column, m, column < m, AXES)
    if b_group is not None:
        other_groups = tl.load(b_group + batch * m + column, column < m)
    if fault is not None:
        _flag(fault, others, AXES)
    for step in range(STEPS):
        row = (tile // across % down * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None]
        i = batch * n + row
        boxes = _load(a + i * (2 * AXES), 1, row < n, AXES)
        value = _measure(boxes, others, AXES, MEASURE)
        if a_group is not None:
            value = tl.where(tl.load(a_group + i, row < n) == other_groups, value, 0.0 if MEASURE == _IOU else -1.0)
        tl.store(out + i * m + column, value, (row < n) & (column < m))
        if fault is not None:
            _flag(fault, boxes, AXES)


@triton.jit
def _rows(
    a: tl.tensor,
    b: tl.tensor,
    a_group: tl.tensor,
    b_group: tl.tensor,
    out: tl.tensor,
    fault: tl.tensor,
    n: tl.tensor,
    AXES: tl.constexpr,
    MEASURE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    boxes, others = _load(a + i * (2 * AXES), 1, i < n, AXES), _load(b + i * (2 * AXES), 1, i < n, AXES)
    value = _measure(boxes, others, AXES, MEASURE)
    if a_group is not None:
        together = tl.load(a_group + i, i < n) == tl.load(b_group + i, i < n)
        value = tl.where(together, value, 0.0 if MEASURE == _IOU else -1.0)
    tl.store(out + i, value, i < n)
    if fault is not None:
        _flag(fault, boxes, AXES)
        _flag(fault, others, AXES)


def overlap(
    a: Tensor, b: Tensor, groups: tuple[Tensor, Tensor] | None, measure: int, *, aligned: bool, check: bool
) -> tuple[Tensor, Tensor | None]:
    """(batch, n, corners) against (batch, m, corners) as (batch, n, m), or row by row as (batch, n).

    Nothing is empty. Pairs whose (batch, n) and (batch, m) groups differ get the measure's least value. With
    `check`, the second result is nonzero if a box is reversed or not finite. Nothing here waits for the device.
    """
    (batch, n, width), m = a.shape, b.shape[1]
    out = a.new_empty((batch, n) if aligned else (batch, n, m))
    fault = torch.zeros((), dtype=torch.int32, device=a.device) if check else None
    rest = *((None, None) if groups is None else (group.contiguous() for group in groups)), out, fault
    with torch.cuda.device_of(a):
        if aligned:
            tiles = triton.cdiv(batch * n, _ALIGNED_ROWS)
            _rows[(tiles,)](
                a.contiguous(), b.contiguous(), *rest, batch * n, width // 2, measure, _ALIGNED_ROWS, **_OPTIONS
            )
        else:
            rows, columns, steps = (32, 16, 1) if m <= 32 else (8, 128, 2) if m < 1024 else (1, 1024, 16)
            tiles = batch * triton.cdiv(n, rows * steps) * triton.cdiv(m, columns)
            _table[(tiles,)](
                a.contiguous(), b.mT.contiguous(), *rest, n, m, width // 2, measure, rows, columns, steps, **_OPTIONS
            )
    return out, fault
