"""A network as data: a list of torch's own tensor operations, and its weights.

torch's formats for this either need the network's class or unpickle when they are loaded. A graph can name only
operations on tensors, so one from a stranger runs no code of theirs.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor, fx, nn

from volgrid.errors import InputError

_ARITHMETIC = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
_NOT_ON_TENSORS = re.compile(r"file|save|load|print|set_|resize|storage")
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Step(Struct, frozen=True):
    """Among the arguments, {"value": name} is an earlier result, {"torch": name} a constant, {"float": text} a number
    that JSON lacks, and {"device": ""} the input's device."""

    result: str
    operation: str
    arguments: list[Any]
    options: dict[str, Any]


class Graph(nn.Module):
    """Its input is called "input", and the last step gives its output. With a `batch`, it was traced for that many."""

    def __init__(self, steps: Sequence[Step], weights: Mapping[str, Tensor], batch: int | None = None) -> None:
        super().__init__()
        self.steps, self.batch, self._operations = steps, batch, [_operation(step.operation) for step in steps]
        for name, weight in weights.items():
            self.register_buffer(name, weight)
        self._last_uses = {name: at for at, step in enumerate(steps) for name in _names([step.arguments, step.options])}
        if unknown := self._last_uses.keys() - {"input", *weights, *(step.result for step in steps)}:
            raise InputError(f"it uses {min(unknown)!r}, which is not among its weights")

    def forward(self, windows: Tensor) -> Tensor:
        if self.batch and len(windows) > self.batch:
            return torch.cat([self(part) for part in windows.split(self.batch)])
        values: dict[str, Any] = {"input": windows, **dict(self.named_buffers(remove_duplicate=False))}
        for at, (step, operation) in enumerate(zip(self.steps, self._operations, strict=True)):
            options = {name: _decoded(value, values, windows.device) for name, value in step.options.items()}
            values[step.result] = operation(*_decoded(step.arguments, values, windows.device), **options)
            for name in _names([step.arguments, step.options]):
                if self._last_uses[name] == at:
                    values.pop(name, None)
        return values[self.steps[-1].result]


def traced(module: nn.Module, example: Tensor) -> Graph:
    """For any number of windows like the two of `example`, or else for one at a time."""
    try:
        program, batch = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), None
    except Exception:  # torch has no one error for a network that fixes the size of its batch
        program, batch = torch.export.export(module, (example[:1],)), 1
    signature, tensors = program.graph_signature, program.state_dict | program.constants
    held = signature.inputs_to_parameters | signature.inputs_to_buffers | signature.inputs_to_lifted_tensor_constants
    names = {str(signature.user_inputs[0]): "input"}
    steps = [
        Step(f"_{node.name}", _name(node.target), _encoded(node.args, names), _encoded(dict(node.kwargs), names))
        for node in program.graph.nodes
        if node.op == "call_function" and "_assert" not in str(node.target)
    ]
    steps.append(Step("output", "aten.alias.default", _encoded(program.graph.output_node().args[0][:1], names), {}))
    weights = {f"_{name}": tensors[place].detach().cpu().contiguous().clone() for name, place in held.items()}
    return Graph(steps, weights, batch)


def _name(target: Any) -> str:
    return target.__name__ if getattr(target, "__module__", "") == "_operator" else str(target)


def _operation(name: str) -> Callable[..., Any]:
    if name in _ARITHMETIC:
        return getattr(operator, name)
    parts = re.fullmatch(r"aten\.(\w+)\.(\w+)", name)
    found = (
        parts and not _NOT_ON_TENSORS.search(name) and getattr(getattr(torch.ops.aten, parts[1], None), parts[2], None)
    )
    if not hasattr(found, "_schema"):
        raise InputError(f"{name!r:.80} is not one of this torch's own operations on tensors")
    return found  # type: ignore[return-value]


def _encoded(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, fx.Node):
        return {"value": names.get(value.name, f"_{value.name}")}
    if isinstance(value, list | tuple):
        return [_encoded(one, names) for one in value]
    if isinstance(value, dict):
        return {name: _encoded(one, names) for name, one in value.items()}
    if isinstance(value, torch.device):
        return {"device": ""}
    if isinstance(value, _CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    return {"float": str(value)} if isinstance(value, float) and value - value != 0 else value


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
        case {"torch": str(name)} if isinstance(constant := vars(torch).get(name), _CONSTANTS):
            return constant
        case dict():
            raise InputError(f"The saved network has the argument {value!r:.80}, which means nothing. Save it again.")
    return value


def _names(value: Any) -> list[str]:
    if isinstance(value, dict) and isinstance(value.get("value"), str):
        return [value["value"]]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for one in inner for name in _names(one)]
