"""How well one mask matches another, label by label. docs/mask-scores.md defines each score."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.respacing import checked_steps
from volgrid.geometry.warp import Floats
from volgrid.metrics.lesions import NO_LESIONS, lesion_scores
from volgrid.metrics.surfaces import Surface
from volgrid.store.values import whole_labels
from volgrid_kernels.arrays import readonly, to_numpy
from volgrid_kernels.surfaces import count_overlaps
from volgrid_kernels.threads import run_blocks

MAX_LABEL = 65_535
_ROUNDING = 1 + 1e-6  # headers round the spacing, and a distance of one voxel must not pass a tolerance of one voxel

Scores = dict[str, float]


def mask_scores(
    truth: Any,
    predicted: Any,
    *,
    spacing: float | Sequence[float] | None = None,
    tolerance_mm: float = 1.0,
    labels: Iterable[int] | None = None,
    lesions: bool = False,
    resample: bool = False,
) -> dict[int, Scores]:
    """Dice, IoU, surface distances and volumes for each of `labels`: by default, all but 0 that either mask has.

    The masks are scans, or label arrays with their `spacing` in mm as (slice, row, column). `lesions` adds the
    lesion-wise scores. `resample` moves a predicted scan onto the reference's grid, which it must otherwise share.
    """
    tolerance_mm = checked_tolerance(tolerance_mm)
    first, second = label_array(truth, "The reference"), label_array(predicted, "The prediction")
    grid, other = _grid(truth, predicted, first.shape, spacing), getattr(predicted, "grid", None)
    second = on_grid(second, other, grid, resample) if other and hasattr(truth, "grid") else second
    if not first.shape == second.shape == grid.shape:
        raise InputError(f"The reference has the shape {first.shape} and the prediction {second.shape}. Use one grid.")
    return label_scores(first, second, grid, tolerance_mm, labels, lesions)


def label_scores(
    truth: NDArray[Any],
    predicted: NDArray[Any],
    grid: Grid,
    tolerance_mm: float,
    labels: Iterable[int] | None = None,
    lesions: bool = False,
) -> dict[int, Scores]:
    """The same for two results of `label_array`."""
    dtype, to_mm = np.result_type(truth, predicted), grid.affine[:3, :3]
    pair = [readonly(mask.astype(dtype, copy=False)) for mask in (truth, predicted)]
    count = partial(count_overlaps, *pair, np.iinfo(dtype).max + 1)
    counts = np.sum(run_blocks(count, len(truth), min_block=8), axis=0)
    wanted, given = map(Surface.of, pair)
    there, back = given.distances(wanted, to_mm), wanted.distances(given, to_mm)
    by_lesion, millilitres = lesion_scores(*pair) if lesions else {}, grid.voxel_volume_mm3 / 1000
    result = {}
    for label in np.flatnonzero(counts.any(axis=0)).tolist() if labels is None else labels:
        if not (isinstance(label, int | np.integer) and label > 0):
            raise InputError(f"labels are whole numbers above 0, not {label!r}.")
        true, found, both = counts[:, label].tolist() if label < counts.shape[1] else (0, 0, 0)
        scores = empty_scores(grid, right=not (true or found))
        if true and found:
            scores |= {"dice": 2 * both / (true + found), "iou": both / (true + found - both)}
            scores |= _surface_scores(there[label], back[label], tolerance_mm)
        scores |= {"truth_ml": true * millilitres, "predicted_ml": found * millilitres}
        scores["volume_error_ml"] = abs(found - true) * millilitres
        result[int(label)] = scores | (by_lesion.get(label, NO_LESIONS) if lesions else {})
    return result


def empty_scores(grid: Grid, *, right: bool) -> Scores:
    """For a label that a mask lacks: the best if it is `right` to, and else the worst, with the scan's diagonal."""
    distance = 0.0 if right else float(np.linalg.norm(grid.spacing_mm * grid.shape))
    return dict.fromkeys(("dice", "iou", "nsd"), float(right)) | dict.fromkeys(("hd95", "asd", "assd"), distance)


def checked_tolerance(tolerance_mm: object) -> float:
    if not (isinstance(tolerance_mm, Real) and 0 <= float(tolerance_mm) < math.inf):
        raise InputError(f"The tolerance is millimetres, 0 or more; not {tolerance_mm!r}.")
    return float(tolerance_mm)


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
    if grid.matches(onto):
        return predicted
    if not may_resample:
        raise InputError(
            f"The prediction is on {grid} and the reference on {onto}, up to {onto.offset_mm(grid):.3g} mm apart. To "
            "move it onto the reference's grid by the two headers, ask for --resample (resample=True)."
        )
    from volgrid.geometry.resampling import resample

    return np.asarray(resample(predicted, grid, onto, "nearest"))


def _grid(truth: Any, predicted: Any, shape: Any, spacing: Any) -> Grid:
    grid: Grid | None = getattr(truth, "grid", None) or getattr(predicted, "grid", None)
    if spacing is None:
        if grid is None:
            raise InputError("Distances in mm need the voxels' size. Give scans, or spacing=(slice, row, column).")
        return grid
    steps = checked_steps(spacing)
    if grid and not np.allclose(grid.spacing_mm, steps, rtol=1e-3):
        raise InputError(f"spacing={spacing} contradicts the scan's own, {grid}. Leave it out.")
    return grid or Grid.unoriented(shape, steps)


def _surface_scores(there: Floats, back: Floats, tolerance_mm: float) -> Scores:
    both = np.concatenate([there, back])
    return {
        "nsd": float(np.mean(both <= tolerance_mm * _ROUNDING)),
        "hd95": float(max(np.percentile(there, 95), np.percentile(back, 95))),
        "asd": float(there.mean()),
        "assd": float(both.mean()),
    }
