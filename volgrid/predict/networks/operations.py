"""The operations that a saved network may name: those that work out tensors from tensors, and do nothing else."""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from volgrid.errors import InputError

# On the sizes of tensors, and on the several results of one step.
_OPERATORS = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
_PYTHON: dict[str, Callable[..., Any]] = {name: getattr(operator, name) for name in _OPERATORS}
_PYTHON["tuple"] = lambda *results: results

# Each name stands for its in-place and its copying form too.
_LISTED = """
    abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv addr adjoint affine_grid_generator alias all allclose
    amax amin aminmax angle any arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort
    argwhere as_strided as_strided_scatter asin asinh atan atan2 atanh baddbmm bilinear bincount bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor block_diag bmm broadcast_tensors
    broadcast_to bucketize cartesian_prod cat cdist ceil celu chain_matmul chalf channel_shuffle cholesky
    cholesky_inverse cholesky_solve chunk clamp clamp_max clamp_min clip clone col2im column_stack combinations complex
    concat concatenate conj conj_physical constant_pad_nd contiguous conv_tbc convolution copy copysign corrcoef cos
    cosh cosine_similarity count_nonzero cov cross cummax cummin cumprod cumsum cumulative_trapezoid deg2rad det detach
    diag diag_embed diagflat diagonal diagonal_scatter diff digamma dist div divide dot dsplit dstack einsum elu
    embedding embedding_bag empty empty_like empty_permuted empty_strided eq equal erf erfc erfinv exp exp2 expand
    expand_as expm1 eye fill fill_diagonal fix flatten flip fliplr flipud float_power floor floor_divide fmax fmin fmod
    frac frexp frobenius_norm full full_like gather gcd ge gelu ger glu gradient greater greater_equal gru gru_cell gt
    hardshrink hardsigmoid hardswish hardtanh heaviside histc hsplit hstack hypot i0 igamma igammac im2col imag index
    index_add index_fill index_put index_reduce index_select inner inverse isclose isfinite isin isinf isnan isneginf
    isposinf isreal istft item kron kthvalue lcm ldexp le leaky_relu lerp less less_equal lgamma lift_fresh linear
    linspace log log10 log1p log2 log_sigmoid log_sigmoid_forward log_softmax logaddexp logaddexp2 logcumsumexp logdet
    logical_and logical_not logical_or logical_xor logit logspace logsumexp lstm lstm_cell lt mH mT masked_fill
    masked_scatter masked_select matmul matrix_exp matrix_power max maximum mean median meshgrid min minimum mish mm
    mode moveaxis movedim msort mul multiply mv mvlgamma nan_to_num nanmean nanmedian nanquantile nansum narrow
    native_channel_shuffle ne neg negative new_empty new_empty_strided new_full new_ones new_zeros nextafter nonzero
    nonzero_static norm norm_except_dim not_equal nuclear_norm numel numpy_T one_hot ones ones_like outer pad
    pairwise_distance pdist permute pinverse pixel_shuffle pixel_unshuffle polar polygamma positive pow prelu prod put
    qr quantile rad2deg ravel real reciprocal relu relu6 remainder renorm repeat repeat_interleave reshape reshape_as
    resolve_conj resolve_neg rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell roll rot90 round row_stack rrelu rsqrt rsub
    scalar_tensor scaled_dot_product_attention scatter scatter_add scatter_reduce searchsorted segment_reduce select
    select_scatter selu sgn sigmoid sign signbit silu sin sinc sinh slice slice_scatter slogdet softmax softplus
    softshrink sort split split_with_sizes sqrt square squeeze stack std std_mean stft sub subtract sum sum_to_size svd
    swapaxes swapdims sym_constrain_range sym_constrain_range_for_size sym_numel sym_size sym_stride t take
    take_along_dim tan tanh tensor_split tensordot threshold tile to topk trace transpose trapezoid trapz
    triangular_solve tril tril_indices triu triu_indices true_divide trunc type_as unbind unflatten unfold unsafe_chunk
    unsafe_split unsafe_split_with_sizes unsqueeze vander var var_mean vdot view view_as view_as_complex view_as_real
    vsplit vstack where xlogy zero zeros zeros_like __and__ __iand__ __ilshift__ __ior__ __irshift__ __ixor__ __lshift__
    __or__ __rshift__ __xor__ _conj _conj_physical _convolution _convolution_mode _local_scalar_dense _log_softmax
    _native_batch_norm_legit_no_training _native_multi_head_attention _softmax _to_copy _transformer_encoder_layer_fwd
    _unsafe_view _weight_norm
"""
_FAMILIES = re.compile(
    r"""(adaptive_)?(avg|max)_(un)?pool[123]d(_with_indices)? | conv(_transpose)?[123]d | grid_sampler(_[23]d)?
    | (native_)?(batch|group|instance|layer|rms)_norm | (reflection|replication)_pad[123]d | atleast_[123]d
    | _?upsample_(nearest(_exact)?|(bi|tri)?linear|bicubic)[123]d(_aa)? | (feature_)?(alpha_)?dropout
    | (bartlett|blackman|hamming|hann|kaiser)_window | (fft|linalg|special)_\w+""",
    re.VERBOSE,
)
_NAMES = frozenset(_LISTED.split())
# A view fails where an earlier step has laid out its result otherwise than it did when the network was traced, as
# another back end for attention does. A reshape is that view wherever one is possible.
_RUN_AS = {"aten.view.default": "aten.reshape.default", "aten._unsafe_view.default": "aten.reshape.default"}


@cache
def operation(name: str) -> Callable[..., Any]:
    """`name` is as in "aten.conv3d.default"."""
    if name in _PYTHON:
        return _PYTHON[name]
    found = _aten_operation(_RUN_AS.get(name, name))
    if found is not None and _is_pure(found.overloadpacket.__name__):
        return found
    raise InputError(f"{name!r:.80} is not one of this torch's own operations that only work out tensors")


def changes_an_argument(name: str) -> bool:
    """Whether it may matter although nothing takes its result. Filling a tensor at random does not count: a network
    whose output showed that would not have been saved."""
    found = _aten_operation(name)
    return found is not None and found._schema.is_mutable and torch.Tag.nondeterministic_seeded not in found.tags


def _is_pure(family: str) -> bool:
    not_in_place = family.removesuffix("_")
    plain_forms = (family, not_in_place, not_in_place.removesuffix("_copy"))
    return any(name in _NAMES or _FAMILIES.fullmatch(name) for name in plain_forms)


def _aten_operation(name: str) -> Any:
    """None if this torch has no such one."""
    parts = re.fullmatch(r"aten\.(\w+)\.(\w+)", name)
    if not parts:
        return None
    family, overload = getattr(torch.ops.aten, parts[1], None), parts[2]
    exists = isinstance(family, type(torch.ops.aten.add)) and overload in family.overloads()
    return getattr(family, overload) if exists else None
