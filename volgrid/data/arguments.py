"""A dataset's arguments. Keywords are the short form of a recipe, a selection, a sampler and an `Augment`.

Only this file turns the keywords into those objects.

Beside a `recipe`, `size` and the recipe's keywords replace those fields, and `flip` replaces the flips of `augment`. A
`selection` or a `sampler` together with one of its keywords is refused. `FrameDataset` and `PresetDataset` take
keywords only.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, get_args

from volgrid.data.augment import Augment
from volgrid.data.cohort import Missing, Selection
from volgrid.data.preparation import DEFAULT_SIZE, Normalising, Size, Spacing, checked_size
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import GridSampler, RandomSampler, Sampler
from volgrid.errors import InputError
from volgrid.geometry.labels import Labels

Sampling = Literal["uniform", "lesions", "classes", "grid"]


class RecipeKeywords(TypedDict, total=False):
    """The short form of `recipe=`: the fields of a `Recipe`. Beside a recipe, each takes the place of that field."""

    spacing: Spacing
    orientation: str | None
    normalise: Normalising
    labels: Labels
    suv: Sequence[str]
    box_labels: Sequence[str]
    neighbours: int
    own_axes: bool


class SelectionKeywords(TypedDict, total=False):
    """The short form of `selection=`: the fields of a `Selection`."""

    subjects: Sequence[str] | None
    where: Mapping[str, object] | None
    mask: str | None
    boxes: str | None
    fields: Sequence[str]
    missing: Missing


class SamplerKeywords(TypedDict, total=False):
    """The short form of `sampler=`, for a `RandomSampler` or a `GridSampler`. docs/training.md gives the defaults."""

    sampling: Sampling | None
    patches: int
    lesion_share: float | None
    overlap: float


class VolumeKeywords(RecipeKeywords, SelectionKeywords, total=False):
    """Those that every dataset of voxels takes. `flip` takes the place of the flips of `augment=`."""

    flip: bool | Sequence[int] | None


class PatchKeywords(VolumeKeywords, SamplerKeywords, total=False):
    """Those that a dataset of patches takes."""


@dataclass(frozen=True)
class DatasetParts:
    """What every dataset of voxels is made from."""

    recipe: Recipe
    selection: Selection
    augment: Augment


def dataset_parts(
    sequences: Sequence[str] | None,
    size: Size | None,
    recipe: Recipe | None,
    selection: Selection | None,
    augment: Augment | None,
    keywords: VolumeKeywords,
) -> DatasetParts:
    return DatasetParts(
        _recipe(recipe, sequences, size, keywords), _selection(selection, keywords), _augment(augment, keywords)
    )


def refuse_unknown(dataset: object, keywords: Mapping[str, object], known: type) -> None:
    """As Python does for arguments that are written out."""
    for name in keywords:
        if name not in known.__annotations__:
            raise TypeError(f"{type(dataset).__name__}() got an unexpected keyword argument {name!r}")


def patch_sampler(sampler: Sampler | None, parts: DatasetParts, keywords: SamplerKeywords) -> Sampler:
    if sampler is None:
        sampler = _sampler_from_keywords(parts, keywords)
    elif isinstance(sampler, type) or not isinstance(sampler, Sampler):
        raise InputError(
            "sampler is a RandomSampler(), a GridSampler(), or an object of yours with the methods count and place; "
            f"not {sampler!r:.80}. One of torch's samplers goes to the DataLoader."
        )
    else:
        _refuse_both("sampler", _among(keywords, SamplerKeywords))
    if isinstance(sampler, RandomSampler) and sampler.by_class:
        _require_mask(parts)
    return sampler


def _require_mask(parts: DatasetParts) -> None:
    if not parts.selection.mask:
        raise InputError('sampling="classes", or by_class, balances the labels of a mask. Name one as mask=.')


def finding_sampler(sampler: RandomSampler | None, parts: DatasetParts, keywords: SamplerKeywords) -> Sampler:
    """By default three patches in four lie on the finding."""
    if keywords.get("sampling") or not isinstance(sampler, RandomSampler | None):
        raise InputError(
            "A FindingDataset places its patches on findings, and takes no sampling. Its sampler is a RandomSampler."
        )
    if sampler is None:
        keywords = {"lesion_share": 0.75, **keywords, "sampling": "lesions"}
    return patch_sampler(sampler, parts, keywords)


def prediction_tiles(sampler: Sampler, keywords: SamplerKeywords) -> GridSampler:
    """`predict` covers each session with tiles, wherever the dataset's own patches lie."""
    if isinstance(sampler, GridSampler):
        return sampler
    return GridSampler(keywords.get("overlap", GridSampler.overlap))


def _among(keywords: Mapping[str, object], group: type) -> dict[str, Any]:
    """The keywords that belong to one of the TypedDicts above."""
    return {name: value for name, value in keywords.items() if name in group.__annotations__}


def _refuse_both(argument: str, keywords: Collection[str]) -> None:
    if keywords:
        raise InputError(
            f"{next(iter(keywords))}= is part of the short form of {argument}=, and both are given. "
            f"State it in the {argument}, or leave that out."
        )


def _recipe(
    recipe: Recipe | None, sequences: Sequence[str] | None, size: Size | None, keywords: RecipeKeywords
) -> Recipe:
    fields = _among(keywords, RecipeKeywords)
    if recipe is None:
        return Recipe(sequences or (), size=DEFAULT_SIZE if size is None else size, **fields)
    if not isinstance(recipe, Recipe) or (sequences and tuple(sequences) != recipe.sequences):
        raise InputError("Give either a list of sequences, or a recipe= from Recipe.fit or Recipe.load.")
    if size is not None:
        fields["size"] = checked_size(size)
    return replace(recipe, **fields) if fields else recipe


def _selection(selection: Selection | None, keywords: SelectionKeywords) -> Selection:
    fields = _among(keywords, SelectionKeywords)
    if selection is None:
        return Selection(**fields)
    if not isinstance(selection, Selection):
        raise InputError(f'selection is a Selection, such as Selection(mask="lesions"); not {selection!r:.80}.')
    _refuse_both("selection", fields)
    return selection


def _augment(augment: Augment | None, keywords: VolumeKeywords) -> Augment:
    if augment is None:
        augment = Augment()
    if not isinstance(augment, Augment):
        raise InputError(f"augment is an Augment, such as Augment(rotate=30) or Augment.nnunet(); not {augment!r}.")
    flip = keywords.get("flip")
    return augment if flip is None else augment.with_flips(flip)


def _sampler_from_keywords(parts: DatasetParts, keywords: SamplerKeywords) -> Sampler:
    share = keywords.get("lesion_share")
    fitted_share = _fitted_share(parts)
    sampling = keywords.get("sampling") or _default_sampling(parts.selection, share, fitted_share)
    if sampling not in get_args(Sampling):
        raise InputError(f'sampling is "uniform", "lesions", "classes" or "grid", not {sampling!r}.')
    if share and sampling in ("uniform", "grid"):
        raise InputError(f'sampling="{sampling}" places no patch on a lesion. Leave out that, or lesion_share.')

    anywhere = RandomSampler(keywords.get("patches", RandomSampler.patches))
    if sampling == "grid":
        return GridSampler(keywords.get("overlap", GridSampler.overlap))
    if sampling == "uniform":
        return anywhere
    if share is None:
        share = fitted_share or 1
    if sampling == "classes":
        _require_mask(parts)
    if share == 0:
        return anywhere
    return replace(anywhere, lesion_share=share, by_class=sampling == "classes")


def _fitted_share(parts: DatasetParts) -> float:
    """The recipe's share of patches on a lesion. It counts only for a dataset that has targets."""
    has_boxes = parts.selection.boxes and parts.recipe.box_labels
    return parts.recipe.lesion_share if parts.selection.mask or has_boxes else 0


def _default_sampling(selection: Selection, share: float | None, fitted_share: float) -> Sampling:
    if fitted_share and selection.mask:
        return "classes"
    return "lesions" if share or fitted_share else "uniform"
