"""Two steps on vectors of eight floats, which numba cannot vectorise by itself. LLVM lowers them for any CPU.

Arrays are two-dimensional, C-contiguous float32, and nothing checks their bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from volgrid_kernels.jit import intrinsic

LANES = 8

_ROWS, _AT, _WEIGHT = types.float32[:, ::1], types.intp, types.float32
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _address(context: Any, builder: Any, place: Any, down: int = 0) -> Any:
    array, row, column = place
    indices = [builder.add(row, row.type(down)), column]
    pointer = cgutils.get_item_pointer(
        context, builder, _ROWS, context.make_array(_ROWS)(context, builder, array), indices
    )
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(lanes))


@intrinsic
def transpose(typing: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any) -> Any:
    """Copies the 8×8 block at (row, column) of `source`, transposed, to (to_row, to_column) of `target`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = [builder.load(_address(context, builder, arguments[:3], at), align=4) for at in range(LANES)]
        for _ in range(3):  # three perfect shuffles of 64 values transpose them
            rows = [
                _shuffled(
                    builder, rows[at], rows[at + 4], [half + lane // 2 + lane % 2 * LANES for lane in range(LANES)]
                )
                for at in range(4)
                for half in (0, 4)
            ]
        for at, vector in enumerate(rows):
            builder.store(vector, _address(context, builder, arguments[3:], at), align=4)

    return types.void(_ROWS, _AT, _AT, _ROWS, _AT, _AT), emit


@intrinsic
def blend(typing: Any, out: Any, at: Any, a: Any, i: Any, u: Any, b: Any, j: Any, v: Any) -> Any:
    """out[at] = a[i] * u + b[j] * v, for rows of eight."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def weighted(array: Any, row: Any, weight: Any) -> Any:
            first = builder.insert_element(_VECTOR(None), weight, ir.IntType(32)(0))
            vector = builder.load(_address(context, builder, (array, row, row.type(0))), align=4)
            return builder.fmul(vector, _shuffled(builder, first, first, [0] * LANES))

        total = builder.fadd(weighted(*arguments[2:5]), weighted(*arguments[5:]))
        builder.store(total, _address(context, builder, (*arguments[:2], arguments[1].type(0))), align=4)

    return types.void(_ROWS, _AT, _ROWS, _AT, _WEIGHT, _ROWS, _AT, _WEIGHT), emit
