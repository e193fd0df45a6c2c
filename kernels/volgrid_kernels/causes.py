"""Why a box failed: each unmatched reference box looks for a spare prediction that explains it."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.assignment import Floats
from volgrid_kernels.jit import inline, kernel, leaf
from volgrid_kernels.matching import Ragged

HIT, WRONG_LABEL, WRONG_SIZE, WRONG_PLACE, WRONG_FRAME, WRONG_SIDE, MISSED, INVENTED = range(8)
Causes = NDArray[np.int8]

# The likelier an explanation, the higher its rank. Ranks 1 to 5 stand for these causes.
_CAUSE_OF_RANK = np.array([MISSED, WRONG_PLACE, WRONG_FRAME, WRONG_SIDE, WRONG_PLACE, WRONG_LABEL], np.int8)
_ELSEWHERE, _OTHER_FRAME, _MIRRORED, _OVERLAPPING, _RELABELLED = range(1, 6)


@kernel
def explain(
    truth: Ragged,
    predicted: Ragged,
    labels: int,
    mirrors: Floats,
    threshold: float,
    truth_causes: Causes,
    predicted_causes: Causes,
) -> None:
    """Turn pairs of MISSED and INVENTED boxes into the cause that explains both, likeliest explanations first.

    A key is frame × `labels` + label. An item's row of `mirrors` is the axis that runs from one side of the patient
    to the other (0 x, 1 y, 2 frames or z; -1 if unknown) and twice the midline's place along it.
    """
    for item in range(len(mirrors)):
        axis, extent, least = int(mirrors[item, 0]), mirrors[item, 1], _RELABELLED
        while least:
            next_least = 0
            for i in range(truth.starts[item], truth.stops[item]):
                if truth_causes[i] != MISSED:
                    continue
                best, best_at = 0.0, -1
                for j in range(predicted.starts[item], predicted.stops[item]):
                    if predicted_causes[j] == INVENTED:
                        fit = _fit(truth, i, predicted, j, labels, axis, extent, threshold)
                        if fit > best:
                            best, best_at = fit, j
                if best >= least:
                    cause = _CAUSE_OF_RANK[int(best)]
                    if (
                        int(best) == _OVERLAPPING
                        and _centred_iou(truth.corners, i, predicted.corners, best_at) < threshold
                    ):
                        cause = WRONG_SIZE
                    truth_causes[i] = predicted_causes[best_at] = cause
                else:
                    next_least = max(next_least, int(best))
            least = next_least


@leaf
def _fit(
    truth: Ragged, i: int, predicted: Ragged, j: int, labels: int, axis: int, extent: float, threshold: float
) -> float:
    """The rank of the explanation, plus a fraction that breaks ties within it; 0 if there is none."""
    a, b = truth.corners, predicted.corners
    frame, other = truth.key[i], predicted.key[j]
    if labels > 1:
        frame, other = frame // labels, other // labels
    overlap = _mirrored_iou(a, i, b, j, -1, 0.0)
    if frame == other:
        if overlap >= threshold and truth.key[i] != predicted.key[j]:
            return _RELABELLED + overlap / 2
        if overlap > 0:
            return _OVERLAPPING + overlap / 2
        mirrored = _mirrored_iou(a, i, b, j, axis, extent) if 0 <= axis < a.shape[1] // 2 else 0.0
        return _MIRRORED + mirrored / 2 if mirrored >= threshold / 2 else _ELSEWHERE
    if overlap < threshold / 2:
        return 0.0
    if axis == 2 and other > 0 and abs(frame + other - extent) <= 1 and abs(frame - other) > 2:
        return _MIRRORED + overlap / 2
    return _OTHER_FRAME + 1 / (1 + abs(frame - other))


@inline
def _mirrored_iou(a: Floats, i: int, b: Floats, j: int, axis: int, extent: float) -> float:
    axes, shared, a_size, b_size = a.shape[1] // 2, 1.0, 1.0, 1.0
    for at in range(axes):
        low, high = (extent - b[j, at + axes], extent - b[j, at]) if at == axis else (b[j, at], b[j, at + axes])
        shared *= min(a[i, at + axes], high) - max(a[i, at], low)
        if shared <= 0:
            return 0.0
        a_size, b_size = a_size * (a[i, at + axes] - a[i, at]), b_size * (high - low)
    return shared / (a_size + b_size - shared) if shared < a_size + b_size else 0.0


@inline
def _centred_iou(a: Floats, i: int, b: Floats, j: int) -> float:
    """The IoU that the two boxes would have with the same centre."""
    axes, shared, a_size, b_size = a.shape[1] // 2, 1.0, 1.0, 1.0
    for at in range(axes):
        a_side, b_side = a[i, at + axes] - a[i, at], b[j, at + axes] - b[j, at]
        shared, a_size, b_size = shared * min(a_side, b_side), a_size * a_side, b_size * b_side
    return shared / (a_size + b_size - shared)
