"""How much boxes overlap. Each function follows its input's type and device. Half precision is widened first."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.boxes import first_bad_box
from volgrid.geometry.ids import id_array, run_edges
from volgrid.metrics.boxes.operands import Operands, group_codes, operands
from volgrid_kernels import devices, overlap
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy
from volgrid_kernels.measures import DIOU, GIOU, IOU

MAX_PAIRS = 2**33

Frames = tuple[Any, Any] | None


def box_iou(a: Any, b: Any, *, aligned: bool = False, frames: Frames = None, check: bool = True) -> Any:
    """Intersection over union of (..., n, 4 or 6) corners with (..., m, 4 or 6), as (..., n, m). 0 / 0 is 0.

    `aligned` compares row i with row i only, giving (..., n). Given `frames`, a pair with one value per box of
    each side, boxes on different frames score 0; two `Boxes` bring their own frames and items. The result is
    float32 unless a side is float64, and has gradients if a side has. `check=False` skips the search for reversed
    and non-finite corners, which is the only step that waits for a GPU.
    """
    return _compare(operands(a, b, frames, aligned=aligned), IOU, aligned, check)


def box_giou(a: Any, b: Any, *, aligned: bool = False, frames: Frames = None, check: bool = True) -> Any:
    """IoU less the share of the enclosing box that neither covers; -1 across frames. Arguments as for `box_iou`."""
    return _compare(operands(a, b, frames, aligned=aligned), GIOU, aligned, check)


def box_diou(a: Any, b: Any, *, aligned: bool = False, frames: Frames = None, check: bool = True) -> Any:
    """IoU less (distance of centres / enclosing diagonal)²; -1 across frames. Arguments as for `box_iou`."""
    return _compare(operands(a, b, frames, aligned=aligned), DIOU, aligned, check)


def nms(boxes: Any, scores: Any = None, threshold: float = 0.5, *, groups: Any = None) -> Any:
    """The indices that greedy non-maximum suppression keeps, best first; of equal scores, the earlier.

    A box goes if its IoU with a better, kept box is above `threshold`. Only boxes with the same value in `groups`
    compete and, of `Boxes`, only those of one item, frame and label. `Boxes` may bring their own scores.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"The IoU threshold lies between 0 and 1, not {threshold!r}.")
    if not isinstance(boxes, Boxes):
        boxes = Boxes(boxes.detach() if is_tensor(boxes) else boxes, score=scores)
    elif scores is not None:
        boxes = boxes.replace(score=scores)
    if boxes.score is None:
        raise InputError("nms needs a score for each box. Give scores, or Boxes that have them.")
    if groups is not None and (groups := id_array(groups)).shape != (len(boxes),):
        raise InputError(f"There are {len(boxes)} boxes, but groups has the shape {groups.shape}. Give one per box.")
    codes = group_codes(len(boxes), boxes.item, boxes.frame, boxes.label, groups)
    kept = np.flatnonzero(suppressors(boxes.corners, boxes.score, codes, threshold) == np.arange(len(boxes)))
    return to_device(kept[np.argsort(-boxes.score[kept], kind="stable")], boxes.device)


def suppressors(
    corners: NDArray[Any], scores: NDArray[Any], groups: NDArray[Any], threshold: float
) -> NDArray[np.int64]:
    """For each box, the row of the one that suppresses it in `nms`, or its own row if it is kept."""
    along_x = np.lexsort((corners[:, 0], groups))
    place = np.empty_like(along_x)
    place[along_x] = np.arange(len(along_x))
    ranked = place[np.lexsort((-scores, groups))]
    return along_x[overlap.suppress(corners[along_x], ranked, run_edges(groups[along_x]), float(threshold))[place]]


def _compare(given: Operands, measure: int, aligned: bool, check: bool) -> Any:
    a, b, _, shape = given
    if (pairs := math.prod(shape)) > MAX_PAIRS:
        raise InputError(f"A table of {shape} passes the limit of {MAX_PAIRS:,} pairs. Compare in parts.")
    if not is_tensor(a):
        return _on_host(given, measure, aligned, check).reshape(shape)
    needs_gradient = sys.modules["torch"].is_grad_enabled() and (a.requires_grad or b.requires_grad)
    if pairs and not needs_gradient and devices.fused(a.device, "overlap"):
        from volgrid_kernels import overlap_triton

        result, fault = overlap_triton.overlap(a, b, given.groups, measure, aligned=aligned, check=check)
    elif a.device.type == "cpu" and not needs_gradient:
        return to_device(_on_host(given, measure, aligned, check).reshape(shape), a.device)
    else:
        from volgrid_kernels import overlap_torch

        result = overlap_torch.overlap(*_paired(a, b, aligned), measure)
        if given.groups is not None:
            result = result.masked_fill(_apart(*given.groups, aligned), _least(measure))
        fault = overlap_torch.any_bad(a) | overlap_torch.any_bad(b) if check else None
    if fault is not None and fault.item():
        _check(to_numpy(a), to_numpy(b))
    return result.reshape(shape)


def _on_host(given: Operands, measure: int, aligned: bool, check: bool) -> Any:
    a, b = to_numpy(given.a), to_numpy(given.b)
    if check:
        _check(a, b)
    result = overlap.aligned(a[0], b[0], measure)[None] if aligned else overlap.pairwise(a, b, measure)
    if given.groups is not None:
        np.copyto(result, _least(measure), where=_apart(to_numpy(given.groups[0]), to_numpy(given.groups[1]), aligned))
    return result


def _paired(a: Any, b: Any, aligned: bool) -> tuple[Any, Any]:
    return (a, b) if aligned else (a[:, :, None], b[:, None])


def _apart(a_group: Any, b_group: Any, aligned: bool) -> Any:
    first, second = _paired(a_group, b_group, aligned)
    return first != second


def _least(measure: int) -> int:
    return 0 if measure == IOU else -1


def _check(a: Any, b: Any) -> None:
    for name, side in (("first", a), ("second", b)):
        corners = side.reshape(-1, side.shape[2])
        if (at := first_bad_box(corners)) >= 0:
            batch, row = divmod(at, side.shape[1])
            place = f"Box {row}{f' in batch {batch}' if len(side) > 1 else ''} of the {name} argument"
            fault = "reversed" if np.isfinite(corners[at]).all() else "not finite"
            raise InputError(f"{place}, {corners[at].tolist()}, is {fault}. Give the low corner and then the high one.")
