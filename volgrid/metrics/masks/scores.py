"""How well one mask matches another, label by label. The scores themselves are in declarations.py."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError, VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_steps
from volgrid.geometry.labels import Labels
from volgrid.geometry.resampling import resample
from volgrid.metrics.masks.declarations import (
    BUILT_IN,
    BY_SIZE,
    DISTANCE_UNIT,
    LESION_COUNTS,
    VOLUMES_ML,
    VOXEL_COUNTS,
    MaskBasis,
    MaskScore,
    all_mask_scores,
)
from volgrid.metrics.masks.lesions import LesionMatch
from volgrid.metrics.masks.pairs import ComparedMasks, MaskPair, voxel_ml
from volgrid.store import Scan, require_placed
from volgrid.store.values import whole_labels
from volgrid_kernels.arrays import to_numpy

MAX_LABEL = 65_535

Scores = dict[str, Any]
"""One label's scores by name, with the counts and volumes that describe it."""


@dataclass(frozen=True)
class Method:
    """`surfaces` is "voxels" for MONAI's, "area" for DeepMind's, and None for no surface scores."""

    tolerance_mm: float = 1.0
    surfaces: str | None = "voxels"
    lesions: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance_mm, Real) and 0 <= float(self.tolerance_mm) < math.inf):
            raise InputError(f"The tolerance is millimetres, 0 or more; not {self.tolerance_mm!r}.")
        if self.surfaces not in ("voxels", "area", None):
            raise InputError(f'surfaces is "voxels" or "area", not {self.surfaces!r}.')


def mask_scores(
    truth: Any,
    predicted: Any,
    *,
    spacing: float | Sequence[float] | None = None,
    tolerance_mm: float = 1.0,
    labels: Labels | Iterable[int] | None = None,
    lesions: bool = False,
    resample: bool = False,
    surfaces: Literal["voxels", "area"] | None = "voxels",
) -> dict[int | str, Scores]:
    """Dice, IoU, surface distances and volumes for each of `labels`: by default, all but 0 that either mask has.

    The masks are scans, or label arrays with their `spacing` in mm as (slice, row, column). A region's key is its name.
    `lesions` adds the lesion-wise scores. `resample` moves a predicted scan onto the reference's grid, which it must
    otherwise share. Scores of a label that both masks lack are NaN. Scans without a spacing give distances in voxels.
    """
    method = Method(tolerance_mm, surfaces, lesions)
    first, second = label_array(truth, "The reference"), label_array(predicted, "The prediction")
    grid = _grid(truth, predicted, first.shape, spacing)
    if isinstance(truth, Scan) and isinstance(predicted, Scan):
        second = on_grid(second, seen_from(truth, predicted), truth.grid, resample)
    if not first.shape == second.shape == grid.shape:
        raise InputError(f"The reference has the shape {first.shape} and the prediction {second.shape}. Use one grid.")
    known, values = _labels_to_score(labels, truth)
    first, second = without_ignored(first, second, known.ignore)
    declared = all_mask_scores()
    found: dict[int | str, Scores] = {}
    if values != []:
        found.update(label_scores(first, second, grid, method, declared, values).items())
    for name, masks in region_pairs(first, second, known):
        found[name] = binary_scores(*masks, grid, method, declared)
    return {key: {name: one[name] for name in one if name not in BY_SIZE} for key, one in found.items()}


def _labels_to_score(labels: Labels | Iterable[int] | None, truth: object) -> tuple[Labels, list[int] | None]:
    """What has the regions and the ignored label; and the single labels, or None for all that either mask has."""
    stored = truth.label_set if isinstance(truth, Scan) else Labels()
    if labels is None:
        return stored, [] if stored.regions else None
    if not isinstance(labels, Labels):
        return Labels(ignore=stored.ignore), list(labels)
    named = [value for value, name in labels.names.items() if name not in labels.regions]
    return labels, named if named or labels.regions else None


def label_scores(
    truth: NDArray[Any],
    predicted: NDArray[Any],
    grid: Grid,
    method: Method,
    declared: Sequence[MaskScore],
    labels: Sequence[int] | None = None,
) -> dict[int, Scores]:
    """The `declared` scores of two results of `label_array`: by default, of all the labels that either has."""
    masks = ComparedMasks(truth, predicted, grid, by_area=method.surfaces == "area")
    if labels is None:
        labels = masks.present_labels()
    result = {}
    for label in labels:
        if not (isinstance(label, int | np.integer) and label > 0):
            raise InputError(f"labels are whole numbers above 0, not {label!r}.")
        result[int(label)] = _pair_scores(MaskPair(masks, int(label), method.tolerance_mm), method, declared)
    return result


def binary_scores(
    truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, method: Method, declared: Sequence[MaskScore]
) -> Scores:
    """The same for two uint8 masks of 0 and 1."""
    return label_scores(truth, predicted, grid, method, declared, [1])[1]


def absent_scores(grid: Grid) -> Scores:
    """What describes a label that both masks lack. It has no score."""
    return volumes(0, 0, grid) | _distance_unit(grid) | _lesion_counts(LesionMatch())


def worst_scores(grid: Grid, declared: Sequence[MaskScore]) -> Scores:
    """What a missing prediction gets, for the scores that state that."""
    return {
        score.name: _worst(score, grid)
        for score in declared
        if score.worst is not None and _applies(score, grid) and _is_measurable(score, grid)
    }


def volumes(true: int, predicted: int, grid: Grid) -> Scores:
    """Of so many voxels. The millilitres are NaN on a grid without a volume."""
    millilitres = voxel_ml(grid)
    values = (true, predicted, true * millilitres, predicted * millilitres)
    return dict(zip(VOXEL_COUNTS + VOLUMES_ML, values, strict=True))


def _pair_scores(pair: MaskPair, method: Method, declared: Sequence[MaskScore]) -> Scores:
    def made_from(basis: MaskBasis) -> Scores:
        chosen = [score for score in declared if score.basis is basis and _applies(score, pair.grid)]
        return {score.name: _value(score, pair) for score in chosen}

    scores = made_from(MaskBasis.OVERLAP)
    if method.surfaces:
        scores |= made_from(MaskBasis.SURFACES)
    scores |= volumes(pair.truth_voxels, pair.predicted_voxels, pair.grid)
    scores |= made_from(MaskBasis.VOLUMES)
    scores |= _distance_unit(pair.grid)
    if method.lesions:
        scores |= _lesion_counts(pair.lesions)
        scores |= made_from(MaskBasis.LESIONS)
    return scores


def _value(score: MaskScore, pair: MaskPair) -> float:
    """The rules for empty masks, which hold for every score."""
    if not (pair.truth_voxels or pair.predicted_voxels) or not _is_measurable(score, pair.grid):
        return math.nan
    if score.worst is not None and not (pair.truth_voxels and pair.predicted_voxels):
        return _worst(score, pair.grid)
    try:
        value = score.function(pair)
    except Exception as error:
        if score in BUILT_IN:
            raise
        raise VolgridError(f"The mask score {score.name} failed ({error!r}). Mend it, or uninstall it.") from error
    if not isinstance(value, Real) or math.isinf(value):
        raise VolgridError(f"The mask score {score.name} gave {value!r:.80}. Return a finite number, or NaN for none.")
    return value if isinstance(value, int) else float(value)


def _worst(score: MaskScore, grid: Grid) -> float:
    assert score.worst is not None
    return float(score.worst(grid) if callable(score.worst) else score.worst)


def _applies(score: MaskScore, grid: Grid) -> bool:
    return score.applies_to is None or score.applies_to(grid)


def _is_measurable(score: MaskScore, grid: Grid) -> bool:
    """Without a spacing, voxels stand in for millimetres in a length or a tolerance, but in no other unit."""
    return grid.has_spacing or not score.needs_spacing or score.unit in ("mm", "%")


def _distance_unit(grid: Grid) -> Scores:
    return {} if grid.has_spacing else {DISTANCE_UNIT: "voxels"}


def _lesion_counts(match: LesionMatch) -> Scores:
    values = (match.lesions, match.found, match.false, *match.by_size)
    return dict(zip(LESION_COUNTS + BY_SIZE, values, strict=True))


def without_ignored(truth: NDArray[Any], predicted: NDArray[Any], ignore: int | None) -> tuple[Any, Any]:
    """What the reference ignores is background on both sides, and so is a prediction of that label."""
    if ignore is None:
        return truth, predicted
    counted = truth != ignore
    return truth * counted, predicted * (counted & (predicted != ignore))


def region_pairs(truth: NDArray[Any], predicted: NDArray[Any], labels: Labels) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each region's name, and both masks as 1 on it."""
    for name, values in labels.regions.items():
        alone = Labels(regions={name: values})
        true, given = (alone.region_masks(mask[None])[0].view(np.uint8) for mask in (truth, predicted))
        yield name, (true, given)


def seen_from(truth: Scan, predicted: Scan) -> Grid:
    """The prediction's grid in the millimetres of the reference's header. A registration relates them, if any does."""
    if truth.grid.matches_for_labels(predicted.grid):
        return predicted.grid
    require_placed(truth, predicted)
    affine = truth.grid.affine @ np.linalg.solve(truth.placed.affine, predicted.placed.affine)
    return predicted.grid.with_affine(affine)


def label_array(mask: Any, name: str) -> NDArray[Any]:
    """As uint8 or uint16."""
    voxels = to_numpy(mask)
    if math.prod(voxels.shape[:-3]) == 1:
        voxels = voxels.reshape(voxels.shape[-3:])
    if voxels.ndim != 3 or not voxels.size:
        raise InputError(f"{name} has the shape {voxels.shape}. Give one label a voxel, as (slice, row, column).")
    if voxels.dtype in (np.bool_, np.uint8):
        return voxels.view(np.uint8)
    unordered = np.count_nonzero(~np.isfinite(voxels)) if voxels.dtype.kind == "f" else 0
    if unordered:
        raise InputError(f"{name} has {unordered:,} voxels that are NaN or infinite. A mask holds whole numbers.")
    whole = whole_labels(voxels)
    if whole is None:
        raise InputError(f"{name} holds fractions, and a mask holds whole numbers. Threshold it first: mask > 0.5.")
    least, greatest = whole.min(), whole.max()
    if least < 0 or greatest > MAX_LABEL:
        raise InputError(f"{name} has labels from {least:g} to {greatest:g}. Number them from 0 to {MAX_LABEL:,}.")
    return whole.astype(np.uint8 if greatest < 256 else np.uint16, copy=False)


def on_grid(predicted: NDArray[Any], grid: Grid, onto: Grid, may_resample: bool) -> NDArray[Any]:
    if onto.matches_for_labels(grid) or _is_a_bare_copy(grid, onto):
        return predicted
    if (grid.has_spacing, grid.oriented) != (onto.has_spacing, onto.oriented):
        remedy = "Give both one --spacing" if grid.oriented == onto.oriented else "Save it in the reference's format"
        raise InputError(f"The prediction is on {grid} and the reference on {onto}: nothing relates them. {remedy}.")
    if not grid.has_spacing:
        raise InputError(f"The prediction is on {grid} and the reference on {onto}. Give it the reference's shape.")
    if not may_resample:
        raise InputError(
            f"The prediction is on {grid} and the reference on {onto}, up to {onto.offset_mm(grid):.3g} mm apart. To "
            "move it onto the reference's grid by the two headers, ask for --resample (resample=True)."
        )
    return np.asarray(resample(predicted, grid, onto, "nearest"))


def _is_a_bare_copy(grid: Grid, reference: Grid) -> bool:
    """Whether a prediction has the voxels of a reference without an orientation, and states nothing against that."""
    if reference.oriented or grid.shape != reference.shape:
        return False
    if grid.oriented:  # nibabel and SimpleITK order an array's axes in opposite ways, and only the shape tells which
        return grid.is_placeholder and grid.shape != grid.shape[::-1]
    return not grid.affine[:3, 3].any() and np.allclose(grid.affine[:, :3], reference.affine[:, :3])


def _grid(truth: Any, predicted: Any, shape: Any, spacing: Any) -> Grid:
    grid: Grid | None = getattr(truth, "grid", None) or getattr(predicted, "grid", None)
    if spacing is None:
        if grid is None:
            raise InputError("Distances in mm need the voxels' size. Give scans, or spacing=(slice, row, column).")
        return grid
    steps = checked_steps(spacing)
    if grid and not grid.has_spacing:
        return Grid.unoriented(shape, steps)
    if grid and not np.allclose(grid.spacing_mm, steps, rtol=1e-3):
        raise InputError(f"spacing={spacing} contradicts the scan's own, {grid}. Leave it out.")
    return grid or Grid.unoriented(shape, steps)
