"""Loads a folder of nnU-Net's results, without running any pickled code."""

import inspect
import io
import json
import pickle
import pydoc
import re
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from volgrid.errors import InputError, require
from volgrid.predict.nnunet.orientation import validation_orientation
from volgrid.predict.nnunet.plan import Plan, configuration_of

_CHECKPOINT = "checkpoint_final.pth"
_PLAIN_TRAINERS = re.compile(r"nnUNetTrainer(_\d+epochs?)?(_?NoMirroring)?")  # looking any up takes seconds
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_TYPES: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
]


class NnunetResults(NamedTuple):
    """What a folder says beside the weights: the axes to mirror, the `orientation` of the training files if it tells
    that, and the groups of labels of which post-processing keeps the largest part."""

    plan: Plan
    flip: list[int]
    orientation: str | None
    largest_groups: list[list[int]]


def holds_results(folder: Path) -> bool:
    return (_top(folder) / "plans.json").exists()


def read_results(given: Path) -> tuple[list[nn.Module], NnunetResults]:
    """All its numbered folds, or else the fold "all". A fold's own folder stands for that fold alone."""
    folder = _top(given)
    if given != folder:
        paths = list(given.glob(_CHECKPOINT))
    else:
        paths = sorted(folder.glob(f"fold_[0-9]*/{_CHECKPOINT}")) or list(folder.glob(f"fold_all/{_CHECKPOINT}"))
    if not paths:
        raise InputError(f"{given} has no fold with a {_CHECKPOINT}. Finish training, or copy another to that name.")
    checkpoints = list(map(_checkpoint, paths))
    try:
        plans, described = (json.loads((folder / name).read_bytes()) for name in ("plans.json", "dataset.json"))
        configuration = checkpoints[0]["init_args"]["configuration"]
        plan = Plan.of(plans, configuration, described)
        networks = [_network(checkpoint, plans, configuration, plan) for checkpoint in checkpoints]
        largest_groups = _postprocessing(folder)
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise InputError(f"{folder} does not hold nnU-Net 2 results that fit together: {error!r:.300}") from error
    flip = plan.volume_axes(checkpoints[0].get("inference_allowed_mirroring_axes"))
    orientation = None if plan.reorients else validation_orientation(folder)
    return networks, NnunetResults(plan, flip, orientation, largest_groups)


def _top(folder: Path) -> Path:
    whole = folder.absolute()
    return whole.parent if whole.name.startswith("fold_") and not (whole / "model.json").exists() else folder


def _checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_NUMPY_TYPES):
            return dict(torch.load(path, "cpu", weights_only=True, mmap=True))
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or holds other objects than tensors and numbers, which could run code. If you trust "
            "it, use nnUNetv2_predict."
        ) from error


def _network(checkpoint: Mapping[str, Any], plans: Mapping[str, Any], configuration: str, plan: Plan) -> nn.Module:
    """A trainer may build a network of its own. Where that trainer is not installed, the plans' network must fit."""
    architecture, trainer = configuration_of(plans, configuration)["architecture"], checkpoint["trainer_name"]
    name, options, imported = (
        architecture[key] for key in ("network_class_name", "arch_kwargs", "_kw_requires_import")
    )
    kind, kinds = _module_class(name), {key: _module_class(options[key]) for key in imported if options[key]}
    channels, classes = plan.recipe.channels, plan.recipe.labels.channels
    is_plain = _PLAIN_TRAINERS.fullmatch(trainer)
    build = None if is_plain else _trainers_builder(trainer)
    if build is None:
        own_options = {**options, **kinds, "deep_supervision": False}
        network = kind(input_channels=channels, num_classes=classes, **own_options)
    elif "plans_manager" in inspect.signature(build).parameters:
        from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

        manager = PlansManager(plans)
        network = build(manager, manager.get_configuration(configuration), channels, classes, False)
    else:  # a trainer that was written for an earlier nnU-Net
        network = build(name, options, imported, channels, classes, False)
    try:
        network.load_state_dict(checkpoint["network_weights"])
    except RuntimeError as error:
        if is_plain or build:
            raise
        raise InputError(
            f"The trainer {trainer} is not installed, and its weights do not fit the network that the plans describe. "
            "Install it, or name its folder in nnUNet_extTrainer."
        ) from error
    return network


def _module_class(name: str) -> type[nn.Module]:
    if name.startswith("dynamic_network_architectures."):
        require("dynamic_network_architectures", "nnunet")
    kind = pydoc.locate(name)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"The plans name {name!r}, which is not an installed kind of torch module.")
    return kind


def _trainers_builder(trainer: str) -> Callable[..., nn.Module] | None:
    if find_spec("nnunetv2") is None:
        return None
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

    try:
        with redirect_stdout(io.StringIO()):  # it prints each folder that it searches
            return recursive_find_trainer_class_by_name(trainer).build_network_architecture
    except RuntimeError:
        return None


def _postprocessing(folder: Path) -> list[list[int]]:
    """What `nnUNetv2_find_best_configuration` chose, from the JSON that it writes beside its pickle."""
    paths = [*folder.glob("postprocessing.json"), *folder.glob("crossval_results_folds_*/postprocessing.json")]
    if not paths:
        return []
    chosen = json.loads((path := max(paths, key=lambda one: len(one.parent.name))).read_bytes())
    if unknown := set(chosen["postprocessing_fns"]) - {"remove_all_but_largest_component_from_segmentation"}:
        raise InputError(f"{path} names the step {unknown.pop()}, which volgrid does not follow. Move that file away.")
    steps = [one["labels_or_regions"] for one in chosen["postprocessing_kwargs"]]
    return [np.hstack(step if isinstance(step, list) else [step]).tolist() for step in steps]
