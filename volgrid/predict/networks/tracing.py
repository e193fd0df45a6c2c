"""Turns a network into a `Graph` with `torch.export`, and checks that the two give the same scores."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from volgrid.errors import InputError
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.networks.graphs import CONSTANTS, INPUT, Autocast, Graph, GraphRecord, GraphStep
from volgrid.predict.networks.network import Network, first_output

_COMPARED_SCORES = 1 << 22


class _FirstOutput(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weights = nn.ModuleList(network.modules)
        self._call = [network.function]  # in a list, or torch would take a module's weights twice

    def forward(self, windows: Tensor) -> Tensor:
        return first_output(self._call[0](windows))


def checked_graphs(ensemble: Ensemble) -> list[Graph]:
    """Each is traced on one random input, and must give its network's own scores for another."""
    with ensemble.evaluating():
        return [_checked_graph(ensemble, network) for network in ensemble.networks]


def _checked_graph(ensemble: Ensemble, network: Network) -> Graph:
    recipe = ensemble.recipe
    generator = torch.Generator().manual_seed(0)
    windows = torch.randn(3, recipe.channels, *recipe.window, generator=generator, device="cpu")
    want = _sample(ensemble.scores_of(network, windows[:1].clone()))
    recipe.labels.painting(want.shape[0])
    like = network.input_like
    example = windows[1:, :, 0] if network.planar else windows[1:]
    try:
        graph = _traced(network, example.to(like).contiguous())
    except Exception as error:  # torch has no one error for what it cannot export
        raise InputError(f"The network cannot be saved: {_cause(error, network)}") from error
    got = _sample(Network(graph.to(like.device), recipe, "logits")(windows[:1]))
    if not torch.allclose(got, want, rtol=0, atol=1e-2 * float(want.abs().max())):
        raise InputError("The saved network gives other scores than the network does. Is it random in eval mode?")
    return graph.cpu()


def _sample(scores: Tensor) -> Tensor:
    """(class, voxel) of one window. All the scores of many classes, held twice over, would take gigabytes."""
    step = scores.numel() // _COMPARED_SCORES | 1
    return scores[0].flatten(1)[:, ::step].clone()


def _cause(error: Exception, network: Network) -> str:
    parts = (network.function, *network.layers)
    if any(isinstance(one, torch.jit.ScriptModule | torch.jit.ScriptFunction) for one in parts):
        return "it is TorchScript, which torch.export does not take. Save the module that was scripted or traced."
    if isinstance(error, GuardOnDataDependentSymNode):
        return "torch.export takes only a network with no branch on its input's values, and this one has one."
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{first_line}." if isinstance(error, InputError) else f"torch.export fails on it with: {first_line}."


def _traced(network: Network, example: Tensor) -> Graph:
    program, batch = _exported(_FirstOutput(network), example)
    signature = program.graph_signature
    held = signature.inputs_to_parameters | signature.inputs_to_buffers | signature.inputs_to_lifted_tensor_constants
    given = {name: f"_{name}" for name in held} | {str(signature.user_inputs[0]): INPUT}
    inputs = [{"value": given[node.name]} for node in program.graph.find_nodes(op="placeholder")]
    *steps, outputs = _steps(program.graph_module, inputs, "", [])
    steps.append(GraphStep("output", "aten.alias.default", outputs.arguments[:1], {}))

    used, tensors = {name for step in steps for name in step.uses}, program.state_dict | program.constants
    weights = {
        given[name]: tensors[place].detach().cpu().contiguous().clone()
        for name, place in held.items()
        if given[name] in used
    }
    record = GraphRecord(network.outputs or "logits", network.planar, batch, steps, _constant_name(example.dtype))
    return Graph(record, weights)


def _exported(module: nn.Module, example: Tensor) -> tuple[ExportedProgram, int | None]:
    """For any number of windows like the two of `example`, or else for one at a time."""
    try:
        return torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), None
    except Exception:  # torch has no one error for a network that fixes the size of its batch
        return torch.export.export(module, (example[:1],)), 1


def _steps(module: fx.GraphModule, inputs: list[Any], name: str, autocast: list[Autocast]) -> Iterator[GraphStep]:
    """The last step is the tuple of the module's outputs, under that `name`. The others' names begin with it."""
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        result = f"{name}.{node.name}"
        if node.op == "output":
            yield GraphStep(name, "tuple", _encoded(node.args[0], values), {})
        if node.op != "call_function" or "_assert" in str(node.target):
            continue
        if str(node.target) in ("wrap_with_autocast", "wrap_with_set_grad_enabled"):
            yield from _block_steps(module, node, values, result, autocast)
        else:
            arguments, options = _encoded(node.args, values), _encoded(dict(node.kwargs), values)
            yield GraphStep(result, _operation_name(node), arguments, options, autocast)
        values[node] = {"value": result}


def _block_steps(
    module: fx.GraphModule, node: fx.Node, values: Mapping[fx.Node, Any], name: str, autocast: list[Autocast]
) -> Iterator[GraphStep]:
    """torch.export makes a graph of its own from a block of `torch.autocast` or of `torch.no_grad`."""
    arguments: Any = node.args
    if str(node.target) == "wrap_with_autocast":
        device_type, dtype, enabled, _, block, *inputs = arguments
        dtype = dtype or torch.get_autocast_dtype(device_type)
        autocast = [*autocast, Autocast(device_type, _constant_name(dtype), enabled)]
    else:
        _, block, *inputs = arguments
    yield from _steps(getattr(module, block.target), _encoded(inputs, values), name, autocast)


def _operation_name(node: fx.Node) -> str:
    target: Any = node.target
    return target.__name__ if getattr(target, "__module__", "") == "_operator" else str(target)


def _constant_name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def _encoded(value: Any, values: Mapping[fx.Node, Any]) -> Any:
    if isinstance(value, fx.Node):
        if value not in values:
            raise InputError(
                "it has a branch or a loop of torch's own, such as torch.cond, which is no tensor operation"
            )
        return values[value]
    if isinstance(value, list | tuple):
        return [_encoded(one, values) for one in value]
    if isinstance(value, dict):
        return {name: _encoded(one, values) for name, one in value.items()}
    if isinstance(value, torch.device):
        return {"device": ""}
    if isinstance(value, CONSTANTS):
        return {"torch": _constant_name(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value
