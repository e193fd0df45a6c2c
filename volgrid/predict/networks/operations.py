"""The operations that a saved network may name: those that work out tensors from tensors, and do nothing else."""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from volgrid.errors import InputError

# On the sizes of tensors, and on the several results of one step.
_PYTHON: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name)
    for name in (
        "getitem",
        "add",
        "sub",
        "mul",
        "floordiv",
        "truediv",
        "mod",
        "neg",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    )
} | {"tuple": lambda *results: results}

# Beside those that torch tags as pointwise. Each name stands for its in-place and its copying form too.
_LISTED = """
    absolute addbmm addmm addmv addr adjoint affine_grid_generator alias all allclose amax amin aminmax any arange
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort argwhere as_strided baddbmm bilinear
    bincount block_diag bmm broadcast_tensors broadcast_to bucketize cartesian_prod cat cdist channel_shuffle chunk
    clone col2im column_stack complex concat concatenate conj constant_pad_nd contiguous convolution copy corrcoef
    cosine_similarity count_nonzero cov cross cummax cummin cumprod cumsum det detach diag diag_embed diagflat diagonal
    diagonal_scatter diff dist divide dot dsplit dstack einsum embedding embedding_bag empty empty_like expand expand_as
    eye fill fix flatten flip fliplr flipud floor_divide frobenius_norm full full_like gather glu gradient greater
    greater_equal gru gru_cell hardswish histc hsplit hstack im2col imag index index_add index_fill index_put
    index_reduce index_select inner inverse isclose isin istft item kron kthvalue less less_equal lift_fresh linear
    linspace log_sigmoid log_softmax logcumsumexp logdet logspace logsumexp lstm lstm_cell mH mT masked_fill
    masked_scatter masked_select matmul matrix_exp matrix_power max mean median meshgrid min mm mode moveaxis movedim
    multiply mv nanmean nanmedian nanquantile nansum narrow negative new_empty new_full new_ones new_zeros nonzero norm
    norm_except_dim not_equal numel numpy_T one_hot ones ones_like outer pad pairwise_distance pdist permute pinverse
    pixel_shuffle pixel_unshuffle polar prelu prod quantile ravel real renorm repeat repeat_interleave reshape
    reshape_as resolve_conj resolve_neg rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell roll rot90 rrelu scalar_tensor
    scaled_dot_product_attention scatter scatter_add scatter_reduce searchsorted select select_scatter slice
    slice_scatter softmax sort split split_with_sizes squeeze stack std std_mean stft subtract sum svd swapaxes swapdims
    sym_constrain_range sym_constrain_range_for_size sym_numel sym_size sym_stride t take take_along_dim tensor_split
    tensordot tile to topk trace transpose tril tril_indices triu triu_indices type_as unbind unflatten unfold
    unsafe_chunk unsafe_split unsqueeze var var_mean view view_as view_as_complex view_as_real vsplit vstack where zero
    zeros zeros_like
    __and__ __iand__ __ior__ __or__ _conj _convolution _convolution_mode _local_scalar_dense _log_softmax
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
    if parts := re.fullmatch(r"aten\.(\w+)\.(\w+)", _RUN_AS.get(name, name)):
        family, overload = parts.groups()
        if overload in _overloads(family) and _is_pure(family):
            return getattr(getattr(torch.ops.aten, family), overload)
    raise InputError(f"{name!r:.80} is not one of this torch's own operations that only work out tensors")


def _is_pure(family: str) -> bool:
    plain_forms = {family, family.removesuffix("_"), family.removesuffix("_copy")}
    return any(name in _NAMES or _FAMILIES.fullmatch(name) or _is_pointwise(name) for name in plain_forms)


def _is_pointwise(family: str) -> bool:
    tags = {tag for name in _overloads(family) for tag in getattr(getattr(torch.ops.aten, family), name).tags}
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def _overloads(family: str) -> list[str]:
    packet = getattr(torch.ops.aten, family, None)
    return packet.overloads() if isinstance(packet, type(torch.ops.aten.add)) else []
