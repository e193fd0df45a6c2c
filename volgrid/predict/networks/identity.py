"""What tells one model from another, so that a later run knows which results are this model's."""

import hashlib
from collections.abc import Iterator, Sequence
from types import MethodType

import msgspec
import torch
from torch import Tensor, nn

from volgrid.predict.networks.graphs import Graph
from volgrid.predict.networks.network import Network

_SETTINGS = (bool, int, float, str)


def identity_of(networks: Sequence[Network]) -> str | None:
    """A digest of the layers, their settings and their weights. That is all of a saved network, but not the code of
    any other. A function is nothing but code, so it has none."""
    digest = hashlib.sha256()
    for network in networks:
        function = network.function
        if not isinstance(function.__self__ if isinstance(function, MethodType) else function, nn.Module):
            return None
        digest.update(getattr(function, "__name__", "").encode())
        for module in network.modules:
            for layer in module.modules():
                for fact in _facts(layer):
                    digest.update(fact)
    return digest.hexdigest()


def _facts(layer: nn.Module) -> Iterator[bytes | memoryview]:
    yield msgspec.json.encode(layer.record) if isinstance(layer, Graph) else type(layer).__qualname__.encode()
    own = {name: value for name, value in vars(layer).items() if not name.startswith("_") and name != "training"}
    own |= {**dict(layer.named_parameters(recurse=False)), **dict(layer.named_buffers(recurse=False))}
    for name in sorted(own):
        value = own[name]
        if isinstance(value, Tensor):
            yield f"{name} {value.dtype} {tuple(value.shape)}".encode()
            if not value.is_meta:
                yield value.detach().reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data
        elif all(isinstance(one, _SETTINGS) for one in (value if isinstance(value, tuple | list) else [value])):
            yield f"{name} {value!r}".encode()
