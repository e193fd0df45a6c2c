"""A folder that holds networks with their recipe.

Its files:
- `recipe.json`: the recipe, in format 2. Format 1 lacks the training scans' checksums and fourth axes.
- `model.json`: the weights' SHA-256 and, for each network, its input's dtype and its steps as torch's own tensor
  operations. Format 1 lacks that dtype, which is then that of the network's first weight.
- `weights.safetensors`: the weights.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import safetensors.torch
from torch import nn

from volgrid.data.recipe import SAVING, Recipe, recipe_json
from volgrid.disk import written_whole
from volgrid.errors import DamageError, InputError
from volgrid.outputs import replacing_files
from volgrid.predict.networks.graphs import Graph, GraphRecord

FORMAT = 2  # format 1 lacks a network's input dtype, and its blocks of autocast
_MODEL, _RECIPE, _WEIGHTS = "model.json", "recipe.json", "weights.safetensors"


class _ModelRecord(msgspec.Struct):
    format: int
    weights_sha256: str
    networks: list[GraphRecord]


def require_room(folder: Path) -> None:
    others = {path.name for path in folder.glob("[!.]*")} - {_RECIPE, _WEIGHTS}
    if others and _MODEL not in others:
        raise InputError(f"{folder} holds other things than a saved model. Choose a new folder.")


def write_folder(folder: Path, graphs: Sequence[Graph], recipe: Recipe, *, force: bool) -> None:
    weights = safetensors.torch.save(nn.ModuleList(graphs).state_dict())
    record = _ModelRecord(FORMAT, hashlib.sha256(weights).hexdigest(), [graph.record for graph in graphs])
    contents = {_RECIPE: recipe_json(recipe), _WEIGHTS: weights, _MODEL: msgspec.json.encode(record)}
    with replacing_files(folder, SAVING, force=force) as draft:
        draft.remove(_MODEL)  # it goes first and comes last, so that a new recipe never stands beside an old network
        for name, content in contents.items():
            with written_whole(draft.file(name)) as file:
                file.write(content)


def read_folder(folder: Path) -> tuple[list[Graph], Recipe]:
    path = folder / _MODEL
    if not path.is_file():
        raise InputError(
            f"{folder} has no {_MODEL} and no plans.json, so it is no saved model. Write one with "
            "volgrid.data.save_model, or give the folder of nnU-Net's results that holds the folds."
        )
    recipe, text, content = Recipe.load(folder / _RECIPE), path.read_bytes(), (folder / _WEIGHTS).read_bytes()
    try:
        number = msgspec.json.decode(text, type=dict).get("format")
        if number not in range(1, FORMAT + 1):
            raise InputError(f"its format is {number}, and this volgrid reads 1 to {FORMAT}")
        record = msgspec.json.decode(text, type=_ModelRecord)
        if hashlib.sha256(content).hexdigest() != record.weights_sha256:
            raise DamageError(f"{folder / _WEIGHTS} is not the file that was saved. Copy or save the model again.")
        weights, graphs = safetensors.torch.load(content), []
        for at, network in enumerate(record.networks):
            own = {name.partition(".")[2]: weight for name, weight in weights.items() if name.startswith(f"{at}.")}
            graphs.append(Graph(network, own))
    except ValueError as error:
        raise InputError(f"{path} cannot be loaded: {error}. Save the model again, or upgrade volgrid.") from None
    return graphs, recipe
