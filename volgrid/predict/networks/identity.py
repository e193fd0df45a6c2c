"""What tells one model from another, so that a later run knows which results are this model's."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from types import MethodType
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from volgrid.predict.networks.callables import TORCHS_ATTRIBUTES
from volgrid.predict.networks.graphs import Graph
from volgrid.predict.networks.network import Network

_MOST_DEPTH = 4


def identity_of(networks: Sequence[Network]) -> str | None:
    """A digest of the layers, their settings and their weights. That is all of a saved network, but not the code of
    any other. A function is nothing but code, so it has none."""
    digest = hashlib.sha256()
    for network in networks:
        function = network.function
        if not isinstance(function.__self__ if isinstance(function, MethodType) else function, nn.Module):
            return None
        digest.update(getattr(function, "__name__", "").encode())
        for layer in network.layers:
            for fact in _facts(layer):
                digest.update(fact)
    return digest.hexdigest()


def _facts(layer: nn.Module) -> Iterator[bytes | memoryview]:
    yield msgspec.json.encode(layer.record) if isinstance(layer, Graph) else type(layer).__qualname__.encode()
    own = {name: value for name, value in vars(layer).items() if name not in TORCHS_ATTRIBUTES}
    own |= {**dict(layer.named_parameters(recurse=False)), **dict(layer.named_buffers(recurse=False))}
    for name in sorted(own):
        value = own[name]
        if isinstance(value, Tensor) and not value.is_meta:
            values = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
            yield f"{name} {value.dtype} {tuple(value.shape)}".encode()
            yield values.reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data
        elif (setting := _setting(value, _MOST_DEPTH)) is not None:
            yield f"{name} {setting!r}".encode()


def _setting(value: Any, depth: int) -> Any:
    """The plain values within it. Tensors in a list are left out: networks keep their latest outputs so."""
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.tobytes()
    if depth and isinstance(value, Mapping):
        return [(_setting(key, 0), _setting(one, depth - 1)) for key, one in value.items()]
    if depth and isinstance(value, list | tuple):
        return [_setting(one, depth - 1) for one in value]
    return None
