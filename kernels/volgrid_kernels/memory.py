"""Two ways to touch memory that numba has no words for. Neither checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from volgrid_kernels.jit import intrinsic

CACHE_LINE = 64  # bytes

_FLAG = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """Of the array that is argument `place`, at the flat index that is the next argument."""
    array = context.make_array(signature.args[place])(context, builder, arguments[place])
    return builder.gep(array.data, [arguments[place + 1]])


@intrinsic
def copy_pair(typing: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """target[to : to + 2] = source[at : at + 2] with one load, for flat arrays of one dtype."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, written = (_address(context, builder, signature, arguments, place) for place in (0, 2))
        size = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memcpy(builder, written, read, context.get_constant(types.intp, 2), size)

    return types.void(source, types.intp, target, types.intp), emit


@intrinsic
def prefetch(typing: Any, source: Any, at: Any) -> Any:
    """Asks the processor to start loading source[at]. It is only a hint, so `at` may lie outside the array.

    A patch's rows are too short and too far apart for the processor to foresee them by itself.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _FLAG, _FLAG, _FLAG])
        to_read, into_nearest_cache, as_data = _FLAG(0), _FLAG(3), _FLAG(1)
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, to_read, into_nearest_cache, as_data])

    return types.void(source, types.intp), emit
