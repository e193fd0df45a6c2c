"""A model as prediction runs it. Saved folders, nnU-Net's results and plain callables all become this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

from torch import nn

from volgrid.data.recipe import Recipe
from volgrid.data.samplers import GridSampler
from volgrid.errors import InputError
from volgrid.geometry.labels import Labels
from volgrid.predict.folders import LoadedModel, ModelLike, functions_of, layers_behind, members
from volgrid.predict.networks.detections import is_detector
from volgrid.predict.networks.detectors import Detectors
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.networks.graphs import Outputs
from volgrid.predict.networks.network import Function
from volgrid.predict.nnunet.orientation import stated_orientation
from volgrid.predict.nnunet.results import NnunetResults
from volgrid.predict.nnunet.volumes import PlanPreprocessing
from volgrid.predict.volumes import Preprocessing, RecipePreprocessing
from volgrid.store.box_sets import Thresholds, checked_thresholds

_OVERLAP = 0.25


class DatasetSettings(NamedTuple):
    """What a dataset offers to a model that has no recipe."""

    recipe: Recipe
    overlap: float


@dataclass(frozen=True)
class ModelOptions:
    """The arguments of `predict` that bear on the model. None leaves each to the model, or else to the `dataset`."""

    dataset: DatasetSettings | None = None
    recipe: Recipe | None = None
    overlap: float | None = None
    orientation: str | None = None
    flip: bool | Sequence[int] | None = None
    outputs: Outputs | Literal["boxes"] | None = None
    labels: Labels | None = None
    names: Mapping[int, str] | None = None
    thresholds: Thresholds | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe | None):
            raise InputError(f"recipe is a Recipe, such as Recipe.load(path) gives; not {self.recipe!r:.80}.")
        if self.thresholds is not None:
            checked_thresholds(self.thresholds)


@dataclass(frozen=True)
class Model:
    """`training_scans` are checksums. `results` are nnU-Net's, if it came from those.

    A model that `is_loaded` has no code of the user's in it. One that `is_placed` runs where its weights are.
    """

    ensemble: Ensemble
    preprocessing: Preprocessing
    training_scans: frozenset[str]
    results: NnunetResults | None
    is_loaded: bool
    is_placed: bool

    @classmethod
    def of(cls, model: ModelLike, options: ModelOptions) -> "Model":
        given = members(model)
        layers = layers_behind(given)
        loaded = [layer for layer in layers if isinstance(layer, LoadedModel)]
        is_loaded = all(isinstance(member, LoadedModel) for member in given)
        if _has_own_parameters(layers, loaded) and not any(isinstance(member, LoadedModel) for member in given):
            _require_no_rival(loaded, options)
            loaded = []  # such a network was trained with a recipe of its own, whatever it holds
        recipe = _own_recipe(loaded, options, is_loaded) if loaded else _given_recipe(options)
        recipes = [one.recipe for one in loaded] or [recipe]
        training_scans = frozenset(checksum for one in recipes if one.seen for checksum in one.seen.checksums)
        results = loaded[0].results if loaded else None
        if options.outputs == "boxes" or options.thresholds or any(map(is_detector, given)):
            if loaded and (results or is_loaded):
                raise InputError("This saved model gives masks, and not boxes. Leave out what is meant for detectors.")
            return cls._of_detectors(given, recipe, training_scans, options)
        recipe = replace(recipe, labels=_labels(recipe, results, options))

        own_flip = results.flip if results else False
        flip = own_flip if options.flip is None else options.flip
        outputs = options.outputs or ("logits" if results and is_loaded else None)
        ensemble = Ensemble(functions_of(given), recipe, flip=flip, outputs=outputs)
        is_placed = not is_loaded or any(one.placed for one in loaded) or ensemble.device.type != "cpu"
        return cls(ensemble, _preprocessing(recipe, results, options), training_scans, results, is_loaded, is_placed)

    @classmethod
    def _of_detectors(
        cls, given: Sequence[Function], recipe: Recipe, training_scans: frozenset[str], options: ModelOptions
    ) -> "Model":
        """Windows lie along the scan's own axes, since a box that is tilted onto other axes grows."""
        recipe = replace(recipe, own_axes=True)
        names = options.names if options.names is not None else Labels.of(options.labels).names or None
        detectors = Detectors(given, recipe, options.flip or False, names)
        picked_on = options.thresholds.checksums if options.thresholds else ()
        return cls(detectors, _preprocessing(recipe, None, options), training_scans | set(picked_on), None, False, True)

    @property
    def gives_boxes(self) -> bool:
        return isinstance(self.ensemble, Detectors)

    @property
    def recipe(self) -> Recipe:
        return self.ensemble.recipe


def _has_own_parameters(layers: Sequence[nn.Module], loaded: Sequence[LoadedModel]) -> bool:
    """Whether any lie outside the loaded models, as a student's do that holds a loaded teacher."""
    theirs = {id(one) for model in loaded for one in model.parameters()}
    return any(id(one) not in theirs for layer in layers for one in layer.parameters(recurse=False))


def _given_recipe(options: ModelOptions) -> Recipe:
    recipe = options.recipe or (options.dataset.recipe if options.dataset else None)
    if recipe is None:
        raise InputError("This model has no recipe. Pass the one that it was trained with, as recipe=patches.recipe.")
    if recipe.seen is None and None in (recipe.spacing, recipe.orientation):
        raise InputError(
            "This recipe does not say what spacing and orientation the network was trained on. Pass the training "
            "dataset's own, as recipe=patches.recipe, or one from Recipe.fit."
        )
    return recipe


def _require_no_rival(held: Sequence[LoadedModel], options: ModelOptions) -> None:
    """A dataset's recipe is not taken unasked over that of a saved model which the network holds."""
    for model in held:
        if options.recipe is None and options.dataset:
            difference = _difference(model.recipe, options.dataset.recipe, ignored=("labels",))
            if difference:
                raise InputError(
                    f"The network holds a saved model, whose recipe differs from the dataset's in its {difference}. "
                    "Say which one it takes, with recipe=."
                )


def _own_recipe(loaded: Sequence[LoadedModel], options: ModelOptions, is_loaded: bool) -> Recipe:
    """A dataset's recipe counts only where other code stands round the model, which may have been written for it."""
    first = loaded[0]
    plans = [one.results.plan if one.results else None for one in loaded]
    for other, plan in zip(loaded, plans, strict=True):
        difference = _difference(first.recipe, other.recipe, ignored=())
        if difference or plan != plans[0]:
            raise InputError(
                f"The models differ in their {difference or 'plans'}, so their scores cannot be averaged window by "
                "window. Train them with one recipe, or predict with each alone."
            )
    other_recipe = options.recipe or (options.dataset.recipe if options.dataset and not is_loaded else None)
    if other_recipe and (difference := _difference(first.recipe, other_recipe, ignored=("labels",))):
        raise InputError(
            f"The saved model has its own recipe, which differs from the given one in its {difference}. Leave out "
            "recipe=, and give predict the store, or a dataset that is built with recipe=model.recipe."
        )
    return first.recipe


def _difference(one: Recipe, other: Recipe, ignored: Sequence[str]) -> str | None:
    """The first field that bears on prediction and is not the same."""
    for name in (field.name for field in fields(Recipe)):
        if name not in ("lesion_share", "box_labels", "seen", *ignored) and getattr(one, name) != getattr(other, name):
            return name
    for name in ("channels", "spacing", "orientation"):
        if one.seen and other.seen and getattr(one.seen, name) != getattr(other.seen, name):
            return name
    return None


def _labels(recipe: Recipe, results: NnunetResults | None, options: ModelOptions) -> Labels:
    labels = Labels.of(options.labels or recipe.labels)
    if options.names is not None:
        labels = replace(labels, names=options.names, pairs=None)
    return replace(labels, pairs=()) if results else labels  # nnU-Net trains on mirrors without swapping any


def _preprocessing(recipe: Recipe, results: NnunetResults | None, options: ModelOptions) -> Preprocessing:
    if options.orientation is not None and (results is None or results.plan.reorients):
        raise InputError("This model knows the orientation that it was trained in. Leave out --orientation.")
    if results is None:
        usual = options.dataset.overlap if options.dataset else _OVERLAP
        return RecipePreprocessing(recipe, GridSampler(usual if options.overlap is None else options.overlap))
    orientation = results.orientation if options.orientation is None else stated_orientation(options.orientation)
    if options.overlap is None:
        return PlanPreprocessing(results.plan, orientation)
    checked = GridSampler(options.overlap)
    return PlanPreprocessing(results.plan, orientation, checked.overlap)
