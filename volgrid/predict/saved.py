"""A folder that holds networks with their recipe. docs/deployment.md describes its files."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from volgrid.data.recipe import Recipe
from volgrid.errors import DamageError, InputError
from volgrid.files import written_whole
from volgrid.predict.ensemble import Ensemble, Model, Network, Outputs, first_output
from volgrid.predict.graphs import Graph, Step, traced

FORMAT = 1
_MODEL, _RECIPE, _WEIGHTS = "model.json", "recipe.json", "weights.safetensors"


class _SavedNetwork(msgspec.Struct):
    outputs: Outputs
    planar: bool
    batch: int | None
    steps: list[Step]


class _Saved(msgspec.Struct):
    format: int
    weights_sha256: str
    networks: list[_SavedNetwork]


class SavedModel(nn.Module):
    """What `load_model` gives: a model for `predict`, with its `recipe`. Called on windows, it gives their scores."""

    def __init__(self, networks: Sequence[nn.Module], recipe: Recipe) -> None:
        super().__init__()
        self.saved_networks, self.recipe = nn.ModuleList(networks), recipe

    def forward(self, windows: Tensor) -> Tensor:
        scores = Ensemble(self, self.recipe)(windows if windows.ndim == 5 else windows[:, :, None], [])
        return scores if windows.ndim == 5 else scores[:, :, 0]


class _FirstOutput(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weights, self._call = network.module, [network.model]

    def forward(self, windows: Tensor) -> Tensor:
        return first_output(self._call[0](windows))


def save_model(
    folder: str | os.PathLike[str], model: Model | Sequence[Model], recipe: Recipe, *, outputs: Outputs | None = None
) -> None:
    """Write a network, or a list to average, with its recipe. `volgrid predict` runs it without the network's class."""
    if not isinstance(recipe, Recipe) or recipe.seen is None:
        raise InputError("save_model needs the recipe that the network was trained with, such as patches.recipe.")
    folder, ensemble = Path(folder), Ensemble(model, recipe, outputs=outputs)
    if not (folder / _MODEL).exists() and {path.name for path in folder.glob("[!.]*")} - {_RECIPE, _WEIGHTS}:
        raise InputError(f"{folder} holds other things than a saved model. Choose a new folder.")
    with ensemble.evaluating():
        graphs = [_checked_graph(network, recipe) for network in ensemble.networks]
    weights = safetensors.torch.save(nn.ModuleList(graphs).state_dict())
    networks = [
        _SavedNetwork(network.outputs or "logits", network.planar, graph.batch, list(graph.steps))
        for network, graph in zip(ensemble.networks, graphs, strict=True)
    ]
    described = msgspec.json.encode(_Saved(FORMAT, hashlib.sha256(weights).hexdigest(), networks))
    with written_whole(folder / _MODEL) as model_file, written_whole(folder / _WEIGHTS) as weights_file:
        model_file.write(described)
        weights_file.write(weights)
        (folder / _MODEL).unlink(missing_ok=True)  # so that a new recipe never stands beside an old network
        recipe.save(folder / _RECIPE)


def load_model(folder: str | os.PathLike[str], device: Any = "cpu") -> SavedModel:
    """The model that `save_model` wrote. Loading it unpickles nothing, and runs no code from the folder."""
    if not (path := Path(folder) / _MODEL).is_file():
        raise InputError(f"{folder} has no {_MODEL}, so it is no saved model. Write one with volgrid.data.save_model.")
    recipe, content = Recipe.load(path.with_name(_RECIPE)), path.with_name(_WEIGHTS).read_bytes()
    try:
        if (number := msgspec.json.decode(text := path.read_bytes(), type=dict).get("format")) != FORMAT:
            raise InputError(f"its format is {number}, and this volgrid reads {FORMAT}")
        saved = msgspec.json.decode(text, type=_Saved)
        if hashlib.sha256(content).hexdigest() != saved.weights_sha256:
            raise DamageError(
                f"{path.with_name(_WEIGHTS)} is not the file that was saved. Copy or save the model again."
            )
        weights, graphs = safetensors.torch.load(content), []
        for at, network in enumerate(saved.networks):
            own = {name.partition(".")[2]: weight for name, weight in weights.items() if name.startswith(f"{at}.")}
            graphs.append(graph := Graph(network.steps, own, network.batch))
            vars(graph).update(outputs=network.outputs, planar=network.planar)
    except ValueError as error:
        raise InputError(f"{path} cannot be loaded: {error}. Save the model again, or upgrade volgrid.") from None
    return SavedModel(graphs, recipe).to(device).eval()


def _checked_graph(network: Network, recipe: Recipe) -> Graph:
    """It is traced on one random input, and must give the network's own scores for another."""
    windows = torch.randn(3, recipe.channels, *recipe.window, generator=torch.Generator().manual_seed(0))
    want = network(windows[:1].clone())
    recipe.labels.painting(want.shape[1])
    try:
        example = (windows[1:, :, 0] if network.planar else windows[1:]).to(network.like).contiguous()
        graph = traced(_FirstOutput(network), example)
    except Exception as error:  # torch has no one error for what it cannot export
        raise InputError(
            f"The network cannot be saved: {str(error).strip().splitlines()[0]}. It must be one that torch.export "
            "takes, with no branch on its input's values."
        ) from error
    vars(graph).update(outputs="logits", planar=network.planar)
    got = Network(graph, recipe, None, want.device)(windows[:1])
    if not torch.allclose(got, want, rtol=0, atol=1e-2 * float(want.abs().max())):
        raise InputError("The saved network gives other scores than the network does. Is it random in eval mode?")
    return graph.cpu()
