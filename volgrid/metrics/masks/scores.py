"""How well one mask matches another, label by label. docs/mask-scores.md defines each score."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.grid import checked_steps
from volgrid.geometry.labels import Labels
from volgrid.geometry.resampling import resample
from volgrid.metrics.masks.lesions import BY_SIZE, NO_LESIONS, lesion_scores
from volgrid.metrics.masks.surfaces import area_distances, surface_scores, voxel_distances
from volgrid.store import Scan, require_placed
from volgrid.store.values import whole_labels
from volgrid_kernels.arrays import readonly, to_numpy
from volgrid_kernels.surfaces import count_overlaps, label_boxes
from volgrid_kernels.threads import run_blocks

MAX_LABEL = 65_535
_SHARES, _DISTANCES = ("dice", "iou", "nsd"), ("hd95", "asd", "assd")

Scores = dict[str, Any]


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
    known = labels if isinstance(labels, Labels) else truth.label_set if isinstance(truth, Scan) else Labels()
    if labels is None or isinstance(labels, Labels):
        named = [value for value, name in known.names.items() if name not in known.regions] if labels else []
        values = named if named or known.regions else None
    else:
        values, known = list(labels), Labels(ignore=known.ignore)
    first, second = without_ignored(first, second, known.ignore)
    found: dict[Any, Scores] = {} if values == [] else label_scores(first, second, grid, method, values)
    found |= {name: label_scores(*pair, grid, method, [1])[1] for name, pair in region_pairs(first, second, known)}
    return {key: {name: one[name] for name in one if name not in BY_SIZE} for key, one in found.items()}


def label_scores(
    truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, method: Method, labels: Iterable[int] | None = None
) -> dict[int, Scores]:
    """The same for two results of `label_array`."""
    dtype = np.result_type(truth, predicted)
    pair = [readonly(mask.astype(dtype, copy=False)) for mask in (truth, predicted)]
    count = partial(count_overlaps, *pair, np.iinfo(dtype).max + 1)
    counts = np.sum(run_blocks(count, len(truth), min_block=8), axis=0)
    labels = np.flatnonzero(counts.any(axis=0)).tolist() if labels is None else list(labels)
    if odd := [label for label in labels if not (isinstance(label, int | np.integer) and label > 0)]:
        raise InputError(f"labels are whole numbers above 0, not {odd[0]!r}.")
    shared = [label for label in labels if label < counts.shape[1] and counts[:2, label].all()]
    by_surface = dict(_surface_scores(pair, grid, method, shared)) if shared else {}
    by_lesion = lesion_scores(pair[0], pair[1], grid) if method.lesions else {}
    result = {}
    for label in labels:
        true, found, both = counts[:, label].tolist() if label < counts.shape[1] else (0, 0, 0)
        scores = worst_scores(grid) if true or found else dict.fromkeys((*_SHARES, *_DISTANCES), math.nan)
        scores = scores if method.surfaces else {name: scores[name] for name in ("dice", "iou")}
        if true and found:
            scores |= {"dice": 2 * both / (true + found), "iou": both / (true + found - both)} | by_surface.get(
                label, {}
            )
        scores |= volumes(true, found, grid)
        result[int(label)] = scores | (by_lesion.get(label, NO_LESIONS) if method.lesions else {})
    return result


def volumes(true: int, predicted: int, grid: Grid) -> Scores:
    """Of so many voxels. A grid without a spacing has no millilitres, and says that its distances are in voxels."""
    millilitres = grid.voxel_volume_mm3 / 1000 if grid.has_volume else math.nan
    error = abs(predicted - true) if true or predicted else math.nan
    scores: Scores = {"truth_voxels": true, "predicted_voxels": predicted}
    scores |= {"truth_ml": true * millilitres, "predicted_ml": predicted * millilitres}
    scores["volume_error_ml"] = error * millilitres
    if not grid.has_volume:
        scores["volume_error_voxels"] = error
    if not grid.has_spacing:
        scores["distance_unit"] = "voxels"
    return scores


def worst_scores(grid: Grid) -> Scores:
    """For a label that one mask lacks. Its distances are the scan's diagonal."""
    return dict.fromkeys(_SHARES, 0.0) | dict.fromkeys(_DISTANCES, float(np.linalg.norm(grid.spacing_mm * grid.shape)))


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
        yield (
            name,
            (alone.region_masks(truth[None])[0].view(np.uint8), alone.region_masks(predicted[None])[0].view(np.uint8)),
        )


def seen_from(truth: Scan, predicted: Scan) -> Grid:
    """The prediction's grid in the millimetres of the reference's header. A registration relates them, if any does."""
    if truth.grid.matches_for_labels(predicted.grid):
        return predicted.grid
    require_placed(truth, predicted)
    affine = truth.grid.affine @ np.linalg.solve(truth.placed.affine, predicted.placed.affine)
    return predicted.grid.with_affine(affine)


def _surface_scores(pair: list[Any], grid: Grid, method: Method, labels: list[int]) -> Iterator[tuple[int, Scores]]:
    if method.surfaces == "voxels":
        for label, distances in voxel_distances(pair[0], pair[1], labels, grid):
            yield label, surface_scores(*distances, method.tolerance_mm)
    elif method.surfaces == "area":
        boxes = np.tile([grid.shape, (0, 0, 0)], (np.iinfo(pair[0].dtype).max + 1, 1, 1))
        for mask in pair:
            label_boxes(mask, boxes)
        for label in labels:
            truth, predicted = (mask[*map(slice, *boxes[label])] for mask in pair)
            yield label, surface_scores(*area_distances(truth, predicted, label, grid), method.tolerance_mm)


def label_array(mask: Any, name: str) -> NDArray[Any]:
    """As uint8 or uint16."""
    voxels = to_numpy(mask)
    voxels = voxels.reshape(voxels.shape[-3:]) if math.prod(voxels.shape[:-3]) == 1 else voxels
    if voxels.ndim != 3 or not voxels.size:
        raise InputError(f"{name} has the shape {voxels.shape}. Give one label a voxel, as (slice, row, column).")
    if voxels.dtype in (np.bool_, np.uint8):
        return voxels.view(np.uint8)
    if voxels.dtype.kind == "f" and (unordered := np.count_nonzero(~np.isfinite(voxels))):
        raise InputError(f"{name} has {unordered:,} voxels that are NaN or infinite. A mask holds whole numbers.")
    if (whole := whole_labels(voxels)) is None:
        raise InputError(f"{name} holds fractions, and a mask holds whole numbers. Threshold it first: mask > 0.5.")
    if (least := whole.min()) < 0 or (greatest := whole.max()) > MAX_LABEL:
        raise InputError(f"{name} has labels from {least:g} to {whole.max():g}. Number them from 0 to {MAX_LABEL:,}.")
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
