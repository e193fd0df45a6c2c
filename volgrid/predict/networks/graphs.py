"""A network as data: a list of torch's own tensor operations, and its weights.

torch's formats for this either need the network's class or unpickle when they are loaded. A graph can name only
operations on tensors, so one from a stranger runs no code of theirs.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor, nn

from volgrid.errors import InputError
from volgrid.predict.networks.operations import changes_an_argument, operation

Outputs = Literal["logits", "probabilities"]
INPUT = "input"
CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Autocast(Struct, frozen=True):
    """A block of `torch.autocast` in the network's code."""

    device_type: str
    dtype: str
    enabled: bool


class GraphStep(Struct, frozen=True, omit_defaults=True):
    """Among the arguments, {"value": name} is an earlier result, {"torch": name} a constant, {"float": text} a number
    that JSON lacks, and {"device": ""} the input's device. `autocast` has the blocks round it, outermost first."""

    result: str
    operation: str
    arguments: list[Any]
    options: dict[str, Any]
    autocast: list[Autocast] = []

    @property
    def uses(self) -> list[str]:
        """The names of the weights and the earlier results that it takes."""
        return list(_names([self.arguments, *self.options.values()]))


class GraphRecord(Struct, frozen=True):
    """The last step gives the output. A `planar` network takes slices. With a `batch`, it was traced for that many.

    `input_dtype` is None in format 1.
    """

    outputs: Outputs
    planar: bool
    batch: int | None
    steps: list[GraphStep]
    input_dtype: str | None = None


class Graph(nn.Module):
    def __init__(self, record: GraphRecord, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.record = record = replace(record, steps=_needed(record.steps))
        for name in sorted(weights):
            self.register_buffer(name, weights[name])
        dtype = constant(record.input_dtype) if record.input_dtype else _first_dtype(record.steps, weights)
        self.input_like: Tensor  # a buffer, so that it follows the weights to another device or dtype
        self.register_buffer("input_like", torch.empty(0, dtype=dtype), persistent=False)

        known, last_uses = {INPUT, *weights}, dict[str, int]()
        for at, step in enumerate(record.steps):
            operation(step.operation)
            if unknown := set(step.uses) - known:
                raise InputError(f"it uses {min(unknown)!r}, which is not among its weights")
            last_uses |= dict.fromkeys(step.uses, at)
            known.add(step.result)
        self._done_with = [list[str]() for _ in record.steps]  # the values that no later step takes
        for name, at in last_uses.items():
            self._done_with[at].append(name)

    @property
    def outputs(self) -> Outputs:
        return self.record.outputs

    def forward(self, windows: Tensor) -> Tensor:
        steps, batch, device = self.record.steps, self.record.batch, windows.device
        if batch and len(windows) > batch:
            return torch.cat([self(part) for part in windows.split(batch)])
        values: dict[str, Any] = {INPUT: windows, **dict(self.named_buffers(remove_duplicate=False))}
        for step, done_with in zip(steps, self._done_with, strict=True):
            arguments = _decoded(step.arguments, values, device)
            options = {name: _decoded(value, values, device) for name, value in step.options.items()}
            with _precision(step.autocast, device):
                values[step.result] = operation(step.operation)(*arguments, **options)
            for name in done_with:
                del values[name]
        return values[steps[-1].result]


def constant(name: str) -> Any:
    if not isinstance(found := vars(torch).get(name), CONSTANTS):
        raise InputError(f"it names {name!r:.80}, which is no dtype or layout of torch")
    return found


def _needed(steps: Sequence[GraphStep]) -> list[GraphStep]:
    """Without those that only lead to further outputs, such as deep supervision's or an autoencoder's."""
    if not steps:
        raise InputError("it has no step")
    needed, wanted = [], {steps[-1].result}
    for step in reversed(steps):
        if step.result in wanted or changes_an_argument(step.operation):
            needed.append(step)
            wanted.update(step.uses)
    return needed[::-1]


def _first_dtype(steps: Sequence[GraphStep], weights: Mapping[str, Tensor]) -> torch.dtype:
    """That of the first parameter in use, or else of the first buffer. Their names tell which they were."""
    used = [name for step in steps for name in step.uses if name in weights and weights[name].is_floating_point()]
    for prefix in ("_p_", "_b_"):
        for name in used:
            if name.startswith(prefix):
                return weights[name].dtype
    return torch.float32


def _precision(blocks: Sequence[Autocast], device: torch.device) -> AbstractContextManager[Any]:
    """A block that turns autocast off guards a step that needs full precision, so it holds on any device."""
    for block in reversed(blocks):
        if (block.device_type == device.type or not block.enabled) and torch.amp.is_autocast_available(device.type):
            return torch.autocast(device.type, constant(block.dtype) if block.enabled else None, block.enabled)
    return nullcontext()


def _decoded(value: Any, values: Mapping[str, Any], device: torch.device) -> Any:
    match value:
        case list():
            return [_decoded(one, values, device) for one in value]
        case {"value": str(name)}:
            return values[name]
        case {"float": str(text)}:
            return float(text)
        case {"device": _}:
            return device
        case {"torch": str(name)}:
            return constant(name)
        case dict():
            raise InputError(f"The saved network has the argument {value!r:.80}, which means nothing. Save it again.")
    return value


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("value"), str):
        yield value["value"]
    elif isinstance(value, list):
        for one in value:
            yield from _names(one)
