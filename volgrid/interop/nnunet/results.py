"""Loads a folder of nnU-Net's results, without running any pickled code."""

import inspect
import json
import pickle
import pydoc
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import nn

from volgrid.errors import InputError
from volgrid.interop.nnunet.fields import PlannedInputs
from volgrid.interop.nnunet.plan import Plan
from volgrid.predict.deployment import Deployment
from volgrid.predict.ensemble import Ensemble

_CHECKPOINT = "checkpoint_final.pth"
_PLAIN_TRAINERS = re.compile(r"nnUNetTrainer(_\d+epochs?)?(_?NoMirroring)?")  # looking any up takes seconds
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_TYPES: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
]


def load_results(deployment: Deployment, device: Any) -> tuple[Ensemble, PlannedInputs]:
    """All its numbered folds, or else the fold "all". A fold's own folder stands for that fold alone."""
    given = deployment.model
    folder = given.parent if given.name.startswith("fold_") else given
    paths = sorted(folder.glob(f"{given.name if given != folder else 'fold_[0-9]*'}/{_CHECKPOINT}"))
    if not (paths := paths or list(folder.glob(f"fold_all/{_CHECKPOINT}")) * (given == folder)):
        raise InputError(f"{given} has no fold with a {_CHECKPOINT}. Finish training, or copy another to that name.")
    checkpoints = list(map(_checkpoint, paths))
    try:
        plans, described = (json.loads((folder / name).read_bytes()) for name in ("plans.json", "dataset.json"))
        plan = Plan.of(plans, configuration := checkpoints[0]["init_args"]["configuration"], described)
        networks = [_network(one, PlansManager(plans), configuration, plan) for one in checkpoints]
        largest = _postprocessing(folder)
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise InputError(f"{folder} does not hold nnU-Net 2 results that fit together: {error!r:.300}") from error
    flip = deployment.flip
    if flip is None:
        flip = [
            axis + 3 - len(plan.recipe.size) for axis in checkpoints[0].get("inference_allowed_mirroring_axes") or ()
        ]
    ensemble = Ensemble(networks, plan.recipe, flip=flip, outputs="logits", device=device, half=True)
    return ensemble, PlannedInputs(plan, deployment.probabilities, largest)


def _checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_NUMPY_TYPES):
            return dict(torch.load(path, "cpu", weights_only=True, mmap=True))
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or holds other objects than tensors and numbers, which could run code. If you trust "
            "it, use nnUNetv2_predict."
        ) from error


def _network(checkpoint: dict[str, Any], plans: PlansManager, configuration: str, plan: Plan) -> nn.Module:
    manager, trainer = plans.get_configuration(configuration), checkpoint["trainer_name"]
    options, imported = manager.network_arch_init_kwargs, manager.network_arch_init_kwargs_req_import
    for name in filter(None, (manager.network_arch_class_name, *(options[key] for key in imported))):
        if not (isinstance(kind := pydoc.locate(name), type) and issubclass(kind, nn.Module)):
            raise InputError(f"The plans name {name!r}, which is not an installed kind of torch module.")
    sizes = (plan.recipe.channels, plan.recipe.labels.channels)
    if _PLAIN_TRAINERS.fullmatch(trainer):
        network = get_network_from_plans(manager.network_arch_class_name, options, imported, *sizes, False, False)
    else:
        from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

        build = recursive_find_trainer_class_by_name(trainer).build_network_architecture
        if "plans_manager" in inspect.signature(build).parameters:
            network = build(plans, manager, *sizes, False)
        else:  # a trainer that was written for an earlier nnU-Net
            network = build(manager.network_arch_class_name, options, imported, *sizes, False)
    network.load_state_dict(checkpoint["network_weights"])
    return network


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
