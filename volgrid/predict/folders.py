"""Saves a model to a folder, and loads one from that or from nnU-Net's results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from torch import Tensor, nn

from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.predict.hardware import DeviceLike, checked_device
from volgrid.predict.networks import saved
from volgrid.predict.networks.callables import modules_behind
from volgrid.predict.networks.detections import is_detector
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.networks.graphs import Outputs
from volgrid.predict.networks.network import Function, GivesBoxesError
from volgrid.predict.nnunet.results import NnunetResults, holds_results, read_results

OneModel = Function | str | os.PathLike[str]
ModelLike: TypeAlias = OneModel | Sequence["ModelLike"]

_NO_DETECTORS = (
    "save_model cannot save a detector: how many boxes it gives depends on its input, and a saved network is a fixed "
    "run of tensor operations. Save its state_dict and its recipe, and give predict the detector with recipe=."
)


class LoadedModel(nn.Module):
    """What `load_model` gives: a model for `predict`, with its `recipe`. Called on windows, it gives their scores.

    `results` are nnU-Net's, if it came from those. Unless it was `placed` on a device, `predict` chooses one.
    """

    def __init__(
        self, networks: Sequence[nn.Module], recipe: Recipe, results: NnunetResults | None, placed: bool
    ) -> None:
        super().__init__()
        self.saved_networks, self.recipe = nn.ModuleList(networks), recipe
        self.results, self.placed = results, placed

    def forward(self, windows: Tensor) -> Tensor:
        ensemble = Ensemble(list(self.saved_networks), self.recipe, outputs="logits" if self.results else None)
        if windows.ndim == 5:
            return ensemble(windows, [])
        return ensemble(windows[:, :, None], [])[:, :, 0]


def load_model(folder: str | os.PathLike[str] | LoadedModel, device: DeviceLike | None = None) -> LoadedModel:
    """The model that `save_model` wrote, or that nnU-Net trained. Loading it runs no code from the folder.

    A model that is loaded already is given back, on `device` if that is named.
    """
    if isinstance(folder, LoadedModel):
        if device is not None:
            folder.to(checked_device(device))
            folder.placed = True
        return folder
    path = Path(folder).expanduser()
    if holds_results(path):
        networks, results = read_results(path)
        model = LoadedModel(networks, results.plan.recipe, results, placed=device is not None)
    else:
        graphs, recipe = saved.read_folder(path)
        model = LoadedModel(graphs, recipe, None, placed=device is not None)
    return model.to(checked_device(device or "cpu")).eval()


def save_model(
    folder: str | os.PathLike[str],
    model: ModelLike,
    recipe: Recipe,
    *,
    outputs: Outputs | None = None,
    force: bool = False,
) -> None:
    """Write a network, or a list to average, with its recipe. `volgrid predict` runs it without the network's class.

    `force` replaces a saved model whose files somebody has changed.
    """
    from volgrid.predict.networks.tracing import checked_graphs  # torch.export takes a second to import

    if not isinstance(recipe, Recipe) or recipe.seen is None:
        raise InputError("save_model needs the recipe that the network was trained with, such as patches.recipe.")
    given = members(model)
    if any(isinstance(layer, LoadedModel) and layer.results for layer in layers_behind(given)):
        raise InputError(
            "A recipe cannot hold nnU-Net's preprocessing. Give predict the folder of its results as it is."
        )
    if any(map(is_detector, given)):
        raise InputError(_NO_DETECTORS)
    saved.require_room(Path(folder))
    try:
        graphs = checked_graphs(Ensemble(functions_of(given), recipe, outputs=outputs))
    except GivesBoxesError:
        raise InputError(_NO_DETECTORS) from None
    saved.write_folder(Path(folder), graphs, recipe, force=force)


def members(model: ModelLike) -> list[Function]:
    """Of a list, however deep, with each folder loaded."""
    if isinstance(model, str | os.PathLike):
        return [load_model(model)]
    if not isinstance(model, Sequence | nn.ModuleList):
        return [model]
    if not len(model):
        raise InputError("The list of models is empty. Give one or more.")
    return [one for part in model for one in members(part)]


def functions_of(given: Sequence[Function]) -> list[Function]:
    """With each loaded model's networks in its place."""
    return [one for member in given for one in (member.saved_networks if isinstance(member, LoadedModel) else [member])]


def layers_behind(given: Sequence[Function]) -> list[nn.Module]:
    """Of all the modules that these are, hold or call."""
    return [layer for member in given for module in modules_behind(member) for layer in module.modules()]
